// The activations that are bound by their arithmetic, and softmax. On the cheap ones PyTorch is as fast as we
// are.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

constexpr int64_t kLeastActivated = 1 << 13, kLeastSilu = 1 << 16;

bool is_dense_in_any_order(const View& view) {
  int64_t step = 1;
  for (size_t round = 0; round < view.rank(); ++round) {
    for (size_t axis = 0; axis < view.rank(); ++axis)
      step *= view.strides[axis] == step ? view.shape[axis] : 1;
  }
  return step == view.shape.product();
}

// PyTorch gives the result the layout of dense inputs that share one.
Results activate(const Settings& settings, int64_t least, const char* op, const Views& inputs,
                 AttrList attrs = {}) {
  const View &x = inputs[0], &last = inputs[inputs.size() - 1];
  if (!settings.repays(x.shape.product(), least)) return {};
  require(is_dense_in_any_order(x) && x.shape == last.shape && last.has_strides(x.strides.begin()),
          "inputs that are not dense in one layout");
  Results results{
      Tensor(x.shape, x.is_dense(Layout::NCHW) ? dense_strides(x.shape) : x.strides, x.dtype, x.device)};
  Call(settings, op, inputs, attrs).run({results[0]});
  return results;
}

Results silu(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0);
  return activate(settings, kLeastSilu, "swish", {x});
}

Results silu_in_place(const Settings& settings, const Arguments& arguments) {
  if (!settings.repays(arguments.tensor(0).shape.product(), kLeastSilu)) return {};
  const View x = writable_view_of(arguments.handle(0));
  Call(settings, "swish", {x}, {}).run({x});
  return {};
}

Results silu_backward(const Settings& settings, const Arguments& arguments) {
  const View out_grad = arguments.tensor(0), x = arguments.tensor(1);
  return activate(settings, kLeastSilu, "swish_grad", {x, out_grad});
}

std::array<KernelsAttr, 1> gelu_form(std::string_view approximate) {
  require(approximate == "none" || approximate == "tanh", "an unknown approximation");
  return {attr("approximate", approximate == "tanh")};
}

Results gelu(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0);
  return activate(settings, kLeastActivated, "gelu", {x}, gelu_form(arguments.text(1)));
}

Results gelu_backward(const Settings& settings, const Arguments& arguments) {
  const View out_grad = arguments.tensor(0), x = arguments.tensor(1);
  return activate(settings, kLeastActivated, "gelu_grad", {x, out_grad}, gelu_form(arguments.text(2)));
}

Results softmax(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0);
  if (!settings.repays(x.shape.product(), kLeastActivated)) return {};
  require(!arguments.flag(2), "half_to_float");
  Results results{Tensor(x, x.shape)};
  Call(settings, "softmax", {x}, std::array{attr("axis", arguments.integer(1))}).run({results[0]});
  return results;
}

constexpr Op kActivationOps[] = {
    {"silu", kSignature<"T">, silu, kCpu},
    {"silu_", kSignature<"W">, silu_in_place, kCpu},
    {"silu_backward", kSignature<"TT">, silu_backward, kCpu},
    {"gelu", kSignature<"TS">, gelu, kCpu},
    {"gelu_backward", kSignature<"TTS">, gelu_backward, kCpu},
    {"_softmax", kSignature<"TIB">, softmax, kCpu},
};

}  // namespace

std::vector<Entry*> activation_ops() { return entries_of<kActivationOps>(); }

}  // namespace kernels::pytorch
