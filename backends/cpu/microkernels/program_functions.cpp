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

template <class T, class Function, size_t... kArgument>
constexpr Compound row(std::string_view form, Function function) {
  if constexpr (std::is_invocable_v<Function, decltype(void(kArgument), Vector<T>())...>) {
    return {form, apply<T, Function, kArgument...>};
  } else {
    return row<T, Function, kArgument..., sizeof...(kArgument)>(form, function);
  }
}

template <class V>
HWY_INLINE V minimum(V x, V y) {
  return hn::IfThenElse(hn::IsNaN(y), y, lowered_to(x, y));
}

template <class V>
HWY_INLINE V select(V x, V y, V z) {
  return hn::IfThenElse(hn::Gt(x, constant(x, 0)), y, z);
}

template <class V>
HWY_INLINE V normalized(V x, V mean, V scale, V bias) {
  return hn::Add(hn::Mul(hn::Sub(x, mean), scale), bias);
}

// The hottest gradients and piecewise linear functions, whose steps would each take longer than moving the
// data. They round as their steps do.
template <class T, class V = Vector<T>>
std::span<const Compound> compounds_of() {
  static constexpr std::array kCompounds{
      // A norm with its activation, the gradients of the latter, and that of the former.
      row<T>("relu6 add multiply subtract a b c d",
             [](V a, V b, V c, V d) HWY_ATTR { return clamped(normalized(a, b, c, d), 0, 6); }),
      row<T>("relu add multiply subtract a b c d",
             [](V a, V b, V c, V d) HWY_ATTR { return raised_to(normalized(a, b, c, d), constant(a, 0)); }),
      row<T>("add multiply subtract a b c d",
             [](V a, V b, V c, V d) HWY_ATTR { return normalized(a, b, c, d); }),
      row<T>("select subtract a b c d",
             [](V a, V b, V c, V d) HWY_ATTR { return select(hn::Sub(a, b), c, d); }),
      row<T>("add multiply a b add multiply subtract c d e f",
             [](V a, V b, V c, V d, V e, V f)
                 HWY_ATTR { return hn::Add(hn::Mul(a, b), normalized(c, d, e, f)); }),
      row<T>("multiply a select minimum b subtract c b d e",
             [](V a, V b, V c, V d, V e)
                 HWY_ATTR { return hn::Mul(a, select(minimum(b, hn::Sub(c, b)), d, e)); }),
      row<T>("multiply a select b c d",
             [](V a, V b, V c, V d) HWY_ATTR { return hn::Mul(a, select(b, c, d)); }),
      row<T>("select minimum a subtract b a c d",
             [](V a, V b, V c, V d) HWY_ATTR { return select(minimum(a, hn::Sub(b, a)), c, d); }),
      row<T>("select a b multiply b c", [](V a, V b, V c) HWY_ATTR { return select(a, b, hn::Mul(b, c)); }),
      row<T>("multiply multiply a b subtract c d",
             [](V a, V b, V c, V d) HWY_ATTR { return hn::Mul(hn::Mul(a, b), hn::Sub(c, d)); }),
      row<T>("multiply swish_derivative a b",
             [](V a, V b) HWY_ATTR { return hn::Mul(swish_derivative(a), b); }),
      row<T>("multiply hardswish_derivative a b",
             [](V a, V b) HWY_ATTR { return hn::Mul(hardswish_derivative(a), b); }),
      row<T>("multiply gelu_derivative a b",
             [](V a, V b) HWY_ATTR { return hn::Mul(gelu_derivative(a), b); }),
      row<T>("multiply a add multiply multiply a a b c",
             [](V a, V b, V c) HWY_ATTR { return hn::Mul(a, hn::Add(hn::Mul(hn::Mul(a, a), b), c)); }),
      row<T>("multiply a sigmoid b", [](V a, V b) HWY_ATTR { return hn::Mul(a, sigmoid(b)); }),
      row<T>("minimum relu add multiply a b c d",
             [](V a, V b, V c, V d)
                 HWY_ATTR { return minimum(raised_to(hn::Add(hn::Mul(a, b), c), constant(a, 0)), d); }),
      row<T>("minimum maximum a b c", [](V a, V b, V c) HWY_ATTR { return minimum(maximum(a, b), c); }),
      row<T>("add multiply a b c", [](V a, V b, V c) HWY_ATTR { return hn::Add(hn::Mul(a, b), c); }),
  };
  return kCompounds;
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
      row<T>("minimum", [](V x, V y) HWY_ATTR { return minimum(x, y); }),
      row<T>("select", [](V x, V y, V z) HWY_ATTR { return select(x, y, z); }),
      row<T>("relu", [](V x) HWY_ATTR { return raised_to(x, constant(x, 0)); }),
      row<T>("relu6", [](V x) HWY_ATTR { return clamped(x, 0, 6); }),
      row<T>("sigmoid", [](V x) HWY_ATTR { return sigmoid(x); }),
      row<T>("tanh", [](V x) HWY_ATTR { return HWY_NAMESPACE::tanh(x); }),
      row<T>("leaky_relu",
             [](V x, V y) HWY_ATTR { return hn::MaskedMulOr(x, hn::Lt(x, constant(x, 0)), x, y); }),
      row<T>("swish", [](V x) HWY_ATTR { return hn::Div(x, one_plus_exp_minus(x)); }),
      row<T>("hardswish", [](V x) HWY_ATTR { return hn::Mul(x, hard_sigmoid(x)); }),
      row<T>("gelu", [](V x) HWY_ATTR { return hn::Mul(x, normal_distribution(x)); }),
      row<T>("swish_derivative", [](V x) HWY_ATTR { return swish_derivative(x); }),
      row<T>("hardswish_derivative", [](V x) HWY_ATTR { return hardswish_derivative(x); }),
      row<T>("gelu_derivative", [](V x) HWY_ATTR { return gelu_derivative(x); }),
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

std::span<const Compound> compounds(DType compute_type) {
  return with_compute_type(compute_type, []<class T>(std::type_identity<T>) { return compounds_of<T>(); });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

FunctionLoop function_loop(std::string_view name, DType compute_type) {
  return KERNELS_DISPATCH(function_loop)(name, compute_type);
}

std::span<const Compound> compounds(DType compute_type) { return KERNELS_DISPATCH(compounds)(compute_type); }

}  // namespace kernels::cpu
#endif
