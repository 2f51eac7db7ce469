// The passes that are a pipeline: every forward pass, and the gradients of the average and of Lp.
#include "platform/arena.hpp"
#include "platform/tuning.hpp"
#include "pool/kernels.hpp"
#include "pool/pipeline.hpp"
#include "pool/transposed.hpp"

namespace kernels::cpu {
namespace {

using plugin::Reducer;

StageSpec spec_of(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  const bool gradient = problem.direction() != plugin::Direction::forward;
  const bool average = problem.reducer() == Reducer::average;
  StageSpec spec{PoolReducer::max, pooling.dtype, pooling.dtype, Batch::of(problem),
                 windows_of(pooling, gradient, average && !problem.flag("exclusive"))};
  if (average) {
    spec.reducer = gradient ? PoolReducer::average_grad : PoolReducer::average;
    spec.divisors = spec.windows;
  } else if (problem.reducer() == Reducer::max) {
    if (problem.has_output(1)) spec.reducer = PoolReducer::argmax;
    // Along a window, a plain maximum uses positions too.
    if (pooling.in_plane() > INT32_MAX) spec.reducer = PoolReducer::wide_argmax;
  } else if (const double p = problem.real("norm_type"); !gradient) {
    spec.reducer = p == 2 ? PoolReducer::l2 : PoolReducer::lp;
    spec.tap_exponent = p;
    spec.sum_exponent = 1 / p;
  } else if (p == 1) {
    spec.reducer = PoolReducer::average_grad;  // without divisors
  } else {
    const bool short_sums = taps_of(spec.windows) <= kMostPlainTerms;
    spec.reducer = p == 2 && short_sums ? PoolReducer::l2_grad : PoolReducer::lp_grad;
    spec.tap_exponent = p - 1;
  }
  return spec;
}

// Several stages pass their results through the workspace. Where the images are small and many, each worker
// takes a slab of them at a time through all stages, so that those results stay in its cache. Otherwise the
// slab is the batch, and the workers share each stage.
class Pool : public Kernel {
 public:
  Pool(const Problem& problem, const std::vector<StageSpec>& specs, const StageSpec& pass)
      : pass_(pass),
        mask_(problem.has_output(1) ? dtype_of(problem.output(1)) : DType::any),
        slabs_(cut_into_slabs(specs, problem.threads())),
        pipeline_(specs, mask_, slabs_.size, slabs_.count() == 1 ? problem.threads() : 1),
        loop_(problem.threads(), ceil_div(slabs_.extent, unit()), pipeline_.cost() * unit() / slabs_.size) {
    Arena arena;
    for (const AxisWindows& axis : pass.windows) arena.take<int64_t>(axis.drawn_size());
    workspace_bytes = arena.bytes() + loop_.workspace_bytes(pipeline_.workspace_bytes());
    detail = pipeline_.first().method();
    if (specs.size() > 1) detail += ", in " + std::to_string(specs.size()) + " stages";
  }

  void run(const Run& run) const override {
    Arena arena(run.workspace());
    Windows drawn = pass_.windows;
    for (AxisWindows& axis : drawn) axis.draw(run.random_u(), arena.take<int64_t>(axis.drawn_size()));
    void* workspace = arena.take<std::byte>(0);
    const PoolOperands operands = operands_of(run);
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      void* scratch = ParallelLoop::workspace_of<void>(worker, workspace, pipeline_.workspace_bytes());
      const Range images{begin * unit(), std::min(end * unit(), slabs_.extent)};
      for (int64_t first = images.begin; first < images.end; first += slabs_.size) {
        pipeline_.run(operands, Range{first, first + slabs_.size}.within(images), scratch, drawn,
                      first != images.begin);
      }
    });
  }

 private:
  int64_t image_group() const { return pass_.batch.channels == 1 ? kPlanesAtOnce : 1; }
  // The images that go to one worker together.
  int64_t unit() const { return slabs_.count() == 1 ? slabs_.size : image_group(); }

  Tiling cut_into_slabs(const std::vector<StageSpec>& specs, int threads) const {
    const int64_t images = pass_.batch.images, channels = pass_.batch.channels;
    double bytes = 0;  // between the stages, for a group of images
    for (const StageSpec& spec : std::span(specs).first(specs.size() - 1)) {
      const size_t element = size_of(spec.result) + (mask_ == DType::any ? 0 : size_of(mask_));
      bytes += static_cast<double>(targets_of(spec.windows)) * channels * image_group() * element;
    }
    const int64_t groups = ceil_div(images, image_group());
    const bool even = groups % threads == 0 || groups >= tuning::kPoolPiecesPerThread * threads;
    if (specs.size() == 1 || !even || bytes > tuning::resident_bytes()) return {images, images};
    const auto cached = static_cast<int64_t>(tuning::pool_band_bytes() / bytes);
    return {images,
            std::min(images, std::clamp<int64_t>(cached, 1, ceil_div(groups, threads)) * image_group())};
  }

  PoolOperands operands_of(const Run& run) const {
    const Batch& batch = pass_.batch;
    if (!run.problem().has_input(2)) return {batch.input(run, 0), batch.output(run, 0), batch.output(run, 1)};
    return {.source = batch.input(run, 2),
            .result = batch.output(run, 0),
            .x = batch.input(run, 0),
            .out = batch.input(run, 1)};
  }

  StageSpec pass_;
  DType mask_;
  Tiling slabs_;
  Pipeline pipeline_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_pool(const Problem& problem) {
  const StageSpec pass = spec_of(problem);
  const std::vector<StageSpec> stages = split_into_stages(pass, problem.threads());
  KernelPtr kernel = make_transposed_pool(problem, pass, stages);
  if (!kernel) kernel = std::make_unique<Pool>(problem, stages, pass);
  if (kernel->workspace_bytes <= problem.raw().workspace_limit) return kernel;
  return std::make_unique<Pool>(problem, std::vector{pass}, pass);
}

}  // namespace kernels::cpu
