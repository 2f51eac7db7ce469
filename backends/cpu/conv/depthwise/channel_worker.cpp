// One thread's tiles, with vectors across channels.
#include "conv/depthwise/source_ring.hpp"
#include "conv/depthwise/worker.hpp"

namespace kernels::cpu::depthwise {
namespace {

template <class Real>
class ChannelWorker {
 public:
  using Plan = ChannelPlan;

  ChannelWorker(const Plan& plan, const Config<Real>& config, const Run* run, std::byte* epilogue_sums,
                Arena& arena)
      : plan_(plan),
        job_(plan.job),
        config_(config),
        run_(run),
        epilogue_sums_(epilogue_sums),
        source_(plan, arena),
        target_(arena.take<Real>(target_pixels() * plan.pixel)),
        weights_(arena.take<Real>(job_.convolves ? plan.blocks * job_.weights_block() : 0)),
        gradients_(job_, config, plan.blocks, arena),
        convs_(arena.take<Conv1d>(job_.width.most_convs(plan.columns))),
        pairs_(arena.take<RowPair>(plan.rows * job_.filter_rows())),
        pairs_end_(arena.take<const RowPair*>(plan.rows)) {}

  void operator()(int64_t chunk, Range tiles, Real* totals) {
    channels_ = plan_.channels_of(chunk);
    blocks_ = ceil_div(channels_.size(), job_.lanes);
    if (block_start(blocks_ - 1) + job_.lanes > channels_.size()) {
      zero_last_block(source_.packed(), source_.packed_pixels());
      zero_last_block(target_, target_pixels());
    }
    if (job_.convolves) pack_weights();
    gradients_.start(totals);
    if (!walk(tiles, job_.convolves, config_.correlate) || !job_.sums_taps) return;
    gradients_.start_checking(1);
    walk(tiles, false, config_.correlate_masked);
  }

  static void store(const Plan& plan, const Run& run, int64_t chunk, Range vectors, const Real* sums) {
    const Job& job = plan.job;
    const Range channels = plan.channels_of(chunk);
    for (int64_t block = vectors.begin / job.weight_vectors(); block * job.weight_vectors() < vectors.end;
         ++block) {
      const Range own = Range{0, job.lanes}.moved(channels.begin + block * job.lanes).within(channels);
      if (own.empty()) break;
      const int64_t overlap = block * job.lanes - plan.block_start(block, channels.size());
      job.unpack_gradients(run, own, vectors.moved(-block * job.weight_vectors()),
                           sums + block * job.weights_block() + overlap);
    }
  }

 private:
  int64_t target_pixels() const { return plan_.target_in_place ? 0 : plan_.rows * plan_.columns; }
  int64_t block_start(int64_t block) const { return plan_.block_start(block, channels_.size()); }

  // The lanes after the last channel are computed too, and garbage in them could be slow.
  void zero_last_block(Real* packed, int64_t pixels) const {
    for (int64_t i = 0; i < pixels; ++i)
      std::fill_n(packed + i * plan_.pixel + block_start(blocks_ - 1), job_.lanes, Real{0});
  }

  void pack_weights() const {
    std::fill_n(weights_, blocks_ * job_.weights_block(), Real{0});
    for (int64_t block = 0; block < blocks_; ++block) {
      const int64_t first = channels_.begin + block_start(block);
      job_.pack_weights(*run_, first, 1, std::min(job_.lanes, channels_.end - first),
                        weights_ + block * job_.weights_block());
    }
  }

  // Returns whether a gradient is NaN.
  bool walk(Range tiles, bool convolves, Microkernel<Real> correlate) {
    tile_.sample = -1;
    Tile next = plan_.tile(tiles.begin);
    for (int64_t index = tiles.begin; index < tiles.end; ++index) {
      enter(next);
      plan_.advance(next);
      prefetch_.clear();
      if (job_.prefetches && index + 1 < tiles.end) queue_prefetches(next);
      if (job_.sums_source) sum_source();
      const ImageBlock block = plan_.block_of(tile_, channels_);
      if (job_.sums_taps) {
        const ImageView& image = job_.partner->image();
        if (!plan_.target_in_place) job_.partner->pack(*run_, block, target_);
        // `correlate` only reads its target.
        apply(correlate, const_cast<std::byte*>(job_.partner->address(*run_, block.offset_in(image))), image,
              gradients_.recent());
        gradients_.count(tile_.rows.size() * strips_per_tap_);
      }
      if (convolves) {
        const ImageView& image = job_.result->image();
        const void* sums =
            apply(config_.convolve, job_.result->address(*run_, block.offset_in(image)), image, weights_);
        if (!plan_.clamp) job_.result->finish(*run_, sums, block, epilogue_sums_);
      }
      if (gradients_.has_confirmed_all()) return true;
    }
    return gradients_.settle();
  }

  // Brings the tables and the source up to date with a tile.
  void enter(const Tile& tile) {
    const Tile last = std::exchange(tile_, tile);
    const bool new_columns = tile.columns != last.columns;
    if (new_columns) {
      conv_count_ = job_.width.plan_convs(tile.columns, job_.filter_rows(), convs_);
      strips_per_tap_ = job_.width.strips_per_tap(tile.columns.size());
    }
    if (new_columns || tile.sample != last.sample) source_.open(*run_, channels_, tile);
    source_.move_to(tile);
    if (new_columns || tile.rows != last.rows || tile.slice != last.slice) pair_rows();
  }

  void pair_rows() const {
    RowPair* pair = pairs_;
    const Mapping height = job_.height;
    for (int64_t row = tile_.rows.begin; row < tile_.rows.end; ++row) {
      const int64_t twin_shift = (row - tile_.rows.begin) % 2 == 0 ? height.tap_shift() : -height.tap_shift();
      for (int64_t z = 0; z < job_.depth.taps(); ++z) {
        const int64_t slice = job_.source_slice(tile_.slice, z);
        for (int64_t y = 0; slice >= 0 && y < height.taps(); ++y) {
          const int64_t source_row = height.source(row, y);
          if (source_row < 0) continue;
          const int64_t first_tap = (z * height.taps() + y) * job_.width.taps();
          const bool is_shared = y + twin_shift >= 0 && y + twin_shift < height.taps();
          for (int32_t member = 0; member < job_.group; ++member) {
            *pair++ = {source_.offset(slice, source_row), (member * job_.taps() + first_tap) * job_.lanes,
                       member, is_shared};
          }
        }
      }
      pairs_end_[row - tile_.rows.begin] = pair;
    }
  }

  void queue_prefetches(const Tile& next) {
    // Of the source, only the last slice is new, and only the rows after this tile's.
    Tile source{.sample = next.sample,
                .columns = job_.width.needed(next.columns),
                .slice = std::max<int64_t>(0, job_.depth.needed({next.slice, next.slice + 1}).end - 1),
                .rows = job_.height.needed(next.rows)};
    if (next.rows.begin == tile_.rows.end) source.rows.begin = source_.rows().end;
    job_.source->prefetch(prefetch_, *run_, plan_.block_of(source, channels_));
    if (job_.partner) job_.partner->prefetch(prefetch_, *run_, plan_.block_of(next, channels_));
    if (job_.result) job_.result->prefetch(prefetch_, *run_, plan_.block_of(next, channels_));
    prefetch_.start(tile_.rows.size() * ceil_div(tile_.columns.size(), kStrip) * blocks_ *
                    job_.microkernel_passes());
  }

  // Runs a microkernel over the tile, and returns its target: the packed one, or the tile's place in a
  // tensor.
  void* apply(Microkernel<Real> microkernel, std::byte* place, const ImageView& image, Real* weights) {
    const bool in_place = plan_.target_in_place;
    const Clamp clamp = plan_.clamp.value_or(Clamp{});
    const std::array bounds{static_cast<Real>(clamp.least), static_cast<Real>(clamp.most)};
    const Operands<Real> operands{
        .source = source_.data(),
        .source_pixel = source_.pixel(),
        .group = job_.group,
        .target = in_place ? static_cast<void*>(place) : target_,
        .target_is_bfloat16 = in_place && job_.dtype == DType::bfloat16,
        .target_pixel = in_place ? image.strides[kWidth] : plan_.pixel,
        .target_row = in_place ? image.strides[kHeight] : tile_.columns.size() * plan_.pixel,
        .blocks = blocks_,
        .last_block = block_start(blocks_ - 1),
        .weights = weights,
        .weights_tap = job_.lanes,
        .weights_block = job_.weights_block(),
        .bias = job_.bias_offset(tile_.slice),
        .pairs = pairs_,
        .pairs_end = {pairs_end_, pairs_end_ + tile_.rows.size()},
        .has_twins = plan_.has_twins,
        .prefetch = &prefetch_,
        .bounds = plan_.clamp ? bounds.data() : nullptr};
    for (const Conv1d& conv : std::span(convs_, conv_count_)) microkernel(conv, operands);
    return operands.target;
  }

  void sum_source() {
    const Range slices = job_.depth.owned({tile_.slice, tile_.slice + 1});
    const Range rows = job_.height.owned(tile_.rows);
    const int64_t columns = job_.width.owned(tile_.columns).size();
    for (int64_t slice = slices.begin; slice < slices.end; ++slice) {
      Real* sums = gradients_.recent() + job_.bias_offset(slice);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = 0; column < columns; column += kMostAddedVectors) {
          const int64_t first = source_.offset(slice, row) + column * source_.pixel();
          for (int64_t block = 0; block < blocks_; ++block) {
            config_.add_vectors(source_.data(first + block_start(block)), source_.pixel(),
                                std::min(kMostAddedVectors, columns - column),
                                sums + block * job_.weights_block());
          }
          gradients_.count(1);
        }
      }
    }
  }

  const Plan& plan_;
  const Job& job_;
  const Config<Real>& config_;
  const Run* run_;
  std::byte* epilogue_sums_;
  SourceRing<Real> source_;
  Real* target_;  // the partner, and then the result
  Real* weights_;
  Gradients<Real> gradients_;
  Conv1d* convs_;
  RowPair* pairs_;
  const RowPair** pairs_end_;
  PrefetchQueue prefetch_;

  Range channels_;
  int64_t blocks_ = 0;
  Tile tile_{};
  int64_t conv_count_ = 0;
  int64_t strips_per_tap_ = 0;  // in a row of the tile
};

}  // namespace

KernelPtr make_kernel(const ChannelPlan& plan) { return make_kernel_of<ChannelWorker>(plan); }

}  // namespace kernels::cpu::depthwise
