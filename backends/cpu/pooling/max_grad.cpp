// pool_max_grad. For each band of the gradient, it finds the winners of the windows that reach into the band,
// and adds their gradients while both are in cache.
#include "pooling/band.hpp"
#include "pooling/kernels.hpp"
#include "pooling/sweeper.hpp"

namespace kernels::cpu {
namespace {

class MaxGrad : public Kernel {
 public:
  MaxGrad(const plugin::Pooling& pooling, int threads)
      : sweep_(pooling, Reduction::argmax, 1), adder_(pooling.dtype, most_overlap(pooling)) {
    const Windows& windows = sweep_.windows;
    while (axis_ < 2 && windows[axis_].sources() == 1 && windows[axis_].targets() == 1) ++axis_;
    reversed_ = windows_of(pooling, true)[axis_];
    for (size_t i = axis_ + 1; i < 3; ++i) {
      step_pixels_ *= windows[i].sources();
      step_outputs_ *= windows[i].targets();
    }
    plan_bands(pooling, threads);

    const int64_t outputs = reversed_.most_reach(bands_.size) * step_outputs_;
    const int64_t band_channels = sweep_.channels_last ? sweep_.channels : 1;
    mask_bytes_ = round_up(outputs * sweep_.block * sizeof(int32_t), 64);
    sweeper_bytes_ = Sweeper::scratch_bytes(sweep_);
    scratch_bytes_ =
        mask_bytes_ + sweeper_bytes_ + adder_.scratch_bytes(bands_.size * step_pixels_ * band_channels);
    // Without this kernel, the runtime keeps a whole mask, which a plane past int32 cannot have.
    require(scratch_bytes_ <= kMostScratch || pooling.in_plane() > INT32_MAX,
            "a band of windows is too large to cache");
    const int64_t steps =
        windows[axis_].most_reach(std::min(reversed_.most_reach(bands_.size), windows[axis_].targets()));
    require(std::max(steps, bands_.size) * step_pixels_ * band_channels <= INT32_MAX / 2,
            "a band of windows has too many positions");

    const int64_t items = sweep_.images * sweep_.channel_blocks() * bands_.count();
    loop_ = ParallelLoop(threads, items, 2 * sweep_.tile_cost() * sweep_.tile_count() / items);
    require(2 * items > threads || sweep_.tile_cost() * sweep_.tile_count() < kMostScratch ||
                pooling.in_plane() > INT32_MAX,
            "has too few bands for the threads");
    workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    detail = sweep_.method();
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      auto* scratch = ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), scratch_bytes_);
      Sweeper sweeper(sweep_, sweep_.windows, scratch + mask_bytes_);
      for (int64_t item = begin; item < end; ++item) run_band(run, item, sweeper, scratch);
    });
  }

 private:
  static constexpr int64_t kBandBytes = 128 << 10;
  static constexpr size_t kMostScratch = 4 << 20;

  // Bands are whole strides, and long enough that few windows reach into two of them.
  void plan_bands(const plugin::Pooling& pooling, int threads) {
    const AxisWindows& windows = sweep_.windows[axis_];
    const int64_t extent = windows.sources();
    const int64_t stride =
        std::min(pooling.window == plugin::Window::sliding ? pooling.axes[axis_].stride : 1, extent);
    const int64_t span = windows.most_reach(1);
    const int64_t step_bytes = step_pixels_ * adder_.sum_size() * sweep_.block;
    const int64_t share = ceil_div(extent, ceil_div(threads, sweep_.images * sweep_.channel_blocks()));
    const int64_t wanted = std::min((sweep_.channels_last ? 1 : 4) * kBandBytes / step_bytes, share);
    const int64_t least = windows.targets() == 1 ? extent : span > stride ? 8 * (span - stride) : 1;
    const int64_t size = Tiling::even(extent, std::max(wanted, least)).size;
    bands_ = {extent, std::min(extent, round_up(size, stride))};
  }

  void run_band(const Run& run, int64_t item, Sweeper& sweeper, std::byte* scratch) const {
    const Range steps = bands_.take(item);
    const Range channels = sweep_.channel_block(item % sweep_.channel_blocks());
    const int64_t image = item / sweep_.channel_blocks();
    Box inputs;
    Box outputs;
    for (size_t i = 0; i < 3; ++i) outputs[i] = {0, sweep_.windows[i].targets()};
    inputs[axis_] = steps;
    outputs[axis_] = reversed_.reach(steps);
    const int64_t count = outputs[axis_].size() * step_outputs_;

    // Positions count from the first that a window or the band has, so that they fit 32 bits.
    const int64_t first_step =
        count == 0 ? steps.begin : std::min(steps.begin, sweep_.windows[axis_].reach(outputs[axis_]).begin);
    const Range positions{(steps.begin - first_step) * step_pixels_, (steps.end - first_step) * step_pixels_};
    Pitches mask = sweep_.target;
    if (!sweep_.channels_last) mask.channel = reversed_.most_reach(bands_.size) * step_outputs_;
    sweeper.reduce({image, channels, outputs}, {.source = run.input(0), .mask = scratch}, mask,
                   first_step * step_pixels_);

    const int64_t pixel = sweep_.source.axes[2];
    const int64_t size = sweep_.element_size;
    for (int64_t channel = channels.begin; channel < channels.end; channel += pixel) {
      const Band band{run.output<std::byte>(0) + sweep_.source.offset(image, channel, inputs) * size,
                      positions, pixel, pixel};
      const Band sums = adder_.open(band, scratch + mask_bytes_ + sweeper_bytes_);
      if (count > 0) {
        adder_.add(sums, {scratch + (channel - channels.begin) * mask.channel * sizeof(int32_t), pixel,
                          run.input<std::byte>(2) + sweep_.target.offset(image, channel, outputs) * size,
                          pixel, count});
      }
      adder_.close(sums, band);
    }
  }

  Sweep sweep_;  // planned for one thread, so it keeps the channels of a pixel together
  BandAdder adder_;
  size_t axis_ = 0;  // the outermost one that has several positions
  AxisWindows reversed_;
  int64_t step_pixels_ = 1;  // in one step along it
  int64_t step_outputs_ = 1;
  Tiling bands_;
  size_t mask_bytes_;
  size_t sweeper_bytes_;
  size_t scratch_bytes_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_pool_max_grad(const Problem& problem) {
  return std::make_unique<MaxGrad>(plugin::Pooling(problem), problem.threads());
}

}  // namespace kernels::cpu
