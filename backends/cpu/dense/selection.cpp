// Which layers each algorithm takes.
#include "dense/algorithms.hpp"
#include "dense/dense.hpp"
#include "dense/winograd_tiles.hpp"
#include "onednn/convolution.hpp"

namespace kernels::cpu {
namespace {

using namespace dense;

// The share of the lanes that `count` things in vectors keep busy.
double lane_use(const Layer& layer, int64_t count) {
  return static_cast<double>(count) / round_up(count, arithmetic_for(layer.dtype).lanes);
}

KernelPtr make_with(const Problem& problem, const Layer& layer, Columns columns) {
  return layer.pass == Pass::filter_grad ? make_direct_filter_grad(layer, columns, false)
                                         : make_direct(problem, layer, columns);
}

}  // namespace

KernelPtr make_winograd_conv(const Problem& problem) {
  const Layer layer(problem);
  const auto& [depth, height, width] = layer.axes;
  require(height.kernel == 3 && width.kernel == 3, "needs a 3x3 window");
  require(depth.stride == 1 && height.stride == 1 && width.stride == 1, "needs stride 1");
  require(depth.kernel <= 7 && depth.dilation == 1, "needs at most 7 undilated taps in depth");
  require(std::max(height.dilation, width.dilation) <= 16,
          "the dilation is too large for tiles to stay in cache");
  require(!has_native_arithmetic(layer.dtype), "oneDNN has instructions for this dtype");
  require(std::min(layer.group_in(), layer.group_out()) >= 16, "too few channels to repay the transforms");
  const TileLattice lattice(layer);
  const int64_t tiles = volume(lattice.tiles(lattice.positions()));
  require(3 * tiles <= volume(lattice.stencil.positions), "too many tiles hang over the image");
  require(tiles >= (layer.constant_filter != nullptr ? 32 : 48), "too few tiles to repay the larger filter");
  return layer.pass == Pass::filter_grad ? make_winograd_filter_grad(layer) : make_winograd(problem, layer);
}

KernelPtr make_grouped_conv(const Problem& problem) {
  const Layer layer(problem);
  require(lane_use(layer, layer.groups) > 1.2 * lane_use(layer, layer.target().group_channels),
          "a group's channels fill vectors as well as the groups do");
  return make_with(problem, layer, Columns::lanewise);
}

KernelPtr make_thin_conv(const Problem& problem) {
  const Layer layer(problem);
  const int64_t lanes = arithmetic_for(layer.dtype).lanes;
  const int64_t channels = layer.target().group_channels;
  require(2 * channels <= lanes, "the result has enough channels to fill vectors");
  if (layer.pass == Pass::filter_grad) {
    // A tile needs four rows to hide the latency of its multiply-adds.
    require(
        lane_use(layer, layer.group_in()) * std::min(1.0, channels / 4.0) > 1.2 * lane_use(layer, channels),
        "the input has too few channels to fill vectors");
    return make_direct_filter_grad(layer, Columns::channels, true);
  }
  const Stencil stencil(layer);
  const Reach& width = stencil.source[kWidth];
  require(width.step == 1, "needs stride 1 along the width");
  require(width.range() <= stencil.positions[kWidth], "the window is wider than the image");
  // The cycles of one position and one phase of depth and height.
  const int64_t taps = layer.axes[2].kernel;
  const double steps = static_cast<double>(layer.source().group_channels) * layer.axes[0].kernel *
                       layer.axes[1].kernel /
                       (stencil.target[kDepth].offsets.size() * stencil.target[kHeight].offsets.size());
  const double halo = 1 + static_cast<double>(width.range()) / stencil.positions[kWidth];
  const double folded =
      halo * ceil_div(channels * taps, lanes) * steps * kMultiplyAddCycles + 1.5 * channels * taps;
  require(folded < taps * steps * kMultiplyAddCycles,
          "adding up the taps along the width would cost more than it saves");
  return make_direct(problem, layer, Columns::folded);
}

KernelPtr make_preferred_direct_conv(const Problem& problem) {
  const Layer layer(problem);
  require(!has_native_arithmetic(layer.dtype), "oneDNN has instructions for this dtype");
  require(layer.dtype != DType::float32 || layer.layout != Layout::NHWC || layer.pass == Pass::filter_grad ||
              layer.group_in() % 16 != 0 || layer.group_out() % 16 != 0,
          "oneDNN is near the peak on whole vectors of channels last");
  return make_with(problem, layer, Columns::channels);
}

KernelPtr make_direct_conv(const Problem& problem) {
  return make_with(problem, Layer(problem), Columns::channels);
}

}  // namespace kernels::cpu
