// `add` and its gradient, where one operand has a value for each index of one axis of the other. That is how
// Paddle adds a convolution's bias.
#include "adapters/paddle/broadcast.hpp"

namespace kernels::paddle {
namespace {

class Bias {
 public:
  // The operands are the first two inputs.
  explicit Bias(const Request& request)
      : index_(request.inputs[0].shape.product() < request.inputs[1].shape.product() ? 0 : 1) {
    const View &larger = request.inputs[1 - index_], &smaller = request.inputs[index_];
    const Ints &whole = larger.shape, &bias = smaller.shape;
    channels_ = bias.product();
    const auto position = static_cast<size_t>(std::ranges::find(bias, channels_) - bias.begin());
    const size_t axis = position + whole.size() - bias.size();
    if (bias.size() > whole.size() || position == bias.size() || whole[axis] != channels_ ||
        whole.product() <= channels_) {
      objection_ = "not a per-channel bias";
      return;
    }
    inner_ = channels_ == 1 ? whole.product() : whole.from(axis + 1).product();
    outer_ = whole.product() / channels_ / inner_;
    if (larger.dtype != smaller.dtype) objection_ = "operands of different dtypes";
    if (!larger.is_dense(Layout::NCHW) || !smaller.is_dense(Layout::NCHW))
      objection_ = "an operand that is a view";
  }

  // Why the call is no bias; null if it is one.
  const char* objection() const { return objection_; }
  size_t index() const { return index_; }

  View as_image(const View& whole) const {
    const Ints shape = inner_ > 1 ? Ints{outer_, channels_, 1, inner_} : Ints{1, channels_, 1, outer_};
    return {whole.data, kHost, whole.dtype, shape,
            dense_strides(shape, inner_ > 1 ? Layout::NCHW : Layout::NHWC)};
  }

  View as_vector(const View& bias) const { return {bias.data, kHost, bias.dtype, {channels_}, {1}}; }

 private:
  size_t index_;
  int64_t outer_ = 1, channels_, inner_ = 1;
  const char* objection_ = nullptr;
};

void add(Request& request) {
  const Bias bias(request);
  if (bias.objection()) return request.has_original() ? decline(bias.objection()) : add_broadcasting(request);
  const View& whole = request.inputs[1 - bias.index()];
  const View x = bias.as_image(whole), values = bias.as_vector(request.inputs[bias.index()]);
  const View out = bias.as_image(request.allocate(0, whole.dtype, whole.shape));
  request.run("bias_add", {x, values}, {out});
}

void add_grad(Request& request) {
  const Bias bias(request);
  const size_t small = bias.index(), large = 1 - small;
  const View& given = request.inputs[2];
  if (const char* objection = given.is_dense(Layout::NCHW) ? bias.objection() : "an operand that is a view") {
    return request.has_original() ? decline(objection) : add_broadcasting_grad(request);
  }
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
constexpr Kernel kBiasKernels[] = {{"add", "TTO", {}, add}, {"add_grad", "TTTIOO", kAxis, add_grad}};

}  // namespace

std::span<const Kernel> bias_kernels() { return kBiasKernels; }

}  // namespace kernels::paddle
