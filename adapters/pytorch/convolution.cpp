// Convolution and its backward, 1-D to 3-D, plain and transposed.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

bool any_above_one(const Ints& values) {
  return std::ranges::any_of(values, [](int64_t value) { return value > 1; });
}

// Whether a tensor's strides say channels last once PyTorch has made it dense in that format.
bool stays_channels_last(const View& tensor) {
  return suggested_layout(tensor) == Layout::NHWC || !tensor.is_dense(Layout::NHWC);
}

// A call's input, weight and geometry. One spatial axis becomes an image of height 1.
class Layer {
 public:
  // The geometry is six arguments from `first` on, in both ops.
  Layer(const Arguments& arguments, const View& input, const View& weight, size_t first)
      : is_1d_(weight.rank() == 3),
        transposed_(arguments.flag(first + 3)),
        groups_(arguments.integer(first + 5)),
        input_(as_image(input)),
        weight_(as_image(weight)) {
    require(weight.rank() >= 3 && weight.rank() <= 5 && input.rank() == weight.rank(),
            "not a batch with one to three spatial axes");
    const auto read = [&](size_t i, int64_t neutral) {
      Ints values = arguments.per_axis(i, weight.rank() - 2);
      if (is_1d_) values.insert(0, neutral);
      return values;
    };
    strides_ = read(first, 1);
    paddings_ = read(first + 1, 0);
    dilations_ = read(first + 2, 1);
    output_padding_ = read(first + 4, 0);
    require(transposed_ || output_padding_ == Ints::repeated(0, strides_.size()),
            "output_padding without transposed");
    if (!input.on_host()) check_cudnn_would_run();
    attrs_ = {attr("strides", strides_), attr("paddings", paddings_), attr("dilations", dilations_),
              attr("groups", groups_), attr("output_padding", output_padding_)};
  }
  Layer(const Layer&) = delete;
  Layer& operator=(const Layer&) = delete;

  const View& input() const { return input_; }
  const View& weight() const { return weight_; }
  AttrList attrs() const { return std::span(attrs_).first(attrs_.size() - (transposed_ ? 0 : 1)); }

  const char* op(bool gradient) const {
    static constexpr const char* kNames[2][2][2] = {
        {{"conv2d", "conv2d_grad"}, {"conv2d_transpose", "conv2d_transpose_grad"}},
        {{"conv3d", "conv3d_grad"}, {"conv3d_transpose", "conv3d_transpose_grad"}}};
    return kNames[is_3d()][transposed_][gradient];
  }

  View as_image(const View& tensor) const {
    return is_1d_ && tensor.rank() == 3 ? tensor.unsqueezed(2) : tensor;
  }

  // A result with the shape of this image or filter, as PyTorch's has it.
  Tensor allocate(Ints shape, Layout layout) const {
    Ints strides = dense_strides(shape, layout);
    if (is_1d_) {
      shape.erase(2);
      strides.erase(2);
    }
    return {shape, strides, input_.dtype, input_.device};
  }

  // The memory format of PyTorch's results, which depends on the backend that it would choose.
  Layout result_layout(const Settings& settings) const {
    // A 1-D input is made contiguous first.
    const bool input_is_last =
        (!is_1d_ || input_.is_dense(Layout::NCHW)) && suggested_layout(input_) == Layout::NHWC;
    if (!input_is_last && suggested_layout(weight_) == Layout::NCHW) return Layout::NCHW;
    // PyTorch's own loops keep the format in 2-D. They take one group at a time, and single values have none.
    const bool loops_keep_it =
        !is_3d() && (input_.shape.from(1).product() > groups_ || stays_channels_last(weight_));
    const bool keeps_it =
        input_.on_host() ? loops_keep_it || would_use_onednn(settings) : input_.dtype != DType::float64;
    return keeps_it ? Layout::NHWC : Layout::NCHW;
  }

 private:
  bool is_3d() const { return weight_.rank() == 5; }

  bool has_wide_output_padding() const {
    for (size_t axis = 0; axis < strides_.size(); ++axis) {
      if (output_padding_[axis] >= strides_[axis]) return true;
    }
    return false;
  }

  // Our dense layers run on cuDNN, with the engine that its heuristics rank first. Without cuDNN, PyTorch's
  // results for any layer have other strides.
  void check_cudnn_would_run() const {
    require(cudnn_is_enabled(), "cudnn.enabled is False");
    require(!has_wide_output_padding(), "an output_padding that cuDNN refuses");
    const bool is_depthwise = groups_ > 1 && weight_.shape[1] == 1;
    require(is_depthwise || !cudnn_times_its_engines(), "cudnn.benchmark is True");
  }

  bool would_use_onednn(const Settings& settings) const {
    if (!settings.onednn_dtypes.contains(input_.dtype) || !onednn_is_enabled() || has_wide_output_padding())
      return false;
    if (input_.dtype != DType::float32) return true;
    // PyTorch keeps float32 1x1 layers on one thread, and small single images, for its own loops.
    const Ints& x = input_.shape;
    const int64_t height = weight_.shape[weight_.rank() - 2], width = weight_.shape[weight_.rank() - 1];
    return (any_above_one(strides_) || any_above_one(dilations_) || x[0] >= 16 || height * width > 1 ||
            thread_count() > 1) &&
           (groups_ > 1 || std::min(height, width) > 3 || x[0] > 1 || x[1] * x[2] * x[3] > 20480);
  }

  bool is_1d_, transposed_;
  int64_t groups_;
  View input_, weight_;
  Ints strides_, paddings_, dilations_, output_padding_;
  std::array<KernelsAttr, 5> attrs_;
};

Results convolution(const Settings& settings, const Arguments& arguments) {
  const Layer layer(arguments, arguments.tensor(0), arguments.tensor(1), 3);
  const View bias = arguments.optional_tensor(2);
  Call call(settings, layer.op(false), {layer.input(), layer.weight(), bias}, layer.attrs());
  Results results{layer.allocate(call.output_shape(), layer.result_layout(settings))};
  const View output = layer.as_image(results[0]);
  call.run({output});
  return results;
}

Results convolution_backward(const Settings& settings, const Arguments& arguments) {
  const Layer layer(arguments, arguments.tensor(1), arguments.tensor(2), 4);
  const View given = arguments.tensor(0), out_grad = layer.as_image(given);
  require(given.rank() == arguments.tensor(1).rank(), "a gradient of another rank than the input's");
  const auto wanted = arguments.output_mask(10);
  const Layout layout = layer.result_layout(settings);
  if (!given.on_host() && layout == Layout::NHWC) {
    // On CUDA, PyTorch reads each gradient's format anew from the two tensors that it is computed from.
    require(stays_channels_last(layer.input()) &&
                (stays_channels_last(out_grad) || stays_channels_last(layer.weight())),
            "tensors that fit both memory formats");
  }
  Results results{wanted[0] ? layer.allocate(layer.input().shape, layout) : Tensor(),
                  wanted[1] ? layer.allocate(layer.weight().shape, layout) : Tensor(),
                  wanted[2] ? Tensor(layer.input(), {out_grad.shape[1]}) : Tensor()};
  const View input_grad = layer.as_image(results[0]), weight_grad = layer.as_image(results[1]);
  Call(settings, layer.op(true), {layer.input(), layer.weight(), out_grad}, layer.attrs())
      .run({input_grad, weight_grad, results[2]});
  return results;
}

// aten::convolution calls aten::_convolution, and traced TorchScript calls only the latter.
constexpr Op kConvolutionOps[] = {
    {"_convolution", kSignature<"TTtLLLBLIBBBB">, convolution, kBoth, "convolution"},
    {"convolution_backward", kSignature<"TTTlLLLBLIM">, convolution_backward}};

}  // namespace

std::vector<Entry*> convolution_ops() { return entries_of<kConvolutionOps>(); }

}  // namespace kernels::pytorch
