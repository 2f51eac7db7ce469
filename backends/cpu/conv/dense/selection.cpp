// Which layers each algorithm can take, and which it takes unasked.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/dense.hpp"
#include "conv/dense/winograd_tiles.hpp"

namespace kernels::cpu {
namespace {

using namespace dense;

// Plans hold tables with an entry for each tap, and for each term of one result.
Layer checked_layer(const Problem& problem) {
  Layer layer(problem);
  layer.paired = layer.dtype == DType::bfloat16 && has_paired_gemm() &&
                 (layer.direction == Direction::filter_grad || layer.source_channels() > 1);
  require(layer.taps() <= int64_t{1} << 23, "the window has more than 2^23 taps");
  require(layer.taps() * layer.source_channels() <= int64_t{1} << 27, "taps times channels exceed 2^27");
  require(layer.out_channels * layer.out_stride() <= int64_t{1} << 40,
          "the filter has more than 2^40 elements");
  return layer;
}

// The share of the lanes that `count` things in vectors keep busy.
double lane_use(const Layer& layer, int64_t count) {
  return static_cast<double>(count) / round_up(count, gemm_config(layer.dtype).lanes);
}

// The time that Winograd's algorithm takes over that of a direct gemm, roughly.
double winograd_cost(const Layer& layer) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const TileLattice lattice(layer);
  const double rows = lattice.rows(lattice.positions()).target;
  const double source_vectors = ceil_div(layer.source_channels(), gemm.lanes);
  const double target_vectors = ceil_div(layer.target_channels(), gemm.lanes);
  const double steps = layer.axes[0].kernel * layer.source_channels();
  // The transformed filter is larger than the filter, and may be too large for the last-level cache.
  const double filter = lattice.planes() * steps * target_vectors;
  const double filter_cycles =
      (layer.constant_filter != nullptr ? 4 : 12) *
      (filter * gemm.bytes(gemm.lanes) > machine().caches.last_level / 4.0 ? 2.5 : 1);
  const double cycles = rows * ((steps + 4) * target_vectors * tuning::kMultiplyAddCycles +
                                (source_vectors + target_vectors) * tuning::kTransformCycles);
  return (cycles + filter * filter_cycles) /
         ((volume(lattice.tap_map.positions) + 8.0) * layer.taps() * layer.source_channels() *
          target_vectors * tuning::kMultiplyAddCycles);
}

KernelPtr make_with(const Problem& problem, const Layer& layer, Columns columns) {
  if (layer.direction != Direction::filter_grad) return make_direct(problem, layer, columns);
  // With one tap the two images play the same part, and the one in vectors is dearer to image.
  const bool transposed = layer.taps() == 1 && layer.group_in() < layer.group_out() &&
                          lane_use(layer, layer.group_in()) >= 0.95 * lane_use(layer, layer.group_out());
  return make_direct_filter_grad(problem, layer, columns, transposed);
}

}  // namespace

KernelPtr make_winograd_conv(const Problem& problem) {
  Layer layer = checked_layer(problem);
  const auto& [depth, height, width] = layer.axes;
  prefer(problem, problem.allow_winograd(), "allow_winograd is not set");
  require(height.kernel * width.kernel > 1, "the window has one tap in height and width");
  require(layer.taps() <= kMostWindowTaps, "the window is too large");
  require(depth.stride == 1 && depth.dilation == 1, "needs stride and dilation 1 in depth");
  for (const plugin::Axis& axis : {height, width}) {
    require(axis.stride == 1 || (axis.stride < axis.kernel && axis.dilation == 1),
            "needs stride 1, or undilated windows that overlap");
    require(axis.stride == 1 || (axis.out > 1 && axis.in >= axis.stride), "the image is too small");
    require(axis.dilation <= 16, "the dilation is too large for tiles to stay in cache");
  }
  // Transformed values no longer fit in bfloat16.
  prefer(problem, !std::exchange(layer.paired, false), "bfloat16 dot products are faster");
  prefer(problem, std::min(layer.group_in(), layer.group_out()) >= tuning::kLeastWinogradChannels,
         "too few channels to repay the transforms");
  prefer(problem, winograd_cost(layer) < tuning::kMostWinogradCost,
         "the transforms would cost about as much as they save");
  return layer.direction == Direction::filter_grad ? make_winograd_filter_grad(layer)
                                                   : make_winograd(problem, layer);
}

KernelPtr make_pointwise_conv(const Problem& problem) {
  const Layer layer = checked_layer(problem);
  require(layer.layout == Layout::NCHW, "needs channels first");
  for (const plugin::Axis& axis : layer.axes) {
    require(axis.kernel == 1 && axis.stride == 1 && axis.pad_before == 0 && axis.pad_after == 0,
            "needs one tap, stride 1 and no padding");
  }
  const int64_t vectors = layer.in_plane() / gemm_config(layer.dtype).lanes;
  require(vectors > 0, "needs planes of a vector or more");
  prefer(problem, vectors >= tuning::kLeastPointwiseVectors, "the plane is too small");
  prefer(problem, layer.source_channels() <= tuning::kMostPointwiseChannels,
         "beside products this long, transposing costs little");
  return make_pointwise(problem, layer);
}

KernelPtr make_grouped_conv(const Problem& problem) {
  const Layer layer = checked_layer(problem);
  prefer(
      problem,
      lane_use(layer, layer.groups) > tuning::kLeastLanewiseGain * lane_use(layer, layer.target_channels()),
      "a group's channels fill vectors as well as the groups do");
  return make_with(problem, layer, Columns::lanewise);
}

KernelPtr make_thin_conv(const Problem& problem) {
  const Layer layer = checked_layer(problem);
  const int64_t lanes = gemm_config(layer.dtype).lanes;
  const int64_t channels = layer.target_channels();
  prefer(problem, 2 * channels <= lanes, "the result has enough channels to fill vectors");
  if (layer.direction == Direction::filter_grad) {
    // Multiply-adds per tap and position. A tile of under three rows waits on its own sums.
    prefer(problem,
           ceil_div(layer.group_in(), lanes) * std::max<int64_t>(channels, 3) < 0.9 * layer.group_in(),
           "the input has too few channels to fill vectors");
    return make_direct_filter_grad(problem, layer, Columns::channels, true);
  }
  const TapMap tap_map(layer);
  const Reach& width = tap_map.source[kWidth];
  require(width.step == 1, "needs stride 1 along the width");
  require(width.range() <= std::min<int64_t>(128, tap_map.positions[kWidth]), "the window is too wide");
  // The cycles of one position and one phase of depth and height.
  const int64_t taps = layer.axes[2].kernel;
  const double steps = static_cast<double>(layer.source_channels()) * layer.axes[0].kernel *
                       layer.axes[1].kernel /
                       (tap_map.target[kDepth].offsets.size() * tap_map.target[kHeight].offsets.size());
  const double halo = 1 + static_cast<double>(width.range()) / tap_map.positions[kWidth];
  const double folded =
      halo * ceil_div(channels * taps, lanes) * steps * tuning::kMultiplyAddCycles + 1.5 * channels * taps;
  prefer(problem, folded < taps * steps * tuning::kMultiplyAddCycles,
         "adding up the taps along the width would cost more than it saves");
  return make_direct(problem, layer, Columns::folded);
}

KernelPtr make_direct_conv(const Problem& problem) {
  return make_with(problem, checked_layer(problem), Columns::channels);
}

}  // namespace kernels::cpu
