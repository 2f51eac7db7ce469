// Batch and group norm with their backwards. Instance norm arrives as a batch norm.
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

// The one dtype of a call's parameters and statistics: that of x, or float32 beside a 16-bit x.
DType parameter_dtype(const View& x, const Views& parameters) {
  DType dtype = DType::any;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const View& parameter = parameters[i];
    if (!parameter) continue;
    require(dtype == DType::any || dtype == parameter.dtype, "parameters of different dtypes");
    dtype = parameter.dtype;
  }
  return dtype == DType::any ? x.dtype : dtype;
}

DType statistics_dtype(const View& x) { return size_of(x.dtype) == 2 ? DType::float32 : x.dtype; }

// PyTorch's statistics may have 16 bits, where ours are float32. Our op then gets a wide copy.
class Statistic {
 public:
  explicit Statistic(const View& view) : view_(view) {
    if (size_of(view.dtype) == 2) wide_ = Tensor(view, view.shape, Layout::NCHW, DType::float32);
  }

  const View& view() const { return wide_ ? wide_ : view_; }
  const View& load() const {
    if (wide_) copy(view_, wide_);
    return view();
  }
  void store() const {
    if (wide_) copy(wide_, view_);
  }

 private:
  View view_;
  Tensor wide_;
};

// Without it a set of equal values is 0 / 0, for which PyTorch has its own answers.
double checked_epsilon(double epsilon) {
  require(epsilon > 0, "an eps that is not positive");
  return epsilon;
}

// ---- Batch norm ----

bool is_dense(const View& tensor) {
  return tensor.is_dense(Layout::NCHW) || (tensor.rank() > 3 && tensor.is_dense(Layout::NHWC));
}

// PyTorch's loop for dense tensors calls one that fits both formats channels first.
Layout batch_norm_layout(const View& x, bool all_dense) {
  if (!all_dense) return suggested_layout(x);
  return x.is_dense(Layout::NCHW) ? Layout::NCHW : Layout::NHWC;
}

// The ops that are a batch norm. They differ in their arguments, and in what they save.
enum class BatchNormForm { native, without_running_statistics, cudnn };

// cuDNN's op raises an error for anything else.
void check_cudnn_arguments(const View& x, const View& weight, DType parameters) {
  require(weight && x.is_dense(suggested_layout(x)) && is_dense(weight) && x.dtype != DType::bfloat16 &&
              parameters == statistics_dtype(x),
          "arguments that cuDNN refuses");
}

template <BatchNormForm Form>
Results batch_norm(const Settings& settings, const Arguments& arguments) {
  constexpr bool kHasRunning = Form != BatchNormForm::without_running_statistics;
  constexpr size_t kFlags = kHasRunning ? 5 : 3;  // where training, momentum and eps start
  const bool training = arguments.flag(kFlags);
  const View x = arguments.tensor(0), weight = arguments.optional_tensor(1),
             bias = arguments.optional_tensor(2);
  const auto running = [&](size_t i) {
    TensorHandle tensor = kHasRunning ? arguments.handle(i) : nullptr;
    return training ? writable_view_of(tensor) : view_of(tensor);
  };
  const View given_mean = running(3), given_variance = running(4);
  require(x.rank() >= 2, "an input of the wrong rank");
  require(!training || x.shape.product() > x.shape[1], "one value in a channel");
  require(static_cast<bool>(given_mean) == static_cast<bool>(given_variance), "only one running statistic");
  const DType dtype = parameter_dtype(x, {weight, bias, given_mean, given_variance});
  const bool all_dense =
      is_dense(x) && is_dense(weight) && is_dense(bias) && is_dense(given_mean) && is_dense(given_variance);
  if (!x.on_host()) {
    require(all_dense, "a tensor that is not dense");
    require(!training || !given_mean || size_of(dtype) > 2, "16-bit running statistics");
  }
  if (Form == BatchNormForm::cudnn) check_cudnn_arguments(x, bias ? weight : kAbsent, dtype);

  // On CUDA, PyTorch's own op saves its statistics in inference too, and never in 16 bits.
  const bool saves = training || (!x.on_host() && Form != BatchNormForm::cudnn);
  const Ints saved{saves ? x.shape[1] : 0};
  const DType saved_dtype = x.on_host() ? dtype : statistics_dtype(x);
  Results results{Tensor(x, x.shape, batch_norm_layout(x, all_dense)),
                  Tensor(x, saved, Layout::NCHW, saved_dtype), Tensor(x, saved, Layout::NCHW, saved_dtype)};
  if (Form == BatchNormForm::cudnn) results[3] = Tensor(x, {0}, Layout::NCHW, DType::uint8);
  const Statistic mean(given_mean), variance(given_variance);
  const std::array attrs{attr("epsilon", checked_epsilon(arguments.real(kFlags + 2))),
                         attr("is_test", !training), attr("momentum", 1 - arguments.real(kFlags + 1)),
                         attr("unbiased_variance", true)};
  Call call(settings, "batch_norm", {x, mean.load(), variance.load(), weight, bias},
            std::span(attrs).first(training ? 4 : 2));
  if (!training) {
    saves ? call.run({results[0], kAbsent, kAbsent, results[1], results[2]}) : call.run({results[0]});
    return results;
  }
  const Statistic saved_mean(results[1]), saved_inverse(results[2]);
  call.run({results[0], mean.view(), variance.view(), saved_mean.view(), saved_inverse.view()});
  for (const Statistic* statistic : {&mean, &variance, &saved_mean, &saved_inverse}) statistic->store();
  return results;
}

Results allocate_gradients(const View& x, const Ints& strides, DType dtype, std::array<bool, 3> wanted) {
  return {wanted[0] ? Tensor(x.shape, strides, x.dtype, x.device) : Tensor(),
          wanted[1] ? Tensor(x, {x.shape[1]}, Layout::NCHW, dtype) : Tensor(),
          wanted[2] ? Tensor(x, {x.shape[1]}, Layout::NCHW, dtype) : Tensor()};
}

// The arguments that the two backward ops share. Both have their running statistics at 3 and 4, and the saved
// ones after those.
struct BatchNormBackward {
  View out_grad, x, weight;
  bool training;
  double epsilon;
  std::array<bool, 3> wanted;
};

Results differentiate(const Settings& settings, const Arguments& arguments, const BatchNormBackward& call) {
  const auto& [out_grad, x, weight, training, epsilon, wanted] = call;
  require(x.rank() >= 2, "an input of the wrong rank");
  const size_t first = training ? 5 : 3;  // the saved statistics, or the running ones
  const View given_mean = arguments.tensor(first), given_spread = arguments.tensor(first + 1);
  const DType dtype =
      x.on_host() ? parameter_dtype(x, {weight, given_mean, given_spread}) : parameter_dtype(x, {weight});
  const bool all_dense =
      is_dense(x) && is_dense(out_grad) && suggested_layout(x) == suggested_layout(out_grad);
  if (!x.on_host()) {
    // Elsewhere PyTorch's results have other strides or dtypes.
    require(training, "a gradient in inference");
    require(all_dense && out_grad.shape == x.shape && out_grad.has_strides(x.strides.begin()),
            "tensors that are not dense in one memory format");
    require(weight || !(wanted[1] || wanted[2]), "a parameter's gradient without a weight");
    require(given_mean.dtype == statistics_dtype(x) && given_spread.dtype == statistics_dtype(x),
            "statistics of another dtype");
  }

  const Ints strides = dense_strides(x.shape, batch_norm_layout(x, all_dense));
  Results results = allocate_gradients(x, strides, dtype, wanted);
  const Statistic mean(given_mean), spread(given_spread);
  const View &centre = mean.load(), &scale = spread.load();
  const std::array attrs{attr("epsilon", checked_epsilon(epsilon)), attr("is_test", !training)};
  Call(settings, "batch_norm_grad",
       {x, weight, kAbsent, training ? kAbsent : centre, training ? kAbsent : scale,
        training ? centre : kAbsent, training ? scale : kAbsent, kAbsent, out_grad},
       attrs)
      .run({results[0], results[1], results[2]});
  return results;
}

Results batch_norm_backward(const Settings& settings, const Arguments& arguments) {
  return differentiate(settings, arguments,
                       {arguments.tensor(0), arguments.tensor(1), arguments.optional_tensor(2),
                        arguments.flag(7), arguments.real(8), arguments.output_mask(9)});
}

Results cudnn_batch_norm_backward(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0), weight = arguments.tensor(2);
  check_cudnn_arguments(x, weight, weight.dtype);
  return differentiate(settings, arguments,
                       {arguments.tensor(1), x, weight, true, arguments.real(7), {true, true, true}});
}

// ---- Group norm ----
// These call the passes, because PyTorch saves 1 / sqrt(variance + eps), where our op saves the variance.

// The arguments N, C and HxW start at `first`. Returns x's memory format.
Layout check_group_norm(const Arguments& arguments, size_t first, const View& x) {
  require(x.on_host() || x.is_dense(Layout::NCHW), "an input that is not contiguous");
  require(x.rank() >= 2 && x.shape[0] == arguments.integer(first) &&
              x.shape[1] == arguments.integer(first + 1) &&
              x.shape.from(2).product() == arguments.integer(first + 2),
          "sizes that are not the input's");
  return x.on_host() ? suggested_layout(x) : Layout::NCHW;
}

Results group_norm(const Settings& settings, const Arguments& arguments) {
  const View x = arguments.tensor(0), weight = arguments.optional_tensor(1),
             bias = arguments.optional_tensor(2);
  const Layout layout = check_group_norm(arguments, 3, x);
  const DType dtype = parameter_dtype(x, {weight, bias});
  require(x.on_host() || dtype == x.dtype, "parameters of another dtype");
  const int64_t groups = arguments.integer(6);
  require(groups > 0 && groups <= x.shape[1], "a wrong number of groups");

  const Ints saved{x.shape[0], groups};
  Results results{Tensor(x, x.shape, layout), Tensor(x, saved, Layout::NCHW, dtype),
                  Tensor(x, saved, Layout::NCHW, dtype)};
  const Statistic mean(results[1]), inverse(results[2]);
  const std::array attrs{attr("groups", groups), attr("inverse_deviation", true),
                         attr("epsilon", checked_epsilon(arguments.real(7)))};
  Call(settings, "normalize", {x, weight, bias}, attrs).run({results[0], mean.view(), inverse.view()});
  mean.store();
  inverse.store();
  return results;
}

Results group_norm_backward(const Settings& settings, const Arguments& arguments) {
  const View out_grad = arguments.tensor(0), x = arguments.tensor(1), weight = arguments.optional_tensor(4);
  const Layout layout = check_group_norm(arguments, 5, x);
  const View given_mean = arguments.tensor(2), given_inverse = arguments.tensor(3);
  const auto wanted = arguments.output_mask(9);
  require(weight || !(wanted[1] || wanted[2]), "a parameter's gradient without a weight");
  const DType dtype = parameter_dtype(x, {weight, given_mean, given_inverse});
  require(x.on_host() || dtype == x.dtype, "parameters of another dtype");

  Results results =
      allocate_gradients(x, x.is_dense(layout) ? x.strides : dense_strides(x.shape, layout), dtype, wanted);
  const Statistic mean(given_mean), inverse(given_inverse);
  const std::array attrs{attr("groups", arguments.integer(8)), attr("inverse_deviation", true)};
  Call(settings, "normalize_grad", {x, weight, kAbsent, mean.load(), inverse.load(), out_grad}, attrs)
      .run({results[0], results[1], results[2]});
  return results;
}

// Exported and compiled graphs call the "legit" forms.
constexpr Op kNormOps[] = {
    {"native_batch_norm", kSignature<"TttttBFF">, batch_norm<BatchNormForm::native>},
    {"_native_batch_norm_legit", kSignature<"TttWWBFF">, batch_norm<BatchNormForm::native>},
    {"_native_batch_norm_legit.no_stats", kSignature<"TttBFF">,
     batch_norm<BatchNormForm::without_running_statistics>},
    {"native_batch_norm_backward", kSignature<"TTtttttBFM">, batch_norm_backward},
    {"cudnn_batch_norm", kSignature<"TTtttBFF">, batch_norm<BatchNormForm::cudnn>, kCuda},
    {"cudnn_batch_norm_backward", kSignature<"TTTttttFT">, cudnn_batch_norm_backward, kCuda},
    {"native_group_norm", kSignature<"TttIIIIF">, group_norm},
    {"native_group_norm_backward", kSignature<"TTTTtIIIIM">, group_norm_backward},
};

}  // namespace

std::vector<Entry*> norm_ops() { return entries_of<kNormOps>(); }

}  // namespace kernels::pytorch
