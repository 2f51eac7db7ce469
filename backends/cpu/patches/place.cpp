// columns_to_image where the patches abut. Nothing is summed: each row of taps is transposed into its rows of
// a plane, and what lies beyond the last patches is zeroed.
#include <cstring>
#include <utility>

#include "patches/kernels.hpp"
#include "patches/taps.hpp"
#include "tile/copy.hpp"

namespace kernels::cpu {
namespace {

// The positions of the image that patches hold, if they abut.
int64_t covered(const plugin::Axis& axis) {
  return std::clamp<int64_t>(axis.out * axis.kernel - axis.pad_before, 0, axis.in);
}

bool abuts(const plugin::Axis& axis) {
  return axis.dilation == 1 && (axis.out == 1 || axis.stride == axis.kernel) &&
         axis.in - covered(axis) < axis.kernel;
}

class PlacePatches : public Kernel {
 public:
  PlacePatches(const plugin::Patches& patches, int threads)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        size_(size_of(patches.dtype)),
        transpose_(transposer(size_)) {
    int64_t tiles = patches.batch * patches.channels * down_.kernel;
    const double cost = tiles * (2.0 * down_.out * across_.out * across_.kernel * size_ + tuning::kPlaneCost);
    bands_ = balanced({down_.out, down_.out}, tiles, 1, threads, cost);
    tiles *= bands_.count();
    columns_ = balanced({across_.out, across_.out}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= columns_.count();
    taps_ = balanced({across_.kernel, across_.kernel}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= taps_.count();
    loop_ = ParallelLoop(threads, tiles, cost / tiles);
    group_taps();
    state_bytes = down_.bytes() + across_.bytes();
    detail = "transposed patches";
  }

  void run(const Run& run) const override {
    const int64_t matrix = down_.out * across_.out, row_bytes = across_.in * size_;
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t tap_row = item;
        const Range taps = taps_.take(tap_row);
        const Range columns = columns_.take(tap_row);
        const Range all_rows = bands_.take(tap_row);
        const int64_t tap = tap_row % down_.kernel;
        const Range band = all_rows.within(down_.tap(tap).inside);
        std::byte* plane = run.output<std::byte>(0) + tap_row / down_.kernel * down_.in * row_bytes;
        const bool is_first = taps.begin == 0 && columns.begin == 0;
        // The rows below the last patches are fewer than the taps, and each tap zeroes one.
        if (const int64_t row = covered(down_) + tap; is_first && all_rows.begin == 0 && row < down_.in)
          std::memset(plane + row * row_bytes, 0, row_bytes);
        if (band.empty()) continue;

        const int64_t first = tap_row * across_.kernel * matrix + band.begin * across_.out;
        std::byte* to = plane + (band.begin * down_.kernel + tap - down_.pad_before) * row_bytes;
        place(run.input<std::byte>(0) + first * size_, to, taps, columns, band.size());
        if (is_first) zero_row_ends(to, band.size());
      }
    });
  }

 private:
  // Neighbouring taps along the width that the same patches have in the image.
  struct TapGroup {
    Range taps;
    Range patches;
  };

  void group_taps() {
    std::array<int64_t, 4> cuts{0, across_.pad_before % across_.kernel,
                                (across_.pad_before + across_.in) % across_.kernel, across_.kernel};
    std::ranges::sort(cuts);
    for (size_t i = 0; i < groups_.size(); ++i)
      groups_[i] = {{cuts[i], cuts[i + 1]}, across_.tap(cuts[i]).inside};
    for (size_t i = groups_.size(); i-- > 1;) {
      if (groups_[i].patches == groups_[i - 1].patches)
        groups_[i - 1].taps.end = std::exchange(groups_[i].taps, {}).end;
    }
  }

  void place(const std::byte* from, std::byte* to, Range all_taps, Range all_columns, int64_t rows) const {
    const int64_t matrix = down_.out * across_.out;
    for (const TapGroup& group : groups_) {
      const Range taps = all_taps.within(group.taps), columns = all_columns.within(group.patches);
      if (taps.empty() || columns.empty()) continue;
      transpose_(from + (taps.begin * matrix + columns.begin) * size_,
                 to + (columns.begin * across_.kernel + taps.begin - across_.pad_before) * size_,
                 {taps.size(),
                  columns.size(),
                  {matrix, across_.kernel},
                  rows,
                  {across_.out, down_.kernel * across_.in}});
    }
  }

  void zero_row_ends(std::byte* to, int64_t rows) const {
    const int64_t end = covered(across_);
    for (int64_t row = 0; end < across_.in && row < rows; ++row)
      std::memset(to + (row * down_.kernel * across_.in + end) * size_, 0, (across_.in - end) * size_);
  }

  PatchAxis down_, across_;
  std::array<TapGroup, 3> groups_;
  int64_t size_;
  Transpose transpose_;
  Tiling bands_, columns_, taps_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_place_patches(const plugin::Patches& patches, int threads) {
  if (!abuts(patches.axes[1]) || !abuts(patches.axes[2])) return nullptr;
  return std::make_unique<PlacePatches>(patches, threads);
}

}  // namespace kernels::cpu
