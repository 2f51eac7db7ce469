// columns_to_image. A tile of the image is summed in cache, with its columns sorted by their remainder modulo
// the stride, their phase, so that each tap adds contiguous runs. A transposition then restores the order.
#include <cstring>

#include "patches/kernels.hpp"
#include "patches/taps.hpp"
#include "tile/copy.hpp"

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
      store(hn::Add(load(d, out + i), load(d, in + i)), d, out + i);
    }
    const auto tail = hn::IfThenElseZero(in_tail, load_n(d, in + whole, end - (in + whole)));
    store(hn::Add(load(d, out + whole), tail), d, out + whole);
  }
}

// T is the real type. A complex element is two parts of it.
template <class T>
class Fold : public Kernel {
 public:
  Fold(const plugin::Patches& patches, int threads)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        planes_(patches.batch * patches.channels),
        parts_(static_cast<int64_t>(size_of(patches.dtype) / sizeof(T))),
        phases_(across_.step()),
        transpose_(transposer(size_of(patches.dtype))),
        tiles_exactly_(abuts(down_) && abuts(across_)) {
    const int64_t budget = kTileBytes / sizeof(Compute<T>);
    periods_ = Tiling::even(ceil_div(across_.in, phases_), budget / 4 / (phases_ * parts_));
    line_ = periods_.size * parts_ + kLanes<T>;
    bands_ = Tiling::even(down_.in, budget / (phases_ * line_));
    if (tiles_exactly_) {
      loop_ =
          ParallelLoop(threads, planes_ * down_.kernel, 2.0 * down_.out * across_.in * parts_ * sizeof(T));
    } else {
      const int64_t items = planes_ * bands_.count() * periods_.count();
      const double moved = static_cast<double>(planes_) * parts_ * sizeof(T) *
                           (patches.in_plane() + patches.taps() * patches.out_plane());
      loop_ = ParallelLoop(threads, items, moved / items);
      has_long_sums_ = overlap(down_) * overlap(across_) > kMostRunningTerms;
      // The second tile holds the totals of long sums, and then the rounded ones.
      scratch_bytes_ = tile_elements() * (sizeof(Compute<T>) + (has_long_sums_   ? sizeof(Compute<T>)
                                                                : sizeof(T) == 2 ? sizeof(T)
                                                                                 : 0));
      workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    }
    state_bytes = down_.bytes() + across_.bytes();
    detail = tiles_exactly_ ? "transposed patches" : "sums by phase";
  }

  void run(const Run& run) const override {
    const T* columns = run.input<T>(0);
    T* image = run.output<T>(0);
    loop_.run([&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      for (int64_t item = begin; item < end; ++item) {
        if (tiles_exactly_) {
          place_tap_row(columns, image, item);
          continue;
        }
        auto* sums = ParallelLoop::workspace_of<Compute<T>>(worker, run.workspace(), scratch_bytes_);
        int64_t plane = item;
        const Range periods = periods_.take(plane);
        const Range band = bands_.take(plane);
        sum_tile(columns, plane, band, periods, sums);
        write_tile(sums, band, periods, image + plane * down_.in * across_.in * parts_);
      }
    });
  }

 private:
  static constexpr int64_t kTileBytes = 96 << 10;
  // A running float32 sum of more terms could miss the stated accuracy.
  static constexpr int64_t kMostRunningTerms = 128;

  // The most patches that hold one position.
  static int64_t overlap(const PatchAxis& axis) {
    return std::min({axis.kernel, axis.out, ceil_div(axis.span(), axis.stride)});
  }

  static bool abuts(const PatchAxis& axis) {
    return axis.dilation == 1 && axis.pad_before == 0 && axis.in == axis.out * axis.kernel &&
           (axis.out == 1 || axis.stride == axis.kernel);
  }
  static std::byte* bytes(void* data) { return static_cast<std::byte*>(data); }

  int64_t matrix() const { return down_.out * across_.out; }
  int64_t tile_elements() const { return round_up(bands_.size * phases_ * line_, kLanes<T>); }

  // Where patches tile the image, nothing is summed: a row of taps fills its rows of the plane.
  void place_tap_row(const T* columns, T* image, int64_t item) const {
    const int64_t first_row = item / down_.kernel * down_.in + item % down_.kernel;
    transpose_(reinterpret_cast<const std::byte*>(columns + item * across_.kernel * matrix() * parts_),
               bytes(image + first_row * across_.in * parts_),
               {across_.kernel,
                across_.out,
                {matrix(), across_.kernel},
                down_.out,
                {across_.out, down_.kernel * across_.in}});
  }

  void sum_tile(const T* columns, int64_t plane, Range band, Range periods, Compute<T>* sums) const {
    const T* end = columns + planes_ * down_.kernel * across_.kernel * matrix() * parts_;
    const Step pitch{across_.out * parts_, std::min(down_.stride, band.size()) * phases_ * line_};
    std::memset(sums, 0, (has_long_sums_ ? 2 : 1) * tile_elements() * sizeof(Compute<T>));
    Compute<T>* totals = sums + tile_elements();
    int64_t terms = 0;
    for (int64_t i = 0; i < down_.kernel; ++i) {
      const Range rows = steps_into(band, down_.tap(i).offset, down_.stride).within({0, down_.out});
      if (rows.empty()) continue;
      const int64_t first_row = down_.tap(i).offset + rows.begin * down_.stride - band.begin;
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

  void write_tile(Compute<T>* sums, Range band, Range periods, T* plane) const {
    const int64_t row_length = across_.in * parts_;
    T* to = plane + band.begin * row_length + periods.begin * phases_ * parts_;
    if (phases_ == 1) {
      for (int64_t row = 0; row < band.size(); ++row) {
        convert_row(sums + row * line_, to + row * row_length, periods.size() * parts_);
      }
      return;
    }
    T* rounded = reinterpret_cast<T*>(sums + (sizeof(T) == 2 ? tile_elements() : 0));
    if constexpr (sizeof(T) == 2) convert_row(sums, rounded, tile_elements());
    const int64_t line = line_ / parts_;
    const Step next{phases_ * line, across_.in};
    const int64_t width = std::min(across_.in, periods.end * phases_) - periods.begin * phases_;
    const int64_t whole = width / phases_;
    transpose_(bytes(rounded), bytes(to), {phases_, whole, {line, phases_}, band.size(), next});
    if (width % phases_ == 0) return;
    transpose_(bytes(rounded + whole * parts_), bytes(to + whole * phases_ * parts_),
               {width % phases_, 1, {line, phases_}, band.size(), next});
  }

  PatchAxis down_;
  PatchAxis across_;
  int64_t planes_;
  int64_t parts_;
  int64_t phases_;
  Transpose transpose_;
  bool tiles_exactly_;
  bool has_long_sums_ = false;
  Tiling periods_;  // of a row, each with one column of every phase
  Tiling bands_;
  int64_t line_;  // the sums of one phase of one row
  size_t scratch_bytes_ = 0;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_columns_to_image(const Problem& problem) {
  const DType real = problem.dtype() == DType::complex64    ? DType::float32
                     : problem.dtype() == DType::complex128 ? DType::float64
                                                            : problem.dtype();
  return make_for_dtype<Fold>(real, plugin::Patches(problem), problem.threads());
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_columns_to_image)
