// MaxPool, AveragePool and LpPool, and their global forms.
#include <algorithm>

#include "adapters/onnxruntime/window.hpp"

namespace kernels::onnx {
namespace {

struct Pooling {
  Pooling(const HostNode& node, const Tensor& x)
      : type(node.op.ends_with("MaxPool")  ? "max"
             : node.op.ends_with("LpPool") ? "lp"
                                           : "avg"),
        is_global(node.op.starts_with("Global")),
        ceil_mode(node.integer("ceil_mode", 0) != 0),
        exclusive(node.integer("count_include_pad", 0) == 0),
        clips_window(node.version >= 19),
        power(node.integer("p", 2)),
        window(node, x,
               is_global ? Window::per_axis(node, "kernel_shape", x, 1) : node.integers("kernel_shape")) {
    require(node.output(1) == kNoValue, "the output Indices");
    require(exclusive || (!ceil_mode && !window.is_dilated()),
            "count_include_pad with ceil_mode or a dilation, on which ONNX Runtime's releases differ");
    require(type != "lp" || x.rank() == 4, "Lp pooling in three dimensions");
    require(power > 0 && power % 2 == 0, "an odd p, for which ONNX takes absolute values");
    require(window.auto_pad == AutoPad::none || !window.is_dilated(),
            "SAME with a dilation, which ONNX Runtime pads otherwise");
    require(!window.leaves_gaps(1), "SAME with a stride beyond the window");
    for (const Window::Axis& axis : window.axes)
      require(std::max(axis.before, axis.after) < axis.kernel, "padding as large as kernel_shape");
  }

  // By how much a window can be longer than the padded image, in strides.
  int64_t most_overhang(const Tensor& x) const {
    int64_t most = -1;
    for (size_t i = 0; window.auto_pad == AutoPad::none && i < window.axes.size(); ++i) {
      const Window::Axis& axis = window.axes[i];
      const int64_t overhang =
          axis.span() - axis.before - axis.after - std::max<int64_t>(x.extents[2 + i], 1);
      if (overhang > 0) most = std::max(most, overhang / axis.stride);
    }
    return most;
  }

  // Where a window is longer than the padded image, ONNX Runtime rounds the number of steps toward zero. So
  // it pools all of that axis, for which this pads the image, or nothing.
  Attrs attrs(const Extents& extents, bool fits) const {
    Window fitted = window.over(extents);
    for (size_t i = 0; fits && i < extents.size(); ++i) {
      Window::Axis& axis = fitted.axes[i];
      const int64_t overhang = axis.span() - axis.before - axis.after - extents[i];
      require(overhang < 2 * axis.stride, "the window is larger than the padded image");
      // From opset 19 on, an average counts only the padding that the node has.
      if (overhang > 0) !exclusive&& clips_window ? axis.kernel -= overhang : axis.after += overhang;
    }
    Attrs list = fitted.attrs();
    list.insert(list.end(), {{"pooling_type", type},
                             {"global_pooling", is_global},
                             {"kernel_size", fitted.column(&Window::Axis::kernel)},
                             {"ceil_mode", ceil_mode},
                             {"exclusive", exclusive}});
    if (type == "lp") list.emplace_back("norm_type", static_cast<double>(power));
    return list;
  }

  std::string type;
  bool is_global, ceil_mode, exclusive, clips_window;
  int64_t power;
  Window window;
};

// Empties each axis on which the window overhangs the padded image by a stride or more.
Tensor without_unfilled_axes(Builder& builder, const Tensor& pooled, const Tensor& x, const Window& window) {
  return builder.call(
      "strided_slice", {pooled}, by_spatial_extents(x, true, [window](const Extents& extents) {
        Extents axes, ends;
        for (const Window::Axis& axis : window.axes) {
          ends.push_back(
              axis.span() - axis.before - axis.after - extents[axes.size()] < axis.stride ? INT64_MAX : 0);
          axes.push_back(2 + std::ssize(axes));
        }
        return Attrs{{"axes", axes}, {"starts", Extents(axes.size())}, {"ends", ends}};
      }));
}

void pool(Builder& builder, const HostNode& node) {
  const Tensor x = builder.image(node.input(0));
  const Pooling pooling(node, x);
  const HostNode* writer = builder.writer(node.input(0));
  const bool is_max = pooling.type == "max", is_raised = writer != nullptr && writer->op == "MaxPool";
  const int64_t overhang = pooling.most_overhang(x);
  const bool depends = overhang >= 0 || pooling.window.pads_by_size();
  Tensor y = builder.call(pooling.type == "lp" ? "lp_pool2d"
                          : x.rank() == 5      ? "pool3d"
                                               : "pool2d",
                          {is_max && !is_raised ? raised_to_lowest(builder, x) : x},
                          by_spatial_extents(x, depends, [pooling, depends](const Extents& extents) {
                            return pooling.attrs(extents, depends);
                          }));
  // A dilated window may have no data.
  if (is_max && pooling.window.is_dilated()) y = raised_to_lowest(builder, y);
  builder.set(node.output(), overhang > 0 ? without_unfilled_axes(builder, y, x, pooling.window) : y);
}

constexpr Translation kPoolingRows[] = {{"AveragePool", pool},  {"GlobalAveragePool", pool},
                                        {"GlobalLpPool", pool}, {"GlobalMaxPool", pool},
                                        {"LpPool", pool},       {"MaxPool", pool}};

}  // namespace

Translations poolings() { return kPoolingRows; }

}  // namespace kernels::onnx
