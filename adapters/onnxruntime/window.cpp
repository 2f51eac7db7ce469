#include "adapters/onnxruntime/window.hpp"

namespace kernels::onnx {
namespace {

// Keeps the arithmetic on attributes from overflowing.
constexpr int64_t kMostAttribute = int64_t{1} << 24;

Ints checked(Ints values, size_t count, int64_t least) {
  require(values.size() == count, "an attribute has the wrong length");
  require(
      std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kMostAttribute; }),
      "an attribute is out of range");
  return is_declined() ? Ints::repeated(1, count) : values;
}

AutoPad auto_pad_of(const Node& node) {
  const std::string name = node.text("auto_pad", "NOTSET");
  if (name.empty() || name == "NOTSET") return AutoPad::none;
  require(node.integers("pads").empty(), "both auto_pad and pads");
  if (name == "VALID") return AutoPad::none;
  require(name == "SAME_UPPER" || name == "SAME_LOWER", "an unknown auto_pad");
  return name == "SAME_UPPER" ? AutoPad::same_upper : AutoPad::same_lower;
}

}  // namespace

Ints Window::per_axis(const Node& node, const char* name, size_t axes, int64_t fallback) {
  Ints values = checked(node.integers(name, Ints::repeated(fallback, axes)), axes, fallback);
  if (axes == 1) values.insert(0, fallback);
  return values;
}

Window::Window(const Node& node, size_t axes, const Ints& kernel_shape)
    : kernel(checked(kernel_shape, axes, 1)),
      strides(per_axis(node, "strides", axes, 1)),
      dilations(per_axis(node, "dilations", axes, 1)),
      auto_pad(auto_pad_of(node)) {
  if (axes == 1) {
    kernel.insert(0, 1);
    paddings = {0, 0};
  }
  const Ints pads = checked(node.integers("pads", Ints::repeated(0, 2 * axes)), 2 * axes, 0);
  for (size_t axis = 0; axis < axes; ++axis) {
    paddings.push_back(pads[axis]);
    paddings.push_back(pads[axes + axis]);
  }
}

bool Window::is_dilated() const { return dilations != Ints::repeated(1, axes()); }

bool Window::leaves_gaps(int64_t elements) const {
  for (size_t axis = 0; auto_pad != AutoPad::none && axis < axes(); ++axis) {
    if (strides[axis] - span(axis) >= elements) return true;
  }
  return false;
}

void Window::split_padding(size_t axis, int64_t total) {
  total = std::max<int64_t>(total, 0);
  paddings[2 * axis] = auto_pad == AutoPad::same_upper ? total / 2 : total - total / 2;
  paddings[2 * axis + 1] = total - paddings[2 * axis];
}

Window Window::over(const View& image) const {
  Window padded = *this;
  for (size_t axis = 0; auto_pad != AutoPad::none && axis < axes(); ++axis) {
    padded.split_padding(axis, span(axis) - 1 - (image.shape[axis + 2] - 1) % strides[axis]);
  }
  return padded;
}

}  // namespace kernels::onnx
