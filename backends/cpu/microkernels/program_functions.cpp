// The functions that elementwise programs may call, each as a loop over vectors.
#include "microkernels/program_loops.hpp"

#define HWY_TARGET_INCLUDE "microkernels/program_functions.cpp"
#include <hwy/foreach_target.h>

#include "microkernels/vector_math.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// No vector overlaps another, since the result may be the memory of an argument.
template <class T, class Function, size_t... kArgument>
HWY_FLATTEN void apply(const VectorRows* arguments, VectorRows result, Extent extent) {
  const Tag<T> d;
  const std::array<int64_t, sizeof...(kArgument)> advances{arguments[kArgument].advance...};
  for (int64_t row = 0; row < extent.rows; ++row) {
    std::array<const std::byte*, sizeof...(kArgument)> from{arguments[kArgument].data +
                                                            row * arguments[kArgument].pitch...};
    auto* to = reinterpret_cast<T*>(result.data + row * result.pitch);
    int64_t left = extent.columns;
    for (; left >= kLanes<T>; left -= kLanes<T>, to += kLanes<T>) {
      store(Function()(load(d, reinterpret_cast<const T*>(from[kArgument]))...), d, to);
      ((from[kArgument] += advances[kArgument]), ...);
    }
    if (left > 0)
      store_n(Function()(load_n(d, reinterpret_cast<const T*>(from[kArgument]), left)...), d, to, left);
  }
}

template <class T, class Function>
constexpr std::pair<std::string_view, FunctionLoop> row(std::string_view name, Function /*function*/) {
  using V = Vector<T>;
  if constexpr (std::is_invocable_v<Function, V>) {
    return {name, apply<T, Function, 0>};
  } else if constexpr (std::is_invocable_v<Function, V, V>) {
    return {name, apply<T, Function, 0, 1>};
  } else {
    return {name, apply<T, Function, 0, 1, 2>};
  }
}

template <class T, class V = Vector<T>>
FunctionLoop find_function(std::string_view name) {
  static constexpr std::array kFunctions{
      row<T>("add", [](V x, V y) HWY_ATTR { return hn::Add(x, y); }),
      row<T>("subtract", [](V x, V y) HWY_ATTR { return hn::Sub(x, y); }),
      row<T>("multiply", [](V x, V y) HWY_ATTR { return hn::Mul(x, y); }),
      row<T>("divide", [](V x, V y) HWY_ATTR { return hn::Div(x, y); }),
      row<T>("negate", [](V x) HWY_ATTR { return hn::Neg(x); }),
      row<T>("abs", [](V x) HWY_ATTR { return hn::Abs(x); }),
      row<T>("maximum", [](V x, V y) HWY_ATTR { return maximum(x, y); }),
      row<T>("minimum", [](V x, V y) HWY_ATTR { return hn::IfThenElse(hn::IsNaN(y), y, lowered_to(x, y)); }),
      row<T>("select",
             [](V x, V y, V z) HWY_ATTR { return hn::IfThenElse(hn::Gt(x, constant(x, 0)), y, z); }),
      row<T>("relu", [](V x) HWY_ATTR { return raised_to(x, constant(x, 0)); }),
      row<T>("relu6", [](V x) HWY_ATTR { return clamped(x, 0, 6); }),
      row<T>("sigmoid", [](V x) HWY_ATTR { return hn::Div(constant(x, 1), one_plus_exp_minus(x)); }),
      row<T>("tanh", [](V x) HWY_ATTR { return HWY_NAMESPACE::tanh(x); }),
      row<T>("leaky_relu",
             [](V x, V y) HWY_ATTR { return hn::MaskedMulOr(x, hn::Lt(x, constant(x, 0)), x, y); }),
      row<T>("swish", [](V x) HWY_ATTR { return hn::Div(x, one_plus_exp_minus(x)); }),
      row<T>("hardswish", [](V x) HWY_ATTR { return hn::Mul(x, hard_sigmoid(x)); }),
      row<T>("gelu", [](V x) HWY_ATTR { return hn::Mul(x, normal_distribution(x)); }),
      row<T>("exp", [](V x) HWY_ATTR { return gradual_exp(x); }),
      row<T>("expm1", [](V x) HWY_ATTR { return HWY_NAMESPACE::expm1(x); }),
      row<T>("log", [](V x) HWY_ATTR { return HWY_NAMESPACE::log(x); }),
      row<T>("softplus", [](V x) HWY_ATTR { return softplus(x); }),
      row<T>("sqrt", [](V x) HWY_ATTR { return hn::Sqrt(x); }),
      row<T>("erf", [](V x) HWY_ATTR { return HWY_NAMESPACE::erf(x); }),
      row<T>("sin",
             [](V x) HWY_ATTR {
               return hn::IfThenElse(hn::Eq(x, constant(x, 0)), x,
                                     of_any_angle(x, hn::Sin(Tag<T>(), x), std::sin));
             }),
      row<T>("cos", [](V x) HWY_ATTR { return of_any_angle(x, hn::Cos(Tag<T>(), x), std::cos); }),
      row<T>("pow", [](V x, V y) HWY_ATTR { return HWY_NAMESPACE::pow(x, y); }),
  };
  for (const auto& [own_name, loop] : kFunctions) {
    if (own_name == name) return loop;
  }
  return nullptr;
}

}  // namespace

FunctionLoop function_loop(std::string_view name, DType compute_type) {
  return with_compute_type(compute_type,
                           [&]<class T>(std::type_identity<T>) { return find_function<T>(name); });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::FunctionLoop kernels::cpu::function_loop(std::string_view name, DType compute_type) {
  return KERNELS_DISPATCH(function_loop)(name, compute_type);
}
#endif
