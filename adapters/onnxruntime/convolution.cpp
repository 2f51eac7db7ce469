// Conv and ConvTranspose, with what is fused into them.
#include "adapters/onnxruntime/layer.hpp"
#include "adapters/onnxruntime/window.hpp"

namespace kernels::onnx {
namespace {

Ints kernel_shape_of(const Node& node) {
  const View filter = describe(node.input(1));
  require(filter && std::ranges::count(filter.shape, -1) == 0, "the filter's shape is not known");
  const Ints shape = filter.shape.from(2);
  require(node.integers("kernel_shape", shape) == shape, "kernel_shape is not the filter's");
  return shape;
}

// The shape that two images broadcast to.
Ints common_shape(const View& a, const View& b) {
  Ints shape = a.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) shape[axis] = b.shape[axis];
    if (b.shape[axis] != 1 && b.shape[axis] != shape[axis]) {
      throw Ort::Exception("Add cannot broadcast an axis of " + std::to_string(shape[axis]) + " to " +
                               std::to_string(b.shape[axis]),
                           ORT_FAIL);
    }
  }
  return shape;
}

View broadcast(View view, const Ints& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (std::exchange(view.shape[axis], shape[axis]) != shape[axis]) view.strides[axis] = 0;
  }
  return view;
}

// Our ops take no image without pixels. So an empty axis gets one pixel of its padding, if it has any.
View padding_as_image(View x, Window& window, std::vector<std::byte>& zeros) {
  for (size_t axis = 0; axis < window.axes(); ++axis) {
    int64_t& padding = window.paddings[2 * axis + (window.paddings[2 * axis] > 0 ? 0 : 1)];
    if (x.shape[axis + 2] > 0 || padding == 0) continue;
    --padding;
    x.shape[axis + 2] = 1;
  }
  zeros.resize(x.shape.product() * size_of(x.dtype));
  return {zeros.data(), kHost, x.dtype, x.shape, dense_strides(x.shape)};
}

class Convolution final : public Layer {
 public:
  Convolution(const Chain& chain, size_t axes)
      : transposed_(chain.head().op() == "ConvTranspose"),
        has_constant_filter_(chain.head().input(1).IsConstantInitializer()),
        window_(chain.head(), axes, kernel_shape_of(chain.head())),
        groups_(chain.head().integer("group", 1)),
        output_padding_(Window::per_axis(chain.head(), "output_padding", axes, 0)),
        output_shape_(chain.head().integers("output_shape")),
        activation_(chain.activation),
        alpha_(chain.alpha),
        op_(std::string("fused_conv") + (axes == 3 ? "3d" : "2d") + (transposed_ ? "_transpose" : "") +
            "_add_act") {
    require(groups_ > 0 && groups_ <= INT32_MAX, "an attribute is out of range");
    if (!transposed_) {
      require(window_.auto_pad == AutoPad::none || !window_.is_dilated(),
              "ONNX Runtime refuses SAME with a dilation");
      require(!window_.leaves_gaps(2), "SAME with a stride that makes ONNX Runtime crop the image");
    }
    if (output_shape_.empty()) return;
    if (output_shape_.size() == axes + 2) output_shape_ = output_shape_.from(2);
    require(output_shape_.size() == axes && std::ranges::min(output_shape_) > 0,
            "an attribute is out of range");
    if (axes == 1) output_shape_.insert(0, 1);
  }

  int64_t usual_channels(const Inputs& inputs) const override { return channels_for(inputs[1]); }
  int64_t window_span(size_t axis) const override { return window_.span(window_.axes() - 1 - axis); }

  void run(const Context& context, const Inputs& inputs) override {
    View x = context.image(inputs[0]);
    const View filter = context.filter(inputs[1]), &bias = inputs[2];
    const View residual = inputs[kResidual] ? context.image(inputs[kResidual]) : View();
    if (x.shape[1] != channels_for(filter)) {
      throw Ort::Exception("the input has " + std::to_string(x.shape[1]) +
                               " channels, and the filter takes " + std::to_string(channels_for(filter)),
                           transposed_ ? ORT_INVALID_ARGUMENT : ORT_FAIL);
    }
    Geometry geometry = transposed_ ? transposed_geometry(x, filter) : plain_geometry(x, filter);
    std::vector<std::byte> zeros;
    if (!transposed_ && x.shape.from(2).product() == 0) x = padding_as_image(x, geometry.window, zeros);
    const Ints extents = geometry.shape.from(2);
    std::array attrs{attr("activation", activation_),
                     attr("fuse_alpha", alpha_),
                     attr("strides", window_.strides),
                     attr("dilations", window_.dilations),
                     attr("paddings", geometry.window.paddings),
                     attr("groups", groups_),
                     attr("output_size", extents)};
    const AttrList used = std::span(attrs).first(attrs.size() - (transposed_ ? 0 : 1));
    ConstantPlans* plans = has_constant_filter_ ? &plans_ : nullptr;
    if (!residual || residual.shape == geometry.shape)
      return context.compute(op_.c_str(), {x, filter, bias, residual}, used, plans);

    // The Add broadcasts after all, so each node runs by itself.
    const std::array activation{attrs[0], attrs[1]};
    attrs[0].text = "identity";
    std::vector<std::byte> memory;
    View sums;
    context.compute(op_.c_str(), {x, filter, bias}, used, plans, [&](const View& result) {
      memory.resize(result.shape.product() * size_of(result.dtype));
      return sums = {memory.data(), kHost, result.dtype, result.shape, dense_strides(result.shape)};
    });
    const View out = context.output(sums.dtype, common_shape(sums, residual));
    const View a = broadcast(sums, out.shape), b = broadcast(residual, out.shape);
    const auto into_output = [&](const View&) { return out; };
    context.compute("add", {a, b}, {}, nullptr, into_output);
    context.compute("activation", {out}, activation, nullptr, into_output);
  }

 private:
  struct Geometry {
    Window window;
    Ints shape;  // of the result
  };

  int64_t channels_for(const View& filter) const {
    return transposed_ ? filter.shape[0] : filter.shape[1] * groups_;
  }

  Geometry plain_geometry(const View& x, const View& filter) const {
    Geometry geometry{window_.over(x), {x.shape[0], filter.shape[0]}};
    const Ints& paddings = geometry.window.paddings;
    for (size_t axis = 0; axis < window_.axes(); ++axis) {
      const int64_t padded = x.shape[axis + 2] + paddings[2 * axis] + paddings[2 * axis + 1];
      geometry.shape.push_back((padded - window_.span(axis)) / window_.strides[axis] + 1);
    }
    return geometry;
  }

  Geometry transposed_geometry(const View& x, const View& filter) const {
    Geometry geometry{window_, {x.shape[0], filter.shape[1] * groups_}};
    const Ints& paddings = geometry.window.paddings;
    for (size_t axis = 0; axis < window_.axes(); ++axis) {
      const int64_t in = x.shape[axis + 2], stride = window_.strides[axis];
      const int64_t unpadded = (in - 1) * stride + window_.span(axis) + output_padding_[axis];
      if (!output_shape_.empty()) {
        geometry.window.split_padding(axis, unpadded - output_shape_[axis]);
      } else if (window_.auto_pad != AutoPad::none) {
        geometry.window.split_padding(axis, unpadded - in * stride);
      }
      geometry.shape.push_back(output_shape_.empty() ? unpadded - paddings[2 * axis] - paddings[2 * axis + 1]
                                                     : output_shape_[axis]);
    }
    return geometry;
  }

  bool transposed_, has_constant_filter_;
  Window window_;
  int64_t groups_;
  Ints output_padding_, output_shape_;
  const char* activation_;
  double alpha_;
  std::string op_;
  ConstantPlans plans_;
};

}  // namespace

std::unique_ptr<Layer> make_convolution(const Chain& chain, size_t axes) {
  return std::make_unique<Convolution>(chain, axes);
}

}  // namespace kernels::onnx
