// Which layers each algorithm can take, and which it takes unasked.
#include <cmath>
#include <numeric>

#include "conv/dense/algorithms.hpp"
#include "conv/dense/dense.hpp"
#include "conv/dense/rowwise.hpp"
#include "conv/dense/tapwise.hpp"
#include "conv/dense/unfolded_image.hpp"
#include "conv/dense/winograd_tiles.hpp"
#include "conv/depthwise/depthwise.hpp"
#include "program/image_program.hpp"

namespace kernels::cpu {
namespace {

using namespace dense;

// For a kernel that adds this many terms and partial sums to one result, with no wider type to add them up
// in.
void require_short_sums(const Layer& layer, double terms, Objection& objection) {
  objection.require(terms <= (layer.dtype == DType::float64 ? 3000 : 640),
                    "its sums would be too long to keep their accuracy");
}

bool repays_pairing(const Layer& layer) {
  const int64_t uses = layer.taps() * ceil_div(layer.target_channels(), gemm_config(layer.dtype).lanes);
  return layer.source_channels() > 1 && (layer.source_channels() % 2 == 0 || layer.layout == Layout::NCHW ||
                                         uses >= tuning::kLeastOddPairUses);
}

// Plans hold tables with an entry for each tap, and for each term of one result.
Layer checked_layer(const Problem& problem, Objection& objection) {
  Layer layer(problem);
  layer.paired = layer.dtype == DType::bfloat16 && has_paired_gemm() &&
                 (layer.direction == Direction::filter_grad || repays_pairing(layer));
  if (layer.has_prologue())
    objection.prefer(!std::exchange(layer.paired, false), "a prologue would rule out bfloat16 dot products");
  objection.require(layer.taps() <= int64_t{1} << 20, "the window has more than 2^20 taps");
  objection.require(layer.taps() * layer.source_channels() <= int64_t{1} << 24,
                    "taps times channels exceed 2^24");
  objection.require(layer.filter_elements() <= int64_t{1} << 40, "the filter has more than 2^40 elements");
  return layer;
}

// The share of the lanes that `count` things in vectors keep busy.
double lane_use(const Layer& layer, int64_t count) {
  return static_cast<double>(count) / round_up(count, gemm_config(layer.dtype).lanes);
}

// The time that Winograd's algorithm takes over that of a direct gemm, roughly.
double winograd_cost(const Layer& layer, int side) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const TileLattice lattice(layer, side);
  const double rows = lattice.rows(lattice.positions()).target;
  const double source_vectors = ceil_div(layer.source_channels(), gemm.lanes);
  const double target_vectors = ceil_div(layer.target_channels(), gemm.lanes);
  const double steps = layer.axes[0].kernel * layer.source_channels();
  const double filter = lattice.planes() * steps * target_vectors;
  double filter_cycles = filter_transform_cycles(layer, filter * gemm.bytes(gemm.lanes));
  if (layer.direction != Direction::filter_grad && can_transform_in_tasks(layer, lattice))
    filter_cycles = std::min(filter_cycles, tuning::kCachedFilterTransformCycles);
  const double cycles =
      rows * ((steps + tuning::kStepsOfAPlaneProduct) * target_vectors * tuning::kMultiplyAddCycles +
              (source_vectors + target_vectors) * tuning::kTransformCycles);
  return (cycles + filter * filter_cycles) /
         ((volume(lattice.tap_map.positions) + tuning::kDirectStartingRows) * layer.taps() *
          layer.source_channels() * target_vectors * tuning::kMultiplyAddCycles);
}

// Whether the direct kernel will probably skip a ReLU's zeros. A plan sees no data, but a layer that ends in
// a ReLU usually follows one too.
bool expects_zeros(const Layer& layer) {
  const auto is_rectified = [](const KernelsProgram* program) {
    return program != nullptr && program->result >= 0 &&
           program->instructions[program->result].kind == KERNELS_INSTRUCTION_FUNCTION &&
           std::string_view(program->instructions[program->result].function).starts_with("relu");
  };
  return layer.direction == Direction::forward && layer.source_channels() >= tuning::kLeastSparseRun &&
         is_rectified(layer.has_prologue() ? layer.prologues[0] : layer.epilogue) &&
         layer.target_channels() >= tuning::kLeastSparseVectors * gemm_config(layer.dtype).lanes &&
         WeightPanels(layer.weights(), Columns::channels).sparse_panels() > 0;
}

// Why Winograd's algorithm declines a layer that it would take. The adapters read the number for their
// advice.
const char* not_allowed(double cost) {
  static const auto* const kReasons = new auto([] {
    std::array<std::string, 10> reasons;
    for (size_t tenths = 0; tenths < reasons.size(); ++tenths)
      reasons[tenths] = "allow_winograd is not set; it would save about " + std::to_string(10 * tenths) + "%";
    return reasons;
  }());
  return (*kReasons)[std::clamp<int64_t>(std::lround(10 * (1 - cost)), 0, 9)].c_str();
}

// The functions from here to tapwise_cycles give the cycles of one group's products, in the forward pass or
// the input gradient.

double channel_steps(const Layer& layer) { return ceil_div(layer.source_channels(), layer.paired ? 2 : 1); }

double cycles_of_one_vector(const Layer& layer, const TapMap& tap_map) {
  return static_cast<double>(volume(tap_map.positions)) * layer.taps() * channel_steps(layer) *
         tuning::kMultiplyAddCycles;
}

double direct_cycles(const Layer& layer, const TapMap& tap_map) {
  return cycles_of_one_vector(layer, tap_map) *
         ceil_div(layer.target_channels(), gemm_config(layer.dtype).lanes);
}

double lanewise_cycles(const Layer& layer, const TapMap& tap_map) {
  const double lanes = gemm_config(layer.dtype).lanes * lane_use(layer, layer.groups);
  return cycles_of_one_vector(layer, tap_map) * layer.target_channels() / lanes * tuning::kLeastLanewiseGain;
}

bool can_fold(const TapMap& tap_map) {
  const TapOffsets& width = tap_map.source[kWidth];
  return width.step == 1 &&
         width.range() <= std::min<int64_t>(tuning::kMostFoldedRange, tap_map.positions[kWidth]);
}

double folded_cycles(const Layer& layer, const TapMap& tap_map) {
  const int64_t taps = layer.axes[2].kernel, columns = layer.target_channels() * taps;
  const double halo = 1 + static_cast<double>(tap_map.source[kWidth].range()) / tap_map.positions[kWidth];
  const double phases = tap_map.target[kDepth].offsets.size() * tap_map.target[kHeight].offsets.size();
  return cycles_of_one_vector(layer, tap_map) / taps * halo *
             ceil_div(columns, gemm_config(layer.dtype).lanes) +
         volume(tap_map.positions) * phases * tuning::kUnfoldCycles * columns;
}

double tapwise_cycles(const Layer& layer, Columns columns) {
  const TapwiseWork work = tapwise_work(layer, columns);
  const int64_t width = layer.target_channels() * (columns == Columns::runs ? layer.axes[2].kernel : 1);
  return (work.rows + tuning::kStartingRows * work.products) *
         (channel_steps(layer) + tuning::kStepsOfAnAccumulation) *
         ceil_div(width, gemm_config(layer.dtype).lanes) * tuning::kMultiplyAddCycles;
}

// The least of the kernels that give every position all its taps.
double untrimmed_cycles(const Layer& layer, const TapMap& tap_map) {
  const double cycles = std::min(direct_cycles(layer, tap_map), lanewise_cycles(layer, tap_map));
  const bool folds = 2 * layer.target_channels() <= gemm_config(layer.dtype).lanes && can_fold(tap_map);
  double phases = 1;
  for (const TapOffsets& axis : tap_map.target) phases *= static_cast<double>(axis.offsets.size());
  return (folds ? std::min(cycles, folded_cycles(layer, tap_map)) : cycles) +
         (phases > tuning::kMostUsualPhases ? phases * volume(tap_map.positions) * tuning::kPhaseRowCycles
                                            : 0);
}

Columns tapwise_columns(const Layer& layer) {
  const bool in_runs = layer.direction == Direction::input_grad && layer.axes[2].dilation == 1 &&
                       layer.target_channels() % gemm_config(layer.dtype).lanes != 0 &&
                       tapwise_cycles(layer, Columns::runs) < tapwise_cycles(layer, Columns::channels);
  return in_runs ? Columns::runs : Columns::channels;
}

// The least of all kernels that pack the filter, with that packing.
double packed_cycles(const Layer& layer) {
  const int64_t lanes = gemm_config(layer.dtype).lanes;
  double cycles = untrimmed_cycles(layer, TapMap(layer));
  if (layer.direction != Direction::filter_grad)
    cycles = std::min(cycles, tapwise_cycles(layer, tapwise_columns(layer)));
  return cycles + (layer.constant_filter != nullptr
                       ? 0
                       : tuning::kPackedVectorCycles * layer.group_out() * layer.out_stride() / lanes);
}

double unfolded_cycles(const Layer& layer) {
  const double rows = volume(layer.out_image.extents);
  const double vectors = layer.group_out() * ceil_div(layer.out_stride(), gemm_config(layer.dtype).lanes);
  const double lane_sums = layer.direction == Direction::forward ? rows * layer.group_out() : 0;
  const double row_cycles = layer.direction == Direction::forward ? tuning::kDotProductCycles
                            : layer.is_transposed()               ? tuning::kScaledRowCycles
                                                                  : tuning::kUnfoldedGradientCycles;
  return rows * (vectors * row_cycles + layer.out_stride() * tuning::kUnfoldedElementCycles +
                 layer.group_out() * tuning::kStagedElementCycles) +
         lane_sums * tuning::kLaneReductionCycles +
         UnfoldedImage::blocks_of(layer) * tuning::kUnfoldedBlockCycles +
         tuning::kUnfoldedCallCycles / layer.groups;
}

KernelPtr make_with(const Layer& layer, Columns columns) {
  if (layer.direction != Direction::filter_grad) return make_direct(layer, columns);
  const bool suits_skipping =
      !layer.paired && std::gcd(layer.group_in(), layer.group_out()) % tuning::kUnswappedChannels == 0;
  // With one tap the two images play the same part, and the vectorised operand costs more to pack.
  const bool transposed =
      layer.taps() == 1 && layer.group_in() < layer.group_out() && !suits_skipping &&
      lane_use(layer, layer.group_in()) >= tuning::kLeastSwappedLaneUse * lane_use(layer, layer.group_out());
  return make_direct_filter_grad(layer, columns, transposed);
}

}  // namespace

Offer make_rowwise_conv(const Problem& problem) {
  Objection objection(problem);
  Layer layer = checked_layer(problem, objection);
  const int64_t lanes = gemm_config(layer.dtype).lanes;
  const bool is_dilated =
      std::ranges::any_of(layer.axes, [](const plugin::Axis& axis) { return axis.dilation > 1; });
  // A filter gradient could have either image's channels in its vectors.
  const bool has_thin_source = layer.direction == Direction::filter_grad && layer.layout == Layout::NCHW &&
                               4 * layer.source_channels() <= lanes && layer.target_channels() < lanes;
  const bool is_thin = (2 * layer.target_channels() <= lanes || has_thin_source) &&
                       (layer.groups < lanes || layer.layout == Layout::NCHW);
  objection.prefer(is_thin && (layer.groups < lanes || is_dilated || layer.source_channels() > 1),
                   "the channels fill vectors");
  if (objection) return objection;
  if (layer.direction != Direction::filter_grad)
    require_short_sums(
        layer, layer.source_channels() / 4.0 + tapwise_work(layer, Columns::channels).longest_sum, objection);
  const RowwiseBlocking blocking = choose_rowwise_blocking(layer);
  objection.require(blocking.scratch_bytes <= tuning::most_unfolded_elements() * sizeof(float),
                    "its tiles would be too large");
  const double pixels =
      volume(layer.source().extents) * std::max(1.0, 1.0 * layer.source_channels() / lanes) +
      volume(layer.target().extents);
  const std::optional<double> depthwise = depthwise_cycles(problem);
  const double others = depthwise
                            ? *depthwise / layer.groups
                            : packed_cycles(layer) + pixels * tuning::kThinPixelCycles /
                                                         std::clamp<int64_t>(layer.groups / 4, 1, lanes / 4);
  objection.prefer(blocking.cycles < others, "vectors across channels are faster");
  if (objection) return objection;
  layer.paired = false;
  return make_rowwise(layer, blocking);
}

Offer make_winograd_conv(const Problem& problem) {
  Objection objection(problem);
  Layer layer = checked_layer(problem, objection);
  const auto& [depth, height, width] = layer.axes;
  objection.require(height.kernel * width.kernel > 1, "the window has one tap in height and width");
  objection.require(layer.taps() <= kMostWindowTaps, "the window is too large");
  objection.require(depth.stride == 1 && depth.dilation == 1, "needs stride and dilation 1 in depth");
  for (const plugin::Axis& axis : {height, width}) {
    objection.require(axis.stride == 1 || (axis.stride < axis.kernel && axis.dilation == 1),
                      "needs stride 1, or undilated windows that overlap");
    objection.require(axis.stride == 1 || (axis.out > 1 && axis.in >= axis.stride), "the image is too small");
    objection.require(axis.dilation <= tuning::kMostWinogradDilation,
                      "the dilation is too large for tiles to stay in cache");
  }
  // Transformed values no longer fit in bfloat16.
  objection.prefer(!std::exchange(layer.paired, false), "bfloat16 dot products are faster");
  objection.prefer(std::min(layer.group_in(), layer.group_out()) >= tuning::kLeastWinogradChannels,
                   "too few channels to repay the transforms");
  if (objection) return objection;
  const int side = std::ranges::min(kTileSides, {}, [&](int each) { return winograd_cost(layer, each); });
  const double cost = winograd_cost(layer, side) / (expects_zeros(layer) ? tuning::kUsualSparseCost : 1);
  objection.prefer(cost < tuning::kMostWinogradCost, "the transforms would cost about as much as they save");
  if (!objection && !problem.allow_winograd()) objection.prefer(false, not_allowed(cost));
  if (objection) return objection;
  return layer.direction == Direction::filter_grad ? make_winograd_filter_grad(layer, side)
                                                   : make_winograd(layer, side);
}

Offer make_unfolded_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  objection.prefer(layer.constant_filter == nullptr, "a constant filter is packed only once");
  const double elements =
      1.0 * volume(layer.out_image.extents) * (layer.in_channels * layer.taps() + layer.out_channels) +
      1.0 * volume(layer.in_image.extents) * layer.in_channels;
  objection.require(elements <= std::max<double>(layer.filter_elements(), tuning::most_unfolded_elements()),
                    "the unfolded image would be too large");
  if (objection) return objection;
  const int64_t lanes = gemm_config(layer.dtype).lanes;
  if (layer.direction == Direction::forward)
    require_short_sums(
        layer, tuning::kProductDepth + 1.0 * layer.out_stride() / (tuning::kProductDepth * lanes), objection);
  if (layer.is_transposed()) {
    require_short_sums(
        layer,
        1.0 * layer.group_out() / tuning::kThinStreams + tapwise_work(layer, Columns::channels).longest_sum,
        objection);
  }
  objection.prefer(unfolded_cycles(layer) < packed_cycles(layer),
                   "packing the filter costs less than unfolding the image");
  if (objection) return objection;
  return make_unfolded(layer);
}

Offer make_pointwise_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  objection.require(layer.layout == Layout::NCHW, "needs channels first");
  for (const plugin::Axis& axis : layer.axes) {
    objection.require(axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0,
                      "needs one tap, stride 1 and no padding");
  }
  const int64_t vectors = layer.in_plane() / gemm_config(layer.dtype).lanes;
  objection.require(vectors > 0, "needs planes of a vector or more");
  objection.require(has_flat_operands(problem, layer.prologues[0], problem.input(0)) &&
                        has_flat_operands(problem, layer.epilogue, problem.output(0)),
                    "needs operands that are broadcast along all of the plane or none of it");
  objection.prefer(vectors >= tuning::kLeastPointwiseVectors, "the plane is too small");
  objection.prefer(layer.source_channels() <= tuning::kMostPointwiseChannels,
                   "beside products this long, transposing costs little");
  if (objection) return objection;
  return make_pointwise(layer);
}

Offer make_tapwise_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  if (objection) return objection;
  const Columns columns = tapwise_columns(layer);
  const double terms =
      std::min<int64_t>(layer.source_channels(), kLongestGemmSum) +
      tapwise_work(layer, columns).longest_sum * ceil_div(layer.source_channels(), kLongestGemmSum);
  require_short_sums(layer, terms, objection);

  objection.prefer(
      tapwise_cycles(layer, columns) < tuning::kMostTapwiseCost * untrimmed_cycles(layer, TapMap(layer)),
      "too few taps meet padding");
  if (objection) return objection;
  return make_tapwise(layer, columns);
}

Offer make_grouped_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  objection.prefer(
      lane_use(layer, layer.groups) > tuning::kLeastLanewiseGain * lane_use(layer, layer.target_channels()),
      "a group's channels fill vectors as well as the groups do");
  if (objection) return objection;
  return make_with(layer, Columns::lanewise);
}

Offer make_thin_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  const int64_t lanes = gemm_config(layer.dtype).lanes;
  const int64_t channels = layer.target_channels();
  objection.prefer(2 * channels <= lanes, "the result has enough channels to fill vectors");
  if (objection) return objection;
  if (layer.direction == Direction::filter_grad) {
    // Both sides count multiply-adds for each tap and position.
    const int64_t sums = ceil_div(layer.group_in(), lanes) * std::max(channels, tuning::kLeastBusyRows);
    objection.prefer(std::max(sums, tuning::kLeastBusySums) < tuning::kMostThinCost * layer.group_in(),
                     "the input has too few channels to fill vectors");
    if (objection) return objection;
    return make_direct_filter_grad(layer, Columns::channels, true);
  }
  const TapMap tap_map(layer);
  objection.require(tap_map.source[kWidth].step == 1, "needs stride 1 along the width");
  objection.require(can_fold(tap_map), "the window is too wide");
  objection.prefer(folded_cycles(layer, tap_map) < direct_cycles(layer, tap_map),
                   "adding up the taps along the width would cost more than it saves");
  if (objection) return objection;
  return make_direct(layer, Columns::folded);
}

Offer make_direct_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer = checked_layer(problem, objection);
  if (objection) return objection;
  return make_with(layer, Columns::channels);
}

}  // namespace kernels::cpu
