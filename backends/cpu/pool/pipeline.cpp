#include "pool/pipeline.hpp"

#include "platform/arena.hpp"
#include "platform/tuning.hpp"
#include "tile/pack.hpp"

namespace kernels::cpu {
namespace {

// The width goes first, so that the first maximum of the lines' first maxima is the window's.
std::vector<Windows> by_axis(const StageSpec& pass) {
  Windows unchanged;
  for (size_t i = 0; i < unchanged.size(); ++i)
    unchanged[i] = AxisWindows::identity(pass.windows[i].sources());
  std::vector<Windows> stages;
  const auto add = [&](size_t axis, const AxisWindows& windows) {
    stages.push_back(unchanged);
    stages.back()[axis] = windows;
    unchanged[axis] = AxisWindows::identity(windows.targets());
  };
  for (size_t axis = unchanged.size(); axis-- > 0;) {
    AxisWindows rest = pass.windows[axis];
    const bool along_plane = pass.batch.channels == 1 && axis == 2;
    const int64_t piece = along_plane ? tuning::kPlanePieceTaps : tuning::kChannelPieceTaps;
    while (rest.is_whole() && rest.sources() > piece) {
      add(axis, AxisWindows::pieces(rest.sources(), Tiling::even(rest.sources(), piece).size));
      rest = AxisWindows::pieces(unchanged[axis].sources(), unchanged[axis].sources());
    }
    if (!rest.is_identity()) add(axis, rest);
  }
  return stages;
}

bool repays(const std::vector<Windows>& stages, const StageSpec& pass, int threads) {
  const int64_t taps = taps_of(pass.windows);
  const int64_t targets = targets_of(pass.windows);
  if (taps <= kMostUnrolledTaps * kMostUnrolledTaps) return false;
  const bool across_channels = pass.batch.channels > 1;
  const bool few_targets =
      targets * pass.batch.images < tuning::kPoolPiecesPerThread * kPlanesAtOnce * threads;
  if (taps > tuning::kMostStreamTaps && (across_channels || few_targets)) return true;
  const auto cost = [](const Windows& windows, double more_taps) {
    return (tuning::kPoolTargetTaps + more_taps + taps_of(windows)) * targets_of(windows);
  };
  const double lookup = pass.reducer == PoolReducer::argmax && across_channels ? tuning::kPoolLookupTaps : 0;
  double separated = 0;
  for (const Windows& stage : stages) separated += cost(stage, &stage == stages.data() ? 0 : lookup);
  return separated < cost(pass.windows, 0);
}

}  // namespace

std::vector<StageSpec> split_into_stages(const StageSpec& pass, int threads) {
  const bool norm = pass.reducer == PoolReducer::l2 || pass.reducer == PoolReducer::lp;
  // The terms of a norm's gradient depend on the target. And only the last stage of a norm could give an
  // empty window its 0, which a negative power of an empty sum is not.
  if (pass.reducer == PoolReducer::l2_grad || pass.reducer == PoolReducer::lp_grad ||
      (pass.tap_exponent < 0 && std::ranges::any_of(pass.windows, &AxisWindows::dilated))) {
    return {pass};
  }
  const std::vector<Windows> stages = by_axis(pass);
  if (stages.size() < 2 || !repays(stages, pass, threads)) return {pass};

  const bool sums = pass.reducer == PoolReducer::average || pass.reducer == PoolReducer::average_grad;
  const DType between = norm ? DType::float64 : sums ? compute_type(pass.source) : pass.source;
  std::vector<StageSpec> specs;
  for (const Windows& windows : stages) {
    const bool first = specs.empty();
    const bool last = specs.size() + 1 == stages.size();
    StageSpec& spec = specs.emplace_back(pass);
    spec.windows = windows;
    if (norm) spec.reducer = PoolReducer::lp;
    if (!first) std::tie(spec.source, spec.tap_exponent) = std::pair(between, 1);
    if (!last) std::tie(spec.result, spec.sum_exponent) = std::pair(between, 1);
    // An average divides once, at the end. Its gradient weights each axis as it spreads it.
    if (pass.reducer == PoolReducer::average && !last) spec.divisors.reset();
    if (pass.reducer == PoolReducer::average_grad && pass.divisors) spec.divisors = windows;
  }
  return specs;
}

Pipeline::Pipeline(const std::vector<StageSpec>& specs, DType mask, int64_t images, int threads) {
  Arena arena;
  for (StageSpec spec : specs) {
    spec.batch.images = images;
    Step& step = steps_.emplace_back(Step{Stage(spec, threads), {}, 0, 0, 0});
    step.tables = arena.reserve(static_cast<int64_t>(step.stage.workspace_bytes()));
    const int64_t targets = targets_of(spec.windows);
    if (mask != DType::any && steps_.size() > 1) {
      step.lookup.emplace(spec.batch, targets, mask, mask, threads);
    }
    if (steps_.size() == specs.size()) break;
    const int64_t elements = images * targets * spec.batch.channels;
    step.result = arena.reserve(elements * static_cast<int64_t>(size_of(spec.result)));
    if (mask != DType::any) step.mask = arena.reserve(elements * static_cast<int64_t>(size_of(mask)));
  }
  workspace_bytes_ = arena.bytes();
}

double Pipeline::cost() const {
  double sum = 0;
  for (const Step& step : steps_) sum += step.stage.cost();
  return sum;
}

void Pipeline::run(const PoolOperands& operands, Range images, void* workspace, const Windows& drawn,
                   bool again) const {
  auto* base = static_cast<std::byte*>(workspace);
  PoolOperands before;
  for (const Step& step : steps_) {
    const StageSpec& spec = step.stage.spec;
    PoolOperands now = operands;
    if (&step != &steps_.front()) now.source = before.result;
    if (&step != &steps_.back()) {
      // The workspace holds only these images, so its image 0 would lie before it.
      const PoolStrides strides = PoolStrides::dense(spec.batch.channels, targets_of(spec.windows));
      now.result =
          PoolOperand::of(base + step.result, spec.result, strides).moved(-images.begin * strides.image);
      now.mask = PoolOperand::of(base + step.mask, operands.mask.dtype, strides)
                     .moved(-images.begin * strides.image);
    }
    step.stage.run(now, images, base + step.tables, drawn, again);
    if (step.lookup) step.lookup->run(before.mask, now.mask, now.mask, images, -1);
    before = now;
  }
}

}  // namespace kernels::cpu
