// Conv and ConvTranspose.
#include <algorithm>

#include "adapters/onnxruntime/window.hpp"

namespace kernels::onnx {
namespace {

struct Layer {
  Layer(Builder& builder, const HostNode& node)
      : filter(builder.image(node.input(1))),
        x(image_for(builder, node)),
        bias(builder.tensor(node.input(2))),
        window(node, x, kernel_shape(builder, node)),
        groups(node.integer("group", 1)) {}

  // The filter tells the rank of an image that ONNX Runtime knows nothing of.
  Tensor image_for(Builder& builder, const HostNode& node) const {
    const Facts likely{filter.dtype, Extents(builder.rank(node.input(1)), kUnknown)};
    builder.shape(node.input(0), &likely);
    return builder.image(node.input(0));
  }

  static Extents kernel_shape(Builder& builder, const HostNode& node) {
    const Numbers filter = builder.shape(node.input(1));
    require(filter.size() > 2 && are_known(filter), "the filter's shape is not known");
    const Extents shape = integers_of({filter.begin() + 2, filter.end()});
    require(node.integers("kernel_shape", shape) == shape, "kernel_shape is not the filter's");
    return shape;
  }

  Tensor filter, x, bias;
  Window window;
  int64_t groups;
};

// Our layers take no image without pixels. So where its padding alone could fill a window, an axis that may
// be empty gets one pixel of that padding.
Tensor with_some_padding(Builder& builder, const Tensor& x, Window& window) {
  Extents paddings(2 * x.rank());
  for (size_t i = 0; i < window.axes.size(); ++i) {
    Window::Axis& axis = window.axes[i];
    if (x.extents[2 + i] > 0 || axis.before + axis.after < axis.span()) continue;
    paddings[4 + 2 * i + (axis.before > 0 ? 0 : 1)] = 1;
    --(axis.before > 0 ? axis.before : axis.after);
  }
  return std::ranges::max(paddings) == 0 ? x : builder.call("pad", {x}, {{"paddings", paddings}});
}

void convolve(Builder& builder, const HostNode& node) {
  Layer layer(builder, node);
  Window& window = layer.window;
  require(window.auto_pad == AutoPad::none || !window.is_dilated(),
          "ONNX Runtime refuses SAME with a dilation");
  require(!window.leaves_gaps(2), "SAME with a stride that makes ONNX Runtime crop the image");
  const Tensor x = with_some_padding(builder, layer.x, window);
  const auto attrs = [window, groups = layer.groups](const Extents& extents) {
    Attrs list = window.over(extents).attrs();
    list.emplace_back("groups", groups);
    if (window.auto_pad == AutoPad::same_upper) list.emplace_back("padding_algorithm", "SAME");
    return list;
  };
  const bool depends = window.auto_pad == AutoPad::same_lower && window.pads_by_size();
  builder.set(node.output(), builder.call(x.rank() == 5 ? "conv3d" : "conv2d", {x, layer.filter, layer.bias},
                                          by_spatial_extents(x, depends, attrs)));
}

void convolve_transposed(Builder& builder, const HostNode& node) {
  Layer layer(builder, node);
  const Tensor& x = layer.x;
  Window& window = layer.window;
  const Extents extra = x.lifted(Window::per_axis(node, "output_padding", x, 0), 0);
  Extents sizes = node.integers("output_shape");
  if (sizes.size() == builder.rank(node.input(0))) sizes.erase(sizes.begin(), sizes.begin() + 2);
  sizes = x.lifted(sizes, 1);
  require(sizes.empty() || sizes.size() == extra.size(), "an attribute has the wrong length");
  for (size_t i = 0; i < extra.size(); ++i) {
    const int64_t overhang = window.axes[i].span() + extra[i] - window.axes[i].stride;
    if (!sizes.empty()) {
      require(x.extents[2 + i] != kUnknown, "output_shape, on an image of unknown size");
      require(sizes[i] > 0, "an attribute is out of range");
      window.split_padding(i, x.extents[2 + i] * window.axes[i].stride + overhang - sizes[i]);
    } else if (window.auto_pad != AutoPad::none) {
      window.split_padding(i, overhang);
    }
    require(extra[i] < window.axes[i].stride, "output_padding of a stride or more");
  }
  Attrs attrs = window.attrs();
  attrs.insert(attrs.end(), {{"groups", layer.groups},
                             sizes.empty() ? Attr("output_padding", extra) : Attr("output_size", sizes)});
  builder.set(node.output(), builder.call(x.rank() == 5 ? "conv3d_transpose" : "conv2d_transpose",
                                          {x, layer.filter, layer.bias}, attrs));
}

constexpr Translation kConvolutionRows[] = {{"Conv", convolve}, {"ConvTranspose", convolve_transposed}};

}  // namespace

Translations convolutions() { return kConvolutionRows; }

}  // namespace kernels::onnx
