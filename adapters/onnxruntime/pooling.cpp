// MaxPool, AveragePool and LpPool, and their global forms.
#include <cmath>
#include <limits>

#include "adapters/common/scan.hpp"
#include "adapters/onnxruntime/layer.hpp"
#include "adapters/onnxruntime/window.hpp"

namespace kernels::onnx {
namespace {

constexpr double kLargestFloat = std::numeric_limits<float>::max();

// Copies a dense tensor, with the lowest finite number in the place of -inf and NaN.
template <class T>
void raise_to_lowest(const View& from, const View& to) {
  const auto* const values = static_cast<const T*>(from.data);
  std::transform(values, values + from.shape.product(), static_cast<T*>(to.data),
                 [](T value) { return std::fmax(value, std::numeric_limits<T>::lowest()); });
}

class Pooling final : public Layer {
 public:
  Pooling(const Node& node, size_t axes)
      : type_(node.op().ends_with("MaxPool")  ? "max"
              : node.op().ends_with("LpPool") ? "lp"
                                              : "avg"),
        op_(type_ == "lp" ? "lp_pool2d"
            : axes == 3   ? "pool3d"
                          : "pool2d"),
        is_global_(node.op().starts_with("Global")),
        ceil_mode_(node.integer("ceil_mode", 0) != 0),
        exclusive_(node.integer("count_include_pad", 0) == 0),
        clips_window_(node.GetSinceVersion() >= 19),
        power_(node.integer("p", 2)),
        window_(node, axes, is_global_ ? Ints::repeated(1, axes) : node.integers("kernel_shape")) {
    require(node.GetOutputs().size() == 1, "the output Indices");
    require(exclusive_ || (!ceil_mode_ && !window_.is_dilated()),
            "count_include_pad with ceil_mode or a dilation, on which ONNX Runtime's releases differ");
    require(type_ != "lp" || axes < 3, "Lp pooling in three dimensions");
    require(power_ > 0 && power_ % 2 == 0, "an odd p, for which ONNX takes absolute values");
    require(window_.auto_pad == AutoPad::none || !window_.is_dilated(),
            "SAME with a dilation, which ONNX Runtime pads otherwise");
    require(!window_.leaves_gaps(1), "SAME with a stride beyond the window");
    for (size_t i = 0; i < window_.paddings.size(); ++i) {
      require(window_.paddings[i] < window_.kernel[i / 2], "padding as large as kernel_shape");
    }
  }

  int64_t window_span(size_t axis) const override { return window_.span(window_.axes() - 1 - axis); }

  void run(const Context& context, const Inputs& inputs) override {
    const View x = context.image(inputs[0]);
    if (x.shape[0] > 0 && x.shape.product() == 0)
      throw Ort::Exception("of a pooled image, only N can be zero", ORT_FAIL);
    Window window = window_.over(x);
    if (const Ints shape = fit(window, x); shape.product() == 0) {
      context.output(x.dtype, shape);
      return;
    }
    const std::array attrs{attr("pooling_type", type_.c_str()),
                           attr("global_pooling", is_global_),
                           attr("kernel_size", window.kernel),
                           attr("strides", window.strides),
                           attr("dilations", window.dilations),
                           attr("paddings", window.paddings),
                           attr("ceil_mode", ceil_mode_),
                           attr("exclusive", exclusive_),
                           attr("norm_type", static_cast<double>(power_))};
    const AttrList used = std::span(attrs).first(attrs.size() - (type_ == "lp" ? 0 : 1));
    View out;
    context.compute(op_, {x}, used, nullptr,
                    [&](const View& result) { return out = context.output(result.dtype, result.shape); });
    if (type_ != "max" || context.is_trial() || size_of(x.dtype) == 2 ||
        !adapters::has_magnitude_above(out, kLargestFloat, context.pool())) {
      return;
    }

    // ONNX Runtime's maximum starts at the lowest finite number, and passes over NaN.
    const auto raise = x.dtype == DType::float32 ? raise_to_lowest<float> : raise_to_lowest<double>;
    std::vector<std::byte> memory(x.shape.product() * size_of(x.dtype));
    View raised = x;
    raised.data = memory.data();
    raise(x, raised);
    context.compute(op_, {raised}, used, nullptr, [&](const View&) { return out; });
    raise(out, out);  // a dilated window may have no data
  }

 private:
  // Where a window is longer than the padded image, ONNX Runtime rounds the number of steps toward zero. So
  // it may pool all of that axis, for which this pads the image, or nothing. Returns the result's shape.
  Ints fit(Window& window, const View& x) const {
    Ints shape = x.shape;
    for (size_t axis = 0; axis < window.axes(); ++axis) {
      const int64_t in = x.shape[axis + 2], before = window.paddings[2 * axis], stride = window.strides[axis];
      const int64_t padded = in + before + window.paddings[2 * axis + 1], room = padded - window.span(axis);
      int64_t& count = shape[axis + 2];
      count = is_global_ ? 1 : (room + (ceil_mode_ && room > 0 ? stride - 1 : 0)) / stride + 1;
      if (ceil_mode_ && (count - 1) * stride >= in + before) --count;
      if (count < 0) throw Ort::Exception("the window is larger than the padded image", ORT_FAIL);
      if (room >= 0 || is_global_) continue;
      // From opset 19 on, an average counts only the padding that the node has.
      if (!exclusive_ && clips_window_) {
        window.kernel[axis] = padded;
      } else {
        window.paddings[2 * axis + 1] -= room;
      }
    }
    return shape;
  }

  std::string type_;
  const char* op_;
  bool is_global_, ceil_mode_, exclusive_, clips_window_;
  int64_t power_;
  Window window_;
};

}  // namespace

std::unique_ptr<Layer> make_pooling(const Chain& chain, size_t axes) {
  return std::make_unique<Pooling>(chain.head(), axes);
}

}  // namespace kernels::onnx
