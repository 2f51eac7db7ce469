// One thread's way through its steps.
#if defined(KERNELS_CPU_DEPTHWISE_WORKER) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_WORKER
#undef KERNELS_CPU_DEPTHWISE_WORKER
#else
#define KERNELS_CPU_DEPTHWISE_WORKER
#endif

#include "depthwise/staging.hpp"
#include "depthwise/stencil.hpp"
#include "depthwise/tiling.hpp"
#include "elementwise/compensated.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::Job;
using depthwise::Step;
using depthwise::Tiling;

template <class Real>
struct Plan {
  Job job;
  Tiling tiling;
  Format<Real> source, target, filter, bias;

  // Tiles of weights and of their gradients have, for each block, a vector per tap and then the bias.
  int64_t bias_offset() const { return job.taps() * kLanes<Real>; }
  int64_t weights_block() const { return bias_offset() + kLanes<Real>; }
};

// A worker's part of the workspace.
template <class Real>
struct Tiles {
  // The rows that a place in the ring of slices holds.
  struct Held {
    int64_t slice;
    Range rows;
  };

  // With a null base, it only counts the bytes.
  Tiles(const Plan<Real>& plan, void* base) {
    const Job& job = plan.job;
    const Tiling& tiling = plan.tiling;
    const auto take = [&]<class T>(T*& array, int64_t count) {
      array = base == nullptr ? nullptr : reinterpret_cast<T*>(static_cast<char*>(base) + bytes);
      bytes += round_up(count * sizeof(T), 64);
    };
    // An odd number of cache lines spreads the blocks over the sets of the cache.
    const auto block_of = [](int64_t pixels) {
      constexpr int64_t kLine = 64 / sizeof(Real);
      return (ceil_div(pixels * kLanes<Real>, kLine) | 1) * kLine;
    };
    source_block = block_of(tiling.ring_slices * tiling.ring_rows * tiling.ring_columns);
    target_block = block_of(tiling.rows * tiling.columns);
    const int64_t weights_size = tiling.blocks * plan.weights_block();
    const int64_t sums_size = job.sums_taps || job.sums_source ? weights_size : 0;
    take(source, tiling.source_in_place ? 0 : tiling.blocks * source_block);
    take(target, tiling.target_in_place ? 0 : tiling.blocks * target_block);
    take(weights, job.convolves ? weights_size : 0);
    take(recent_sums, sums_size);
    take(opened_sums, sums_size);
    take(continued_sums, sums_size);
    take(sweeps, job.width.most_sweeps(tiling.columns));
    take(pairs, tiling.rows * job.depth.taps() * job.height.taps());
    take(pairs_end, tiling.rows);
    take(prefetch, PrefetchQueue::kCapacity);
    take(held, tiling.ring_slices);
  }

  size_t bytes = 0;
  int64_t source_block, target_block;
  Real* source;
  Real* target;  // the partner, and then the result
  Real* weights;
  Real* recent_sums;
  Real* opened_sums;     // of a chunk whose first step is this worker's
  Real* continued_sums;  // of the chunk that an earlier worker opened
  Sweep* sweeps;
  RowPair* pairs;
  const RowPair** pairs_end;
  const char** prefetch;
  Held* held;
};

template <class Real>
class Worker {
 public:
  Worker(const Plan<Real>& plan, const Run& run, const Tiles<Real>& tiles, int64_t chunk)
      : plan_(plan),
        job_(plan.job),
        tiling_(plan.tiling),
        run_(run),
        tiles_(tiles),
        channels_(tiling_.channels_of(chunk, job_)),
        blocks_(ceil_div(channels_.size(), kLanes<Real>)),
        prefetch_(tiles.prefetch) {}

  // Runs some steps of the chunk. Their gradients go to `sums`.
  void work(Range steps, Real* sums) {
    if (job_.convolves) load_weights();
    walk(steps, job_.convolves, kMostTaps, sums);
    // See `correlate`: only sweeps of one tap tell a true NaN from a false one.
    if (job_.sums_taps && has_nan(sums)) walk(steps, false, 1, sums);
  }

  void add_sums(const Real* from, Real* sums) const {
    for (int64_t i = 0; i < sums_size(); ++i) sums[i] += from[i];
  }

  void store_sums(const Real* sums) const {
    store_weights(plan_.filter, job_.roles.filter_grad, job_.taps(), sums);
    store_weights(plan_.bias, job_.roles.bias_grad, 1, sums + plan_.bias_offset());
  }

 private:
  // Plain additions to a sum before it goes into the compensated total.
  static constexpr int64_t kMostRecent = 64;

  int64_t sums_size() const { return blocks_ * plan_.weights_block(); }

  void load_weights() const {
    const auto load = [&](const Format<Real>& format, size_t role, int64_t taps, Real* tile) {
      format.load(run_.input<char>(role) + format.byte_offset(0, channels_.begin, 0), tile,
                  format.patch(channels_.size(), taps, plan_.weights_block()));
    };
    if (run_.problem().has_input(job_.roles.bias)) {
      load(plan_.bias, job_.roles.bias, 1, tiles_.weights + plan_.bias_offset());
    } else {
      std::fill_n(tiles_.weights, sums_size(), Real{0});
    }
    load(plan_.filter, job_.roles.filter, job_.taps(), tiles_.weights);
  }

  void store_weights(const Format<Real>& format, size_t role, int64_t taps, const Real* tile) const {
    if (char* tensor = run_.output<char>(role)) {
      format.store(tensor + format.byte_offset(0, channels_.begin, 0), tile,
                   format.patch(channels_.size(), taps, plan_.weights_block()));
    }
  }

  bool has_nan(const Real* sums) const {
    const Tag<Real> d;
    for (int64_t i = 0; i < sums_size(); i += kLanes<Real>) {
      if (!hn::AllFalse(d, hn::IsNaN(hn::Load(d, sums + i)))) return true;
    }
    return false;
  }

  void walk(Range steps, bool convolves, int most_taps, Real* sums) {
    const bool has_sums = job_.sums_taps || job_.sums_source;
    if (has_sums) {
      std::fill_n(sums, sums_size(), Real{0});
      std::fill_n(tiles_.recent_sums, sums_size(), Real{0});
    }
    Step step = tiling_.step(steps.begin, job_);
    step_ = {};
    int64_t recent = 0;
    for (int64_t index = steps.begin; index < steps.end; ++index) {
      enter(step, most_taps);
      tiling_.advance(step, job_);
      prefetch_.clear();
      if (tiling_.prefetches && index + 1 < steps.end) queue_prefetches(step);
      if (job_.sums_source) sum_source();
      if (job_.sums_taps) {
        const char* partner = run_.input<char>(job_.roles.partner);
        move_target(plan_.target.load, partner);
        sweep(&Stencil<Real>::correlate, partner, tiles_.recent_sums);
      }
      if (convolves) {
        char* result = run_.output<char>(job_.roles.result);
        sweep(&Stencil<Real>::convolve, result, tiles_.weights);
        move_target(plan_.target.store, result);
      }
      recent += strips();
      if (has_sums && (recent >= kMostRecent || index + 1 == steps.end)) {
        const Tag<Real> d;
        for (int64_t i = 0; i < sums_size(); i += kLanes<Real>)
          add_compensated(d, hn::Zero(d), sums + i, tiles_.recent_sums + i);
        recent = 0;
      }
    }
  }

  // Brings the tables and the source tile up to date with a step.
  void enter(const Step& step, int most_taps) {
    const Step last = std::exchange(step_, step);
    const bool new_columns = step.columns != last.columns;
    if (new_columns) {
      source_columns_ = job_.width.needed(step.columns);
      sweep_count_ = job_.width.plan_sweeps(step.columns, most_taps, tiles_.sweeps);
    }
    if (new_columns || step.rows != last.rows || step.slice != last.slice) {
      source_slices_ = job_.depth.needed({step.slice, step.slice + 1});
      source_rows_ = job_.height.needed(step.rows);
      first_slice_place_ = source_slices_.begin % tiling_.ring_slices;
      first_row_place_ = source_rows_.begin % tiling_.ring_rows;
      pair_rows();
    }
    if (tiling_.source_in_place) return;
    if (new_columns || step.sample != last.sample)
      std::fill_n(tiles_.held, tiling_.ring_slices, typename Tiles<Real>::Held{-1, {}});
    for (int64_t slice = source_slices_.begin; slice < source_slices_.end; ++slice) stage_source(slice);
  }

  int64_t strips() const { return step_.rows.size() * ceil_div(step_.columns.size(), kStrip); }

  void queue_prefetches(const Step& next) {
    const auto queue = [&](const char* tensor, const Format<Real>& format, int64_t first_row, int64_t rows,
                           Range columns, int64_t width) {
      if (tensor == nullptr) return;
      const int64_t joined = columns.size() == width ? rows : 1;
      for (int64_t row = first_row; row < first_row + rows; row += joined) {
        const char* first =
            tensor + format.byte_offset(next.sample, channels_.begin, row * width + columns.begin);
        const int64_t pixels = joined * columns.size();
        const bool planar = format.pixel_stride == 1;
        prefetch_.add(first, (planar ? pixels : channels_.size()) * format.element_bytes,
                      planar ? channels_.size() : pixels,
                      format.channel_stride * format.pixel_stride * format.element_bytes);
      }
    };
    Range rows = job_.height.needed(next.rows);
    if (next.rows.begin == step_.rows.end) rows.begin = source_rows_.end;
    const int64_t slice =
        next.slice == step_.slice ? source_slices_.end : job_.depth.needed({next.slice, next.slice + 1}).end;
    queue(run_.input<char>(job_.roles.source), plan_.source,
          std::max<int64_t>(slice - 1, 0) * job_.height.sources() + rows.begin, rows.size(),
          next.columns == step_.columns ? source_columns_ : job_.width.needed(next.columns),
          job_.width.sources());
    for (const char* tensor : {job_.sums_taps ? run_.input<char>(job_.roles.partner) : nullptr,
                               static_cast<const char*>(run_.output<char>(job_.roles.result))}) {
      queue(tensor, plan_.target, next.slice * job_.height.targets() + next.rows.begin, next.rows.size(),
            next.columns, job_.width.targets());
    }
    prefetch_.spread_over(strips() * blocks_ * (job_.convolves && job_.sums_taps ? 2 : 1));
  }

  int64_t slice_place(int64_t slice) const {
    const int64_t place = first_slice_place_ + slice - source_slices_.begin;
    return place < tiling_.ring_slices ? place : place - tiling_.ring_slices;
  }
  int64_t row_place(int64_t row) const {
    const int64_t place = first_row_place_ + row - source_rows_.begin;
    return place < tiling_.ring_rows ? place : place - tiling_.ring_rows;
  }
  int64_t source_pixel(int64_t slice, int64_t row) const {
    return (slice * job_.height.sources() + row) * job_.width.sources() + source_columns_.begin;
  }
  int64_t target_pixel() const {
    return (step_.slice * job_.height.targets() + step_.rows.begin) * job_.width.targets() +
           step_.columns.begin;
  }

  // Where a row that the step needs starts, in a block of source_view().
  int64_t source_offset(int64_t slice, int64_t row) const {
    if (tiling_.source_in_place) return source_pixel(slice, row) * job_.channels;
    return (slice_place(slice) * tiling_.ring_rows + row_place(row)) * source_columns_.size() * kLanes<Real>;
  }

  View<const Real> source_view() const {
    if (tiling_.source_in_place) return in_place(run_.input<Real>(job_.roles.source), plan_.source, 0);
    return staged<const Real>(tiles_.source, tiles_.source_block);
  }
  template <class T>
  View<T> staged(T* tile, int64_t block) const {
    return {tile, kLanes<Real>, block, (blocks_ - 1) * block};
  }
  template <class T>
  View<T> in_place(T* tensor, const Format<Real>& format, int64_t pixel) const {
    return {tensor + step_.sample * format.sample_stride + pixel * job_.channels + channels_.begin,
            job_.channels, kLanes<Real>, channels_.size() - kLanes<Real>};
  }

  void pair_rows() const {
    RowPair* pair = tiles_.pairs;
    const depthwise::Mapping height = job_.height;
    for (int64_t row = step_.rows.begin; row < step_.rows.end; ++row) {
      for (int64_t z = 0; z < job_.depth.taps(); ++z) {
        const int64_t slice = job_.depth.source(step_.slice, z);
        for (int64_t y = 0; slice >= 0 && y < height.taps(); ++y) {
          const int64_t source_row = height.source(row, y);
          if (source_row < 0) continue;
          *pair++ = {source_offset(slice, source_row),
                     (z * height.taps() + y) * job_.width.taps() * kLanes<Real>};
        }
      }
      tiles_.pairs_end[row - step_.rows.begin] = pair;
    }
  }

  // Stages the rows of a slice that the ring lacks.
  void stage_source(int64_t slice) const {
    if (source_columns_.size() == 0) return;
    auto& held = tiles_.held[slice_place(slice)];
    if (held.slice != slice || source_rows_.begin < held.rows.begin || source_rows_.begin > held.rows.end) {
      held = {slice, {source_rows_.begin, source_rows_.begin}};
    }
    const bool whole_rows = source_columns_.size() == job_.width.sources();
    const Format<Real>& format = plan_.source;
    for (int64_t& row = held.rows.end; row < source_rows_.end;) {
      const int64_t rows =
          whole_rows ? std::min(source_rows_.end - row, tiling_.ring_rows - row_place(row)) : 1;
      format.load(run_.input<char>(job_.roles.source) +
                      format.byte_offset(step_.sample, channels_.begin, source_pixel(slice, row)),
                  tiles_.source + source_offset(slice, row),
                  format.patch(channels_.size(), rows * source_columns_.size(), tiles_.source_block));
      row += rows;
    }
    held.rows.begin = std::max(held.rows.begin, held.rows.end - tiling_.ring_rows);
  }

  // Loads or stores the step's rows of the partner or the result.
  template <class Move, class Byte>
  void move_target(Move move, Byte* tensor) const {
    if (tiling_.target_in_place) return;
    const int64_t columns = step_.columns.size();
    const int64_t rows = columns == job_.width.targets() ? step_.rows.size() : 1;
    for (int64_t row = 0; row < step_.rows.size(); row += rows) {
      const int64_t pixel = target_pixel() + row * job_.width.targets();
      move(tensor + plan_.target.byte_offset(step_.sample, channels_.begin, pixel),
           tiles_.target + row * columns * kLanes<Real>,
           plan_.target.patch(channels_.size(), rows * columns, tiles_.target_block));
    }
  }

  // Only `convolve` writes to the target, which is then an output.
  void sweep(typename Stencil<Real>::Loop Stencil<Real>::* loop, const void* tensor, Real* weights) {
    const View<Real> target =
        tiling_.target_in_place
            ? in_place(static_cast<Real*>(const_cast<void*>(tensor)), plan_.target, target_pixel())
            : staged(tiles_.target, tiles_.target_block);
    const Operands<Real> operands{
        .source = source_view(),
        .target = target,
        .target_row = (tiling_.target_in_place ? job_.width.targets() : step_.columns.size()) * target.pixel,
        .weights = weights,
        .weights_block = plan_.weights_block(),
        .blocks = blocks_,
        .pairs = tiles_.pairs,
        .pairs_end = {tiles_.pairs_end, static_cast<size_t>(step_.rows.size())},
        .prefetch = &prefetch_};
    for (const Sweep& one : std::span(tiles_.sweeps, sweep_count_))
      (stencil_of<Real>(one).*loop)(one, operands);
  }

  void sum_source() const {
    const Tag<Real> d;
    const View<const Real> source = source_view();
    const Range slices = job_.depth.owned({step_.slice, step_.slice + 1});
    const Range rows = job_.height.owned(step_.rows);
    const int64_t columns = job_.width.owned(step_.columns).size();
    for (int64_t block = 0; block < blocks_; ++block) {
      Real* sum = tiles_.recent_sums + block * plan_.weights_block() + plan_.bias_offset();
      for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
        auto in_slice = hn::Zero(d);
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          in_slice = hn::Add(
              in_slice, sum_vectors(d, source.at(block) + source_offset(slice, row), source.pixel, columns));
        }
        hn::Store(hn::Add(hn::Load(d, sum), in_slice), d, sum);
      }
    }
  }

  const Plan<Real>& plan_;
  const Job& job_;
  const Tiling& tiling_;
  const Run& run_;
  const Tiles<Real>& tiles_;
  Range channels_;
  int64_t blocks_;
  PrefetchQueue prefetch_;

  Step step_{};
  Range source_slices_, source_rows_, source_columns_;
  int64_t first_slice_place_ = 0;
  int64_t first_row_place_ = 0;
  int64_t sweep_count_ = 0;
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
