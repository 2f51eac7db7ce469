// Activations and arithmetic, on tensors and on extents.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {
namespace {

using Real = Number::Real;

// A string as the argument of a template.
template <size_t kSize>
struct Text {
  constexpr Text(const char (&text)[kSize]) { std::ranges::copy(text, letters); }
  char letters[kSize];
};

// One of our ops, on any number of inputs in turn. On extents it is `kOnExtents`.
template <Text kOp, Number::Function kOnExtents = nullptr>
void as(Builder& builder, const HostNode& node) {
  const ValueId out = node.output();
  if (kOnExtents != nullptr && are_measures(builder, node.inputs))
    return compute_measure(builder, out, kOnExtents, node.inputs);
  map(builder, out, kOp.letters,
      {node.inputs.begin(), node.inputs.begin() + std::min<int64_t>(2, std::ssize(node.inputs))});
  for (size_t i = 2; i < node.inputs.size(); ++i) map(builder, out, kOp.letters, {out, node.inputs[i]});
}

template <Text kOp, Number::Function kOnExtents = nullptr>
void as_variadic(Builder& builder, const HostNode& node) {
  node.inputs.size() == 1 ? alias(builder, node.output(), node.input(0)) : as<kOp, kOnExtents>(builder, node);
}

template <Text kProgram>
void by(Builder& builder, const HostNode& node) {
  compute(builder, node.output(), kProgram.letters, node.inputs);
}

template <Number::Function kOnExtents>
void only_on_extents(Builder& builder, const HostNode& node) {
  compute_measure(builder, node.output(), kOnExtents, node.inputs);
}

Real truncated_remainder(Real a, Real b) { return a - b * std::trunc(quotient(a, b)); }
Real negative(Real a, Real /*unused*/) { return -a; }

void modulo(Builder& builder, const HostNode& node) {
  (node.integer("fmod", 0) != 0 ? only_on_extents<truncated_remainder>
                                : only_on_extents<floored_remainder>)(builder, node);
}

void negate(Builder& builder, const HostNode& node) {
  (are_measures(builder, node.inputs) ? only_on_extents<negative> : by<"-x0">)(builder, node);
}

void clip(Builder& builder, const HostNode& node) {
  const ValueId out = node.output(), x = node.input(0);
  const double most = builder.either(x).dtype == DType::float64 ? DBL_MAX : FLT_MAX;
  const auto bound = [&](size_t input, const char* name, double fallback) {
    return node.input(input) == kNoValue ? node.real(name, fallback) : builder.scalar(node.input(input));
  };
  const std::optional<double> low = bound(1, "min", -most), high = bound(2, "max", most);
  if (low == 0 && high == 6) return map(builder, out, "relu6", {x});
  if (low && high && *low <= *high) return map(builder, out, "clip", {x}, {{"min", *low}, {"max", *high}});
  require(!low || !high || *low > *high, "a bound that is NaN");
  low ? compute(builder, out, "maximum(x0, " + literal(*low) + ")", {x})
      : map(builder, out, "maximum", {x, node.input(1)});
  high ? compute(builder, out, "minimum(x0, " + literal(*high) + ")", {out})
       : map(builder, out, "minimum", {out, node.input(2)});
}

void mean(Builder& builder, const HostNode& node) {
  as_variadic<"add">(builder, node);
  compute(builder, node.output(), "x0 / " + std::to_string(node.inputs.size()), {node.output()});
}

// The activations that have attributes.
void activate(Builder& builder, const HostNode& node) {
  const auto call = [&](const char* op, const Attrs& attrs) {
    map(builder, node.output(), op, node.inputs, attrs);
  };
  const auto run = [&](const std::string& program) { compute(builder, node.output(), program, node.inputs); };
  const auto alpha = [&](float fallback) { return node.real("alpha", fallback); };
  if (node.op == "Celu")
    run("select(x0, x0, expm1(x0 / " + literal(alpha(1)) + ") * " + literal(alpha(1)) + ")");
  if (node.op == "Elu") call("elu", {{"alpha", alpha(1)}});
  if (node.op == "Gelu") call("gelu", {{"approximate", node.text("approximate", "none") == "tanh"}});
  if (node.op == "HardSigmoid")
    call("hardsigmoid", {{"slope", alpha(0.2F)}, {"offset", node.real("beta", 0.5)}});
  if (node.op == "LeakyRelu") call("leaky_relu", {{"alpha", alpha(0.01F)}});
  if (node.op == "Selu")
    run("select(x0, x0, expm1(x0) * " + literal(alpha(1.67326319F)) + ") * " +
        literal(node.real("gamma", 1.05070102F)));
  if (node.op == "Swish")
    alpha(1) == 1 ? call("swish", {}) : run("x0 * sigmoid(x0 * " + literal(alpha(1)) + ")");
  if (node.op == "ThresholdedRelu") run("select(x0 - " + literal(alpha(1)) + ", x0, 0)");
}

void dropout(Builder& builder, const HostNode& node) {
  require(node.input(2) == kNoValue, "training mode");
  alias(builder, node.output(), node.input(0));
}

constexpr Translation kElementwiseRows[] = {
    {"Abs", as<"abs", +[](Real a, Real) { return std::abs(a); }>},
    {"Add", as<"add", sum>},
    {"Cast",
     [](Builder& builder, const HostNode& node) {
       cast(builder, node.output(), node.input(0), dtype_of(node.integer("to", 0)));
     }},
    {"Ceil", only_on_extents<+[](Real a, Real) { return std::ceil(a); }>},
    {"Celu", activate},
    {"Clip", clip},
    {"Cos", as<"cos">},
    {"Div", as<"divide", quotient>},
    {"Dropout", dropout},
    {"Elu", activate},
    {"Erf", as<"erf">},
    {"Exp", as<"exp">},
    {"Floor", only_on_extents<+[](Real a, Real) { return std::floor(a); }>},
    {"Gelu", activate},
    {"HardSigmoid", activate},
    {"HardSwish", as<"hardswish">},
    {"Identity",
     [](Builder& builder, const HostNode& node) { alias(builder, node.output(), node.input(0)); }},
    {"LeakyRelu", activate},
    {"Log", as<"log">},
    {"Max", as_variadic<"maximum", larger>},
    {"Mean", mean},
    {"Min", as_variadic<"minimum", smaller>},
    {"Mish", as<"mish">},
    {"Mod", modulo},
    {"Mul", as<"multiply", multiple>},
    {"Neg", negate},
    {"Pow", [](Builder& builder,
               const HostNode& node) { power(builder, node.output(), node.input(0), node.input(1)); }},
    {"PRelu", by<"select(x0, x0, x0 * x1)">},
    {"Reciprocal", by<"1 / x0">},
    {"Relu", as<"relu">},
    {"Selu", activate},
    {"Sigmoid", as<"sigmoid">},
    {"Sin", as<"sin">},
    {"Softplus", as<"softplus">},
    {"Softsign", by<"x0 / (1 + abs(x0))">},
    {"Sqrt", as<"sqrt">},
    {"Sub", as<"subtract", difference>},
    {"Sum", as_variadic<"add">},
    {"Swish", activate},
    {"Tanh", as<"tanh">},
    {"ThresholdedRelu", activate}};

}  // namespace

Translations elementwise_ops() { return kElementwiseRows; }

}  // namespace kernels::onnx
