// columns_to_image where the patches tile the image. Nothing is summed: each row of taps is transposed into
// its rows of a plane.
#include "patches/kernels.hpp"
#include "patches/taps.hpp"
#include "tile/copy.hpp"

namespace kernels::cpu {
namespace {

bool abuts(const plugin::Axis& axis) {
  return axis.dilation == 1 && axis.pad_before == 0 && axis.in == axis.out * axis.kernel &&
         (axis.out == 1 || axis.stride == axis.kernel);
}

class PlacePatches : public Kernel {
 public:
  PlacePatches(const plugin::Patches& patches, int threads)
      : down_(patches.axes[1]),
        across_(patches.axes[2]),
        size_(size_of(patches.dtype)),
        transpose_(transposer(size_)) {
    int64_t tiles = patches.batch * patches.channels * down_.kernel;
    const double cost = 2.0 * tiles * down_.out * across_.in * size_;
    bands_ = balanced({down_.out, down_.out}, tiles, 1, threads, cost);
    tiles *= bands_.count();
    columns_ = balanced({across_.out, across_.out}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= columns_.count();
    taps_ = balanced({across_.kernel, across_.kernel}, tiles, tuning::kLeastPatchesAtOnce, threads, cost);
    tiles *= taps_.count();
    loop_ = ParallelLoop(threads, tiles, cost / tiles);
    detail = "transposed patches";
  }

  void run(const Run& run) const override {
    const int64_t matrix = down_.out * across_.out;
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t tap_row = item;
        const Range taps = taps_.take(tap_row);
        const Range columns = columns_.take(tap_row);
        const Range band = bands_.take(tap_row);
        const int64_t row =
            tap_row / down_.kernel * down_.in + tap_row % down_.kernel + band.begin * down_.kernel;
        transpose_(run.input<std::byte>(0) + ((tap_row * across_.kernel + taps.begin) * matrix +
                                              band.begin * across_.out + columns.begin) *
                                                 size_,
                   run.output<std::byte>(0) +
                       (row * across_.in + columns.begin * across_.kernel + taps.begin) * size_,
                   {taps.size(),
                    columns.size(),
                    {matrix, across_.kernel},
                    band.size(),
                    {across_.out, down_.kernel * across_.in}});
      }
    });
  }

 private:
  plugin::Axis down_, across_;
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
