// columns_to_image. A tile of the image is summed in cache, with its columns sorted by their remainder modulo
// the stride, their phase, so that each tap adds contiguous runs. A transposition then restores the order.
#include <cstring>

#include "patches/kernels.hpp"
#include "patches/taps.hpp"
#include "platform/prefetch.hpp"
#include "tile/copy.hpp"
#include "tile/pack.hpp"

#define HWY_TARGET_INCLUDE "patches/fold.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Adds rows to sums that have a vector of room after each. Nothing is read from `end` on.
template <class T>
HWY_INLINE void add_rows(const T* from, const T* end, Compute<T>* sums, int64_t rows, int64_t length,
                         Step pitch) {
  const Tag<T> d;
  const int64_t whole = (length - 1) / kLanes<T> * kLanes<T>;
  const auto in_tail = hn::FirstN(d, length - whole);
  for (int64_t row = 0; row < rows; ++row) {
    const T* in = from + row * pitch.from;
    Compute<T>* out = sums + row * pitch.to;
    for (int64_t i = 0; i < whole; i += kLanes<T>) {
      prefetch(in + i, tuning::kFoldAhead);
      store(hn::Add(load(d, out + i), load(d, in + i)), d, out + i);
    }
    prefetch(in + whole, tuning::kFoldAhead);
    const auto tail = hn::IfThenElseZero(in_tail, load_n(d, in + whole, end - (in + whole)));
    store(hn::Add(load(d, out + whole), tail), d, out + whole);
  }
}

// T is the real type. A complex element is two parts of it.
template <class T>
class Fold : public Kernel {
 public:
  Fold(const plugin::Patches& patches, DType real, int threads, size_t workspace_limit)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        planes_(patches.batch * patches.channels),
        parts_(static_cast<int64_t>(size_of(patches.dtype) / sizeof(T))),
        phases_(across_.step()),
        unpacker_(BlockCopier::copying(compute_type(real), real)),
        has_long_sums_(overlap(down_) * overlap(across_) > kMostRunningTerms) {
    const double moved = static_cast<double>(planes_) * parts_ * sizeof(T) *
                             (patches.in_plane() + patches.taps() * patches.out_plane()) +
                         tuning::kPlaneCost * planes_;
    const int64_t budget = tuning::fold_tile_bytes() / sizeof(Compute<T>) / phases_;
    periods_ = Tiling::even(ceil_div(across_.in, phases_),
                            budget / std::min(down_.in, tuning::kLeastFoldRows) / parts_);
    bands_ = balanced(Tiling::even(down_.in, budget / (periods_.size * parts_ + kLanes<T>)),
                      planes_ * periods_.count(), 1, threads, moved);
    periods_ = balanced(periods_, planes_ * bands_.count(), kLanes<T>, threads, moved);
    line_ = periods_.size * parts_ + kLanes<T>;
    const int64_t items = planes_ * bands_.count() * periods_.count();
    loop_ = ParallelLoop(threads, items, moved / items);
    worker_bytes_ =
        loop_.guarded(scratch_bytes(), row_pitch(bands_.size) * sizeof(Compute<T>), workspace_limit);
    workspace_bytes = loop_.workspace_bytes(worker_bytes_);
    state_bytes = down_.bytes() + across_.bytes();
    detail = "sums by phase";
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      auto* sums = ParallelLoop::workspace_of<Compute<T>>(worker, run.workspace(), worker_bytes_);
      for (int64_t item = begin; item < end; ++item) {
        int64_t plane = item;
        const Range periods = periods_.take(plane);
        const Range band = bands_.take(plane);
        sum_tile(run.input<T>(0), plane, band, periods, sums);
        finish_tile(sums, band, periods, run.output<T>(0) + plane * down_.in * across_.in * parts_);
      }
    });
  }

 private:
  // A running float32 sum of more terms could miss the stated accuracy.
  static constexpr int64_t kMostRunningTerms = 128;

  // The most patches that hold one position.
  static int64_t overlap(const PatchAxis& axis) {
    return std::min(axis.kernel, WindowAxis(axis, true).most_sources(1));
  }

  int64_t matrix() const { return down_.out * across_.out; }
  // The distance between the rows of sums that one tap adds to, in a band of the given number of rows.
  int64_t row_pitch(int64_t rows) const { return std::min(down_.stride, rows) * phases_ * line_; }
  int64_t tile_elements() const { return round_up(bands_.size * phases_ * line_, kLanes<T>); }
  // Long sums have a second tile, for their totals.
  size_t scratch_bytes() const { return (has_long_sums_ ? 2 : 1) * tile_elements() * sizeof(Compute<T>); }

  void sum_tile(const T* columns, int64_t plane, Range band, Range periods, Compute<T>* sums) const {
    const T* end = columns + planes_ * down_.kernel * across_.kernel * matrix() * parts_;
    const Step pitch{across_.out * parts_, row_pitch(band.size())};
    std::memset(sums, 0, scratch_bytes());
    Compute<T>* totals = sums + tile_elements();
    int64_t terms = 0;
    for (int64_t i = 0; i < down_.kernel; ++i) {
      const Range rows = down_.outputs_on(band, i);
      if (rows.empty()) continue;
      const int64_t first_row = down_.input(rows.begin, i) - band.begin;
      for (int64_t j = 0; j < across_.kernel; ++j) {
        const Tap tap = across_.tap(j);
        const int64_t shift = across_.stride == 1 ? tap.offset : floor_div(tap.offset, across_.stride);
        const Range run = tap.inside.within({periods.begin - shift, periods.end - shift});
        if (run.empty()) continue;
        const int64_t phase = tap.offset - shift * across_.stride;
        const int64_t tap_matrix = (plane * down_.kernel + i) * across_.kernel + j;
        add_rows(columns + (tap_matrix * matrix() + rows.begin * across_.out + run.begin) * parts_, end,
                 sums + (first_row * phases_ + phase) * line_ + (run.begin + shift - periods.begin) * parts_,
                 rows.size(), run.size() * parts_, pitch);
        if (has_long_sums_ && ++terms % kMostRunningTerms == 0) add_tile(sums, totals);
      }
    }
    if (has_long_sums_) add_tile(totals, sums);
  }

  // Leaves in `from` what the additions round away.
  void add_tile(Compute<T>* from, Compute<T>* to) const {
    const Tag<T> d;
    for (int64_t i = 0; i < tile_elements(); i += kLanes<T>)
      add_compensated(d, hn::Zero(d), to + i, from + i);
  }

  // The row's last period may lack some phases.
  void finish_tile(const Compute<T>* sums, Range band, Range periods, T* plane) const {
    const int64_t period = phases_ * parts_;
    T* to = plane + band.begin * across_.in * parts_ + periods.begin * period;
    const auto finish = [&](int64_t first, int64_t count, int64_t phases) {
      unpacker_(sums + first * parts_, to + first * period,
                {{{parts_, 1, 1},
                  {phases, line_, parts_},
                  {count, parts_, period},
                  {band.size(), phases_ * line_, across_.in * parts_}}});
    };
    const int64_t width = std::min(across_.in, periods.end * phases_) - periods.begin * phases_;
    finish(0, width / phases_, phases_);
    if (width % phases_ != 0) finish(width / phases_, 1, width % phases_);
  }

  PatchAxis down_;
  PatchAxis across_;
  int64_t planes_;
  int64_t parts_;
  int64_t phases_;
  BlockCopier unpacker_;
  bool has_long_sums_;
  Tiling periods_;  // of a row, each with one column of every phase
  Tiling bands_;
  int64_t line_;  // the sums of one phase of one row
  ParallelLoop loop_;
  size_t worker_bytes_;
};

}  // namespace

KernelPtr make_columns_to_image(const Problem& problem) {
  const plugin::Patches patches(problem);
  if (KernelPtr lookup = make_patch_lookup(patches, true, problem.threads())) return lookup;
  if (KernelPtr placing = make_place_patches(patches, problem.threads())) return placing;
  const DType real = problem.dtype() == DType::complex64    ? DType::float32
                     : problem.dtype() == DType::complex128 ? DType::float64
                                                            : problem.dtype();
  require(kCompiledFloats.contains(real), "this build has no arithmetic in that dtype");
  return make_for_dtype<Fold>(real, patches, real, problem.threads(), problem.raw().workspace_limit);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_columns_to_image)
