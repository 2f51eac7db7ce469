// pool_max_grad. A worker owns a band of the gradient along the outermost axis, and slides over it: it finds
// the winners of a few rows of windows, and adds their gradients while both are in cache.
#include "pooling/band.hpp"
#include "pooling/kernels.hpp"
#include "pooling/sweeper.hpp"

namespace kernels::cpu {
namespace {

class MaxGrad : public Kernel {
 public:
  MaxGrad(const plugin::Pooling& pooling, int threads)
      : sweep_(pooling, Reduction::argmax, 1),
        adder_(pooling.dtype, most_overlap(pooling)),
        pixel_(sweep_.source.axes[2]) {
    const Windows& windows = sweep_.windows;
    while (axis_ < 2 && windows[axis_].sources() == 1 && windows[axis_].targets() == 1) ++axis_;
    reversed_ = windows_of(pooling, true)[axis_];
    for (size_t i = axis_ + 1; i < 3; ++i) {
      step_pixels_ *= windows[i].sources();
      step_outputs_ *= windows[i].targets();
    }
    const int64_t stride = std::min(
        pooling.window == plugin::Window::sliding ? pooling.axes[axis_].stride : 1, forward().sources());
    plan_bands(stride, threads);

    // Up to a stride of inputs on either side of a chunk's windows may lie in none.
    const int64_t steps = std::min(forward().most_reach(chunk_) + 2 * stride, forward().sources());
    require(steps * step_pixels_ * pixel_ <= INT32_MAX, "a row of windows has too many positions");
    mask_bytes_ = round_up(chunk_ * step_outputs_ * sweep_.block * sizeof(int32_t), 64);
    sweeper_bytes_ = Sweeper::scratch_bytes(sweep_);
    scratch_bytes_ = mask_bytes_ + sweeper_bytes_ +
                     adder_.scratch_bytes(std::min(steps, bands_.size) * step_pixels_ * pixel_);

    const int64_t items = sweep_.images * sweep_.channel_blocks() * bands_.count();
    const double cost = 2 * sweep_.tile_cost() * sweep_.tile_count();
    // Without this kernel the runtime keeps a whole mask, which a plane past int32 cannot have.
    if (pooling.in_plane() <= INT32_MAX) {
      require(scratch_bytes_ <= kMostScratch, "a row of windows is too large to cache");
      require(2 * items > threads || cost < kMostScratch, "has too few bands for the threads");
    }
    loop_ = ParallelLoop(threads, items, cost / items);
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
  static constexpr int64_t kChunkBytes = 64 << 10;
  static constexpr size_t kMostScratch = 4 << 20;

  const AxisWindows& forward() const { return sweep_.windows[axis_]; }

  void plan_bands(int64_t stride, int threads) {
    const int64_t extent = forward().sources();
    const int64_t steps = std::max<int64_t>(1, kChunkBytes / (step_pixels_ * pixel_ * adder_.sum_size()));
    // The planes of a block take turns with one set of sums, so each of their bands is one chunk.
    const bool slides = sweep_.channels_last || sweep_.block == 1;
    const int64_t units = sweep_.images * sweep_.channel_blocks();
    const int64_t share = ceil_div(extent, units % threads == 0 ? 1 : ceil_div(4 * threads, units));
    // Windows that reach into two bands are scanned twice, so bands are long enough to make those few.
    const int64_t overlap = std::min(forward().most_reach(1) - stride, ceil_div(extent, 4));
    const int64_t least = forward().targets() == 1 ? extent : 4 * overlap;
    const int64_t size = Tiling::even(extent, std::max(slides ? share : std::min(share, steps), least)).size;
    bands_ = {extent, std::min(extent, round_up(size, stride))};
    chunk_ = reversed_.most_reach(bands_.size);
    if (slides && steps < bands_.size) chunk_ = std::max<int64_t>(1, chunk_ / ceil_div(bands_.size, steps));
  }

  void run_band(const Run& run, int64_t item, Sweeper& sweeper, std::byte* scratch) const {
    const Range band = bands_.take(item);
    const Range outputs = reversed_.reach(band);
    Region region{item / sweep_.channel_blocks(), sweep_.channel_block(item % sweep_.channel_blocks())};
    for (size_t i = 0; i < 3; ++i) region.box[i] = {0, sweep_.windows[i].targets()};
    // Steps before `open` are finished; those from its end on are untouched.
    Range open{band.begin, band.begin};
    for (int64_t first = outputs.begin; open.begin < band.end; first += chunk_) {
      const Range chunk = Range{first, first + chunk_}.within(outputs);
      const Range reach = chunk.empty() ? open : forward().reach(chunk);
      const int64_t finished =
          chunk.end == outputs.end
              ? band.end
              : forward().reach({chunk.end, chunk.end + 1}).within({open.begin, band.end}).begin;
      const int64_t carried = open.size();
      open.end = std::max({open.end, finished, std::min(reach.end, band.end)});
      region.box[axis_] = chunk;
      // Positions count from the first that matters, so that they fit 32 bits.
      add_chunk(run, region, std::min(open.begin, reach.begin), open, carried, finished - open.begin, sweeper,
                scratch);
      open.begin = finished;
    }
  }

  void add_chunk(const Run& run, const Region& region, int64_t origin, Range open, int64_t carried,
                 int64_t finished, Sweeper& sweeper, std::byte* scratch) const {
    Pitches mask = sweep_.target;
    if (!sweep_.channels_last) mask.channel = chunk_ * step_outputs_;
    sweeper.reduce(region, {.source = run.input(0), .mask = scratch}, mask, origin * step_pixels_);

    Box inputs;
    inputs[axis_] = open;
    const Range positions{(open.begin - origin) * step_pixels_, (open.end - origin) * step_pixels_};
    const int64_t count = region.box[axis_].size() * step_outputs_;
    const int64_t size = sweep_.element_size;
    for (int64_t channel = region.channels.begin; channel < region.channels.end && !open.empty();
         channel += pixel_) {
      const Band band{run.output<std::byte>(0) + sweep_.source.offset(region.image, channel, inputs) * size,
                      positions, pixel_, pixel_};
      const Band sums = adder_.open(band, scratch + mask_bytes_ + sweeper_bytes_, carried * step_pixels_);
      if (count > 0) {
        adder_.add(sums,
                   {scratch + (channel - region.channels.begin) * mask.channel * sizeof(int32_t), pixel_,
                    run.input<std::byte>(2) + sweep_.target.offset(region.image, channel, region.box) * size,
                    pixel_, count});
      }
      adder_.close(sums, band, finished * step_pixels_);
    }
  }

  Sweep sweep_;  // planned for one thread, so it keeps the channels of a pixel together
  BandAdder adder_;
  int64_t pixel_;    // its elements
  size_t axis_ = 0;  // the outermost one that has several positions
  AxisWindows reversed_;
  int64_t step_pixels_ = 1;  // in one step along it
  int64_t step_outputs_ = 1;
  Tiling bands_;
  int64_t chunk_ = 1;  // the steps of outputs that are taken at once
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
