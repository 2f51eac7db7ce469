// `add` and its gradient, where one operand has a value for each index of one axis of the other. That is how
// Paddle adds a convolution's bias.
#include "adapters/paddle/request.hpp"

namespace kernels::paddle {
namespace {

class Bias {
 public:
  // The operands are the first two inputs.
  explicit Bias(const Request& request)
      : index_(request.inputs[0].shape.product() < request.inputs[1].shape.product() ? 0 : 1) {
    const Ints &whole = request.inputs[1 - index_].shape, &bias = request.inputs[index_].shape;
    channels_ = bias.product();
    const auto position = static_cast<size_t>(std::ranges::find(bias, channels_) - bias.begin());
    const size_t axis = position + whole.size() - bias.size();
    require(bias.size() <= whole.size() && position < bias.size() && whole[axis] == channels_ &&
                whole.product() > channels_,
            "not a per-channel bias");
    inner_ = channels_ == 1 ? whole.product() : whole.from(axis + 1).product();
    outer_ = whole.product() / channels_ / inner_;
    require(request.inputs[0].dtype == request.inputs[1].dtype, "operands of different dtypes");
  }

  size_t index() const { return index_; }

  View as_image(const View& whole) const {
    require(whole.is_dense(Layout::NCHW), "an operand that is a view");
    const Ints shape = inner_ > 1 ? Ints{outer_, channels_, 1, inner_} : Ints{1, channels_, 1, outer_};
    return {whole.data, kHost, whole.dtype, shape,
            dense_strides(shape, inner_ > 1 ? Layout::NCHW : Layout::NHWC)};
  }

  View as_vector(const View& bias) const {
    require(bias.is_dense(Layout::NCHW), "an operand that is a view");
    return {bias.data, kHost, bias.dtype, {channels_}, {1}};
  }

 private:
  size_t index_;
  int64_t outer_, channels_, inner_;
};

void add(Request& request) {
  const Bias bias(request);
  const View& whole = request.inputs[1 - bias.index()];
  const View x = bias.as_image(whole), values = bias.as_vector(request.inputs[bias.index()]);
  const View out = bias.as_image(request.allocate(0, whole.dtype, whole.shape));
  request.run("bias_add", {x, values}, {out});
}

void add_grad(Request& request) {
  const Bias bias(request);
  const size_t small = bias.index(), large = 1 - small;
  const View& given = request.inputs[2];
  const auto leading = static_cast<int64_t>(given.rank() - request.inputs[small].rank());
  require(request["axis"].integer == -1 || request["axis"].integer == leading, "not a per-channel bias");
  require(given.shape == request.inputs[large].shape && given.dtype == request.inputs[large].dtype,
          "a gradient that is not like the sum");
  const View out_grad = bias.as_image(given);
  if (request.wants(small)) {
    const View sums = bias.as_vector(request.allocate(small, given.dtype, request.inputs[small].shape));
    request.run("bias_grad", {out_grad}, {sums});
  }
  if (request.wants(large)) {
    const View& copy = request.allocate(large, given.dtype, given.shape);
    if (copy.data != given.data) request.run("strided_copy", {given}, {copy});
  }
}

constexpr std::array kAxis{"axis"};
constexpr Kernel kKernels[] = {{"add", "TTO", {}, add}, {"add_grad", "TTTIOO", kAxis, add_grad}};

}  // namespace

std::span<const Kernel> bias_kernels() { return kKernels; }

}  // namespace kernels::paddle
