#include "adapters/onnxruntime/window.hpp"

#include <algorithm>

namespace kernels::onnx {
namespace {

// Keeps the arithmetic on attributes from overflowing.
constexpr int64_t kMostAttribute = int64_t{1} << 24;

size_t spatial_axes(const Tensor& x) {
  require(x.rank() == 4 || x.rank() == 5, "an image without one to three spatial axes");
  return x.rank() - (x.is_lifted ? 3 : 2);
}

Extents checked(Extents values, size_t count, int64_t least) {
  require(values.size() == count, "an attribute has the wrong length");
  require(
      std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kMostAttribute; }),
      "an attribute is out of range");
  return values;
}

AutoPad auto_pad_of(const HostNode& node) {
  const std::string name = node.text("auto_pad", "NOTSET");
  if (name.empty() || name == "NOTSET") return AutoPad::none;
  require(node.integers("pads").empty(), "both auto_pad and pads");
  if (name == "VALID") return AutoPad::none;
  require(name == "SAME_UPPER" || name == "SAME_LOWER", "an unknown auto_pad");
  return name == "SAME_UPPER" ? AutoPad::same_upper : AutoPad::same_lower;
}

}  // namespace

Extents Window::per_axis(const HostNode& node, const char* name, const Tensor& x, int64_t fallback) {
  return checked(node.integers(name, Extents(spatial_axes(x), fallback)), spatial_axes(x), fallback);
}

Window::Window(const HostNode& node, const Tensor& x, const Extents& kernel_shape)
    : auto_pad(auto_pad_of(node)) {
  const size_t count = spatial_axes(x);
  const Extents kernel = checked(kernel_shape, count, 1), strides = per_axis(node, "strides", x, 1),
                dilations = per_axis(node, "dilations", x, 1),
                pads = checked(node.integers("pads", Extents(2 * count)), 2 * count, 0);
  for (size_t i = 0; i < count; ++i)
    axes.push_back({kernel[i], strides[i], dilations[i], pads[i], pads[count + i]});
  axes = x.lifted(axes, {});
}

bool Window::is_dilated() const {
  return std::ranges::any_of(axes, [](const Axis& axis) { return axis.dilation > 1; });
}

bool Window::leaves_gaps(int64_t elements) const {
  return auto_pad != AutoPad::none &&
         std::ranges::any_of(axes, [&](const Axis& axis) { return axis.stride - axis.span() >= elements; });
}

void Window::split_padding(size_t axis, int64_t total) {
  total = std::max<int64_t>(total, 0);
  axes[axis].before = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
  axes[axis].after = total - axes[axis].before;
}

bool Window::pads_by_size() const {
  return auto_pad != AutoPad::none &&
         std::ranges::any_of(axes, [](const Axis& axis) { return axis.stride > 1; });
}

Window Window::over(const Extents& extents) const {
  Window padded = *this;
  for (size_t i = 0; auto_pad != AutoPad::none && i < axes.size(); ++i)
    padded.split_padding(i, axes[i].span() - 1 - (extents[i] - 1) % axes[i].stride);
  return padded;
}

Extents Window::column(int64_t Axis::* field) const {
  Extents values;
  for (const Axis& axis : axes) values.push_back(axis.*field);
  return values;
}

Attrs Window::attrs() const {
  Extents paddings;
  for (const Axis& axis : axes) paddings.insert(paddings.end(), {axis.before, axis.after});
  return {{"strides", column(&Axis::stride)}, {"dilations", column(&Axis::dilation)}, {"paddings", paddings}};
}

}  // namespace kernels::onnx
