#include "pool/stage.hpp"

#include <cmath>

#include "platform/tuning.hpp"
#include "pool/worker.hpp"

namespace kernels::cpu {
namespace {

PoolConfig config_of(const StageSpec& spec) {
  switch (spec.reducer) {
    case PoolReducer::max:
    case PoolReducer::argmax:
    case PoolReducer::wide_argmax:
      return max_config(spec.reducer, spec.source);
    case PoolReducer::mask_check:
    case PoolReducer::max_grad:
      return max_grad_config(spec.reducer, spec.source, spec.result);
    case PoolReducer::average:
    case PoolReducer::average_grad:
      return average_config(spec.reducer, spec.source, spec.result);
    default:
      return norm_config(spec.reducer, spec.source);
  }
}

struct AxisChoice {
  VectorisedAxis axis;
  double cycles;  // for one image
};

AxisChoice choose_axis(const StageSpec& spec, const PoolConfig& config) {
  const AxisWindows& width = spec.windows[2];
  const int64_t taps = width.most_taps();
  const double lines = 1.0 * spec.windows[0].most_taps() * spec.windows[1].most_taps(),
               targets = targets_of(spec.windows);
  const AxisChoice across{
      VectorisedAxis::channels,
      targets * (tuning::kPoolTargetTaps + (1 + lines * taps) * ceil_div(spec.batch.channels, config.lanes))};
  const AxisChoice along_window{
      VectorisedAxis::window, targets * (lines * tuning::kWindowVectorCycles * ceil_div(taps, config.lanes) +
                                         tuning::kLaneReductionCycles + tuning::kPoolRowCycles)};
  const bool can_follow_window = config.along_window != nullptr && width.step() == 1;
  if (spec.batch.channels > 1) return across;
  // A column group counts its taps in 32 bits.
  if (taps > INT32_MAX) return can_follow_window ? along_window : across;
  const int64_t group = is_gradient(spec.reducer)
                            ? config.lanes
                            : std::min(config.lanes, ceil_div(2 * config.lanes, width.stride()));
  const double tap_cycles =
      taps <= kMostUnrolledTaps ? tuning::kShuffledTapCycles : tuning::kGeneralTapCycles;
  const AxisChoice along_row{
      VectorisedAxis::row,
      targets / width.targets() *
          (tuning::kPoolRowCycles + ceil_div(width.targets(), group) * (1 + lines * taps) * tap_cycles)};
  return can_follow_window && taps > kMostUnrolledTaps && along_window.cycles < along_row.cycles
             ? along_window
             : along_row;
}

}  // namespace

Stage::Stage(const StageSpec& spec, int threads)
    : spec(spec),
      config(config_of(spec)),
      axis(choose_axis(spec, config).axis),
      columns(Tiling::even(spec.windows[2].targets(), tuning::kMostPoolTargets)) {
  cut_rows(ParallelLoop(threads, threads, cost() / threads).workers());
  scratch_bytes = StageWorker::scratch_bytes(*this);
  const int64_t pieces = volume(grid());
  loop_ = ParallelLoop(threads, pieces, cost() / static_cast<double>(pieces));
}

double Stage::image_cycles(const StageSpec& spec) { return choose_axis(spec, config_of(spec)).cycles; }

// Narrows the pieces until the lines that two rows share stay in cache, and every worker has its share.
void Stage::cut_rows(int workers) {
  const Windows& windows = spec.windows;
  const int64_t least = axis == VectorisedAxis::row ? config.lanes : 1;
  const double column_bytes = static_cast<double>(windows[0].most_taps() * windows[1].most_taps()) *
                              windows[2].sources() / windows[2].targets() * spec.batch.channels *
                              size_of(spec.source);
  if (windows[1].most_taps() > windows[1].stride()) {
    const auto cached = static_cast<int64_t>(tuning::resident_bytes() / column_bytes);
    columns = Tiling::even(columns.extent, std::min(columns.size, std::max(cached, config.lanes)));
  }
  const auto shortfall = [&] {
    const int64_t pieces = volume(grid());
    return pieces % workers == 0 ? 1 : ceil_div(tuning::kPoolPiecesPerThread * workers, pieces);
  };
  if (shortfall() > 1) {
    columns =
        Tiling::even(columns.extent, std::max(columns.size / shortfall(), std::min(least, columns.size)));
  }
  channel_blocks_ = std::clamp<int64_t>(spec.batch.channels / (2 * config.lanes), 1, shortfall());
}

Dims Stage::grid() const {
  return {columns.count() * channel_blocks_, ceil_div(spec.batch.images, image_group()),
          spec.windows[0].targets(), spec.windows[1].targets()};
}

// Blocks are whole pairs of vectors, and the last takes the remainder.
Range Stage::channel_block(int64_t number) const {
  const int64_t unit = 2 * config.lanes;
  const Range units = share_of(spec.batch.channels / unit, channel_blocks_, number);
  return {units.begin * unit, number + 1 == channel_blocks_ ? spec.batch.channels : units.end * unit};
}

double Stage::cost() const {
  const bool powers = spec.reducer == PoolReducer::lp || spec.reducer == PoolReducer::lp_grad;
  const double taps = static_cast<double>(taps_of(spec.windows)) * (powers ? tuning::kPowerTaps : 1);
  const double bytes = (1 + taps) * targets_of(spec.windows) * spec.batch.channels * size_of(spec.source);
  return std::max(bytes, tuning::kCostPerCycle * choose_axis(spec, config).cycles) * spec.batch.images;
}

void Stage::run(const PoolOperands& operands, Range images, void* workspace, const Windows& drawn,
                bool again) const {
  const Dims extents = grid();
  loop_.run([&](int64_t begin, int64_t end, int number) {
    void* scratch = ParallelLoop::workspace_of<void>(number, workspace, scratch_bytes);
    StageWorker& worker = again ? StageWorker::in(scratch) : StageWorker::make(*this, scratch, drawn);
    for_each_box(extents, {1, extents[1], extents[2], extents[3]}, {begin, end}, [&](const auto& box) {
      const Range some =
          Range{box[1].begin * image_group(), box[1].end * image_group()}.moved(images.begin).within(images);
      worker.reduce(operands, {some, box[2], box[3], columns[box[0].begin / channel_blocks_]},
                    channel_block(box[0].begin % channel_blocks_), images.end);
    });
  });
}

const char* Stage::method() const {
  return std::array{"vectors across channels", "vectors along rows",
                    "vectors along windows"}[static_cast<size_t>(axis)];
}

}  // namespace kernels::cpu
