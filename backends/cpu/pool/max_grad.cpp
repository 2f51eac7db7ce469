// The gradient of a maximum. With small windows, each input gathers from the windows that hold it, and is
// written once. Other windows, and masks that do not come from their windows, are scattered.
#include "platform/tuning.hpp"
#include "pool/kernels.hpp"
#include "pool/positions.hpp"
#include "pool/worker.hpp"

namespace kernels::cpu {
namespace {

StageSpec spec_of(const Problem& problem, PoolReducer reducer, DType mask) {
  return {reducer, problem.dtype(), mask, Batch::of(problem),
          windows_of(plugin::Pooling(problem), is_gradient(reducer))};
}

// The fractional windows of a gradient are not those of the forward pass.
bool can_gather(const plugin::Pooling& pooling) {
  return pooling.window != plugin::Window::fractional && pooling.in_plane() <= INT32_MAX &&
         most_overlap(pooling) <= kMostPlainTerms;
}

// A gather takes a step for each vector of inputs and each window that holds it, and a scatter one for each
// window.
bool gathers_faster(const Problem& problem, int64_t most_windows) {
  const Windows windows = windows_of(plugin::Pooling(problem), false);
  const int64_t channels = Batch::of(problem).channels;
  const int64_t lanes = machine().vector_bytes / std::max<int64_t>(size_of(problem.dtype()), sizeof(float));
  const int64_t overlap = most_overlap(plugin::Pooling(problem));
  const bool fills_vectors =
      channels > 1 ? channels >= (overlap > 1 ? tuning::kLeastOverlappingVectors * lanes : lanes / 2)
                   : windows[2].most_taps() <= kMostUnrolledTaps;
  return fills_vectors && taps_of(windows) <= tuning::kMostGatherTaps && overlap <= most_windows;
}

// With a mask, a gather has to check it window by window first, which along rows only the easiest repay.
bool repays_check(const Problem& problem, const plugin::Pooling& pooling) {
  if (const int64_t channels = Batch::of(problem).channels; channels > 1)
    return (taps_of(windows_of(pooling, false)) <= tuning::kMostCheckedTaps ||
            channels >= tuning::kLeastCheckedChannels) &&
           gathers_faster(problem, size_of(problem.dtype()) == 2 ? tuning::kMostGatheredWindows : 1);
  const int64_t rows = Batch::of(problem).images * pooling.in_plane() / pooling.axes[2].in;
  const int64_t least_width = tuning::kLeastCheckedWidth * (problem.dtype() == DType::float32 ? 1 : 2);
  return gathers_faster(problem, 1) && taps_of(windows_of(pooling, false)) <= tuning::kMostCheckedTaps &&
         pooling.axes[2].in >= least_width && rows >= tuning::kLeastCheckedRows * problem.threads();
}

// How far apart the positions in one window can lie.
int64_t halo_of(const plugin::Pooling& pooling) {
  int64_t halo = 0;
  for (const AxisWindows& axis : windows_of(pooling, false)) {
    halo = halo * axis.sources() + (axis.most_taps() - 1) * axis.step();
  }
  return halo;
}

class MaskGrad : public Kernel {
 public:
  MaskGrad(const Problem& problem, const plugin::Pooling& pooling)
      : dtype_(problem.dtype()),
        mask_(dtype_of(problem.input(0))),
        scatter_(problem, problem.input(0), adding_config(dtype_, mask_, most_overlap(pooling)),
                 halo_of(pooling)) {
    workspace_bytes = scatter_.workspace_bytes();
    detail = "scatter by bands";
    if (!can_gather(pooling) || !repays_check(problem, pooling)) return;
    stages_.emplace(Stages{{spec_of(problem, PoolReducer::mask_check, mask_), problem.threads()},
                           {spec_of(problem, PoolReducer::max_grad, mask_), problem.threads()}});
    workspace_bytes =
        std::max({workspace_bytes, stages_->check.workspace_bytes(), stages_->gather.workspace_bytes()});
    detail = stages_->gather.method();
  }

  void run(const Run& run) const override {
    const Batch batch = Batch::of(run.problem());
    std::atomic<bool> strayed = false;
    const PoolOperands operands{.source = batch.input(run, 1),
                                .result = batch.output(run, 0),
                                .mask = batch.input(run, 0),
                                .strayed = &strayed};
    if (stages_) {
      stages_->check.run(operands, {0, batch.images}, run.workspace());
      if (!strayed) return stages_->gather.run(operands, {0, batch.images}, run.workspace());
    }
    scatter_.run(run.input(0), "mask", operands.source, operands.result, run.workspace());
  }

 private:
  struct Stages {
    Stage check;
    Stage gather;
  };

  DType dtype_;
  DType mask_;
  Scatter scatter_;
  std::optional<Stages> stages_;
};

// The gradient without a mask. A worker finds the argmax of the windows that reach a band of inputs, and
// gathers the band while they are in cache.
class MaxGrad : public Kernel {
 public:
  MaxGrad(const Problem& problem, Objection& objection)
      : argmax_(spec_of(problem, PoolReducer::argmax, DType::int32), 1),
        gather_(spec_of(problem, PoolReducer::max_grad, DType::int32), 1) {
    // Bands are made of whole strides, so that windows that do not overlap are scanned once.
    const Windows& windows = gather_.spec.windows;
    units_ = {{{},
               {gather_.spec.batch.images, gather_.image_group()},
               {windows[0].targets(), windows[0].stride()},
               {windows[1].targets(), windows[1].stride()}}};
    for (size_t i = 0; i < kAxes; ++i) grid_[i] = units_[i].count();
    objection.require(mask_bytes(most_) <= tuning::most_scratch_bytes(),
                      "a band of masks is too large to cache");
    for (size_t i = kAxes; i-- > 0;) {
      while (most_[i] < grid_[i] && 2 * mask_bytes(most_) <= tuning::pool_band_bytes()) most_[i] *= 2;
      if (most_[i] < grid_[i]) break;
      most_[i] = grid_[i];
    }
    const double cost = argmax_.cost() + gather_.cost();
    const int64_t cells = volume(grid_);
    loop_ = ParallelLoop(problem.threads(), cells, cost / static_cast<double>(cells));
    const int wanted = ParallelLoop(problem.threads(), problem.threads(), cost / problem.threads()).workers();
    const bool even = cells % wanted == 0 || cells >= tuning::kLeastBandsPerThread * wanted;
    objection.prefer(even, "has too few bands for the threads");
    Arena arena;
    lay_out(arena);
    scratch_bytes_ = arena.bytes();
    workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    detail = gather_.method();
  }

  void run(const Run& run) const override {
    const Batch& batch = gather_.spec.batch;
    const int64_t images = batch.images, channels = batch.channels;
    const PoolOperand x = batch.input(run, 0), out_grad = batch.input(run, 2), x_grad = batch.output(run, 0);
    const Windows& windows = gather_.spec.windows;
    const Dims strides =
        dense_strides({images, windows[0].sources(), windows[1].sources(), windows[2].sources()}, channels);
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      Arena arena(ParallelLoop::workspace_of<void>(worker, run.workspace(), scratch_bytes_));
      const auto [argmax_tables, gather_tables, masks] = lay_out(arena);
      StageWorker& finder = StageWorker::make(argmax_, argmax_tables);
      StageWorker& gatherer = StageWorker::make(gather_, gather_tables);
      const PoolOperand band =
          PoolOperand::of(masks, DType::int32, PoolStrides::dense(channels, sources_of(windows)));
      for_each_box(grid_, most_, {begin, end}, [&](const auto& cells) {
        const auto side = [&](size_t i) {
          return Range{units_[i][cells[i].begin].begin, units_[i][cells[i].end - 1].end};
        };
        const StageWorker::Box inputs{side(1), side(2), side(3), {0, windows[2].targets()}};
        const StageWorker::Box outputs{
            side(1), windows[0].reach(side(2)), windows[1].reach(side(3)), {0, windows[2].sources()}};
        const PoolOperand mask =
            band.moved(-dot({outputs[0].begin, outputs[1].begin, outputs[2].begin, 0}, strides));
        finder.reduce({.source = x, .mask = mask}, outputs, {0, channels}, images);
        gatherer.reduce({.source = out_grad, .result = x_grad, .mask = mask}, inputs, {0, channels}, images);
      });
    });
  }

 private:
  // A band's masks lie as its gradients do, from the first to the last. Loads may pass that by a vector.
  double mask_bytes(const Dims& cells) const {
    const Windows& windows = gather_.spec.windows;
    const auto most = [&](size_t i) { return std::min(cells[i] * units_[i].size, units_[i].extent); };
    const int64_t slices = (most(1) - 1) * windows[0].sources() + windows[0].most_reach(most(2));
    const int64_t rows = (slices - 1) * windows[1].sources() + windows[1].most_reach(most(3));
    const int64_t elements = rows * windows[2].sources() * gather_.spec.batch.channels + gather_.config.lanes;
    return static_cast<double>(elements) * sizeof(int32_t);
  }

  std::array<void*, 3> lay_out(Arena& arena) const {
    return {arena.take<std::byte>(static_cast<int64_t>(argmax_.scratch_bytes)),
            arena.take<std::byte>(static_cast<int64_t>(gather_.scratch_bytes)),
            arena.take<std::byte>(static_cast<int64_t>(mask_bytes(most_)))};
  }

  Stage argmax_;
  Stage gather_;
  std::array<Tiling, kAxes> units_;  // the first is unused; then images, slices and rows
  Dims grid_;
  Dims most_{1, 1, 1, 1};  // the units of a band
  size_t scratch_bytes_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_pool_mask_grad(const Problem& problem) {
  return std::make_unique<MaskGrad>(problem, plugin::Pooling(problem));
}

// Where this declines, the runtime keeps a whole mask between pool_max and pool_mask_grad.
Offer make_pool_max_grad(const Problem& problem) {
  Objection objection(problem);
  objection.require(can_gather(plugin::Pooling(problem)),
                    "needs 32-bit positions, and at most 128 windows to an input");
  if (objection) return objection;
  objection.prefer(gathers_faster(problem, tuning::kMostGatheredWindows),
                   "a scatter is faster for large or dense windows, or few channels");
  if (objection) return objection;
  auto kernel = std::make_unique<MaxGrad>(problem, objection);
  if (objection) return objection;
  return kernel;
}

}  // namespace kernels::cpu
