// The functions that programs may call, and the elementwise ops of one input. docs/extend/adding-an-op.md
// shows how to add to both.
#include "ops/elementwise/elementwise.hpp"

namespace kernels::ops {
namespace {

constexpr Function kFunctions[] = {
    {"add", 2},
    {"subtract", 2},
    {"multiply", 2},
    {"divide", 2},
    {"negate", 1},
    {"maximum", 2},
    {"minimum", 2},
    {"select", 3},
    {"relu", 1},
    {"relu6", 1},
    {"sigmoid", 1},
    {"tanh", 1},
    {"leaky_relu", 2},
    {"swish", 1},
    {"hardswish", 1},
    {"gelu", 1},
    {"abs", 1},
    {"exp", 1},
    {"expm1", 1},
    {"log", 1},
    {"softplus", 1},
    {"sqrt", 1},
    {"erf", 1},
    {"sin", 1},
    {"cos", 1},
    {"pow", 2},
    {"swish_derivative", 1},
    {"hardswish_derivative", 1},
    {"gelu_derivative", 1},
};

// The programs of an op and of its gradient.
struct Formulas {
  std::string forward;
  std::string gradient;
};

// An op of the input x, and its gradient op.
struct UnaryOp {
  const char* name;
  const char* doc;
  const char* program;
  const char* saved;  // what the gradient takes before out_grad: "x", "out" or both. Null if it has no op
  const char* gradient;
  AttrSpecs attrs = {};  // both programs may read the floats
  // Where the attributes call for other programs, this replaces them.
  void (*choose)(const Call&, Formulas&) = nullptr;
};

constexpr KernelsAttrSpec real(const char* name, const char* default_value, const char* doc) {
  return attr_spec(name, KERNELS_ATTR_FLOAT, default_value, doc);
}

// (1 + tanh(u)) / 2 is sigmoid(2u). Beyond 30 the slope is 0 or 1, and a larger x would overflow its square.
void choose_gelu(const Call& call, Formulas& formulas) {
  if (!call.flag("approximate")) return;
  formulas = {
      "x * sigmoid(x * (x * x * 0.07135481627260025 + 1.5957691216057308))",
      "c = minimum(maximum(x, -30), 30); s = sigmoid(c * (c * c * 0.07135481627260025 + 1.5957691216057308));"
      "out_grad * (s * ((1 - s) * c * (c * c * 0.21406444881780073 + 1.5957691216057308) + 1))"};
}

// The usual exponents need no logarithm.
void choose_pow(const Call& call, Formulas& formulas) {
  const double factor = call.attr("factor").real;
  if (factor == 0) formulas.gradient = "out_grad * 0";
  if (factor == 1) formulas = {"x", "out_grad"};
  if (factor == 2) formulas = {"x * x", "out_grad * (x * 2)"};
  if (factor == 3) formulas = {"x * x * x", "out_grad * (x * x * 3)"};
  if (factor == -1) formulas = {"1 / x", "-out_grad / x / x"};
  if (factor == 0.5) formulas = {"sqrt(x)", "out_grad * 0.5 / sqrt(x)"};
}

void check_clip(const Call& call, Formulas& /*formulas*/) {
  const double least = call.attr("min").real, most = call.attr("max").real;
  if (!(least <= most)) refuse("min is ", least, " and max is ", most, ", but min must not exceed max");
}

void choose_scale(const Call& call, Formulas& formulas) {
  if (!call.flag("bias_after_scale")) formulas.forward = "(x + bias) * scale";
}

std::vector<UnaryOp> unary_ops() {
  constexpr const char* kSwishGradient = "swish_derivative(x) * out_grad";
  constexpr auto kThreshold = real("threshold", "20", "Above this argument, softplus is the identity.");
  return {
      {"abs", "|x|.", "abs(x)", "x", "out_grad * select(x, 1, select(-x, -1, 0))"},
      {"relu", "max(x, 0).", "relu(x)", "out", "select(out, out_grad, 0)"},
      {"relu6", "min(max(x, 0), 6).", "relu6(x)", "out", "select(minimum(out, 6 - out), out_grad, 0)"},
      {"leaky_relu",
       "x, times alpha below zero.",
       "leaky_relu(x, alpha)",
       "x",
       "select(x, out_grad, out_grad * alpha)",
       {real("alpha", "0.02", "The slope below zero.")}},
      {"elu",
       "x above zero, and otherwise alpha * (exp(x) - 1).",
       "select(x, x, expm1(x) * alpha)",
       "x out",
       "select(x, out_grad, exp(x) * alpha * out_grad)",
       {real("alpha", "1", "The depth of the negative limit.")}},
      {"sigmoid", "1 / (1 + exp(-x)).", "sigmoid(x)", "out", "out_grad * out * (1 - out)"},
      {"hardsigmoid",
       "x * slope + offset, held to [0, 1].",
       "minimum(relu(x * slope + offset), 1)",
       "out",
       "select(minimum(out, 1 - out), out_grad * slope, 0)",
       {real("slope", "0.2", "The slope of the middle part."), real("offset", "0.5", "The value at 0.")}},
      {"hardswish", "x * relu6(x + 3) / 6.", "hardswish(x)", "x", "hardswish_derivative(x) * out_grad"},
      {"silu", "x * sigmoid(x).", "swish(x)", "x out", kSwishGradient},
      {"swish", "x * sigmoid(x).", "swish(x)", "x", kSwishGradient},
      {"gelu",
       "x times the normal distribution's mass below x.",
       "gelu(x)",
       "x",
       "gelu_derivative(x) * out_grad",
       {attr_spec("approximate", KERNELS_ATTR_BOOL, "false", "Use the form with tanh.")},
       choose_gelu},
      {"tanh", "The hyperbolic tangent.", "tanh(x)", "out", "(out + 1) * out_grad * (1 - out)"},
      {"mish",
       "x * tanh(softplus(x)).",
       "tanh(select(x - threshold, x, softplus(x))) * x",
       "x",
       "s = select(x - threshold, x, softplus(x)); p = sigmoid(s * -2);"
       "((1 - p) * p * select(x - threshold, 1, sigmoid(x)) * x * 4 + tanh(s)) * out_grad",
       {kThreshold}},
      {"softplus",
       "log(1 + exp(beta * x)) / beta.",
       "select(x * beta - threshold, x, softplus(x * beta) / beta)",
       "x",
       "select(x * beta - threshold, 1, sigmoid(x * beta)) * out_grad",
       {real("beta", "1", "The sharpness of the bend."), kThreshold}},
      {"exp", "The exponential.", "exp(x)", "out", "out * out_grad"},
      {"log", "The natural logarithm.", "log(x)", "x", "out_grad / x"},
      {"sqrt", "The square root.", "sqrt(x)", "out", "out_grad * 0.5 / out"},
      {"rsqrt", "1 / sqrt(x).", "1 / sqrt(x)", "out", "out_grad * -0.5 * out * out * out"},
      {"erf", "The error function.", "erf(x)", "x", "exp(-(x * x)) * 1.1283791670955126 * out_grad"},
      {"sin", "The sine.", "sin(x)", "x", "cos(x) * out_grad"},
      {"cos", "The cosine.", "cos(x)", "x", "-sin(x) * out_grad"},
      {"pow",
       "x to the power of factor.",
       "pow(x, factor)",
       "x",
       "pow(x, factor - 1) * factor * out_grad",
       {real("factor", "1", "The exponent.")},
       choose_pow},
      {"clip",
       "x, held to [min, max].",
       "minimum(maximum(x, min), max)",
       "x",
       "select(minimum(x - min, max - x), out_grad, 0)",
       {real("min", "-inf", "The lower bound."), real("max", "inf", "The upper bound.")},
       check_clip},
      {"scale",
       "x * scale + bias.",
       "x * scale + bias",
       nullptr,
       "",
       {real("scale", "1", "The factor."), real("bias", "0", "What is added."),
        attr_spec("bias_after_scale", KERNELS_ATTR_BOOL, "true", "If false, it gives (x + bias) * scale.")},
       choose_scale},
  };
}

// Completes an op whose tensors all have one shape. Its output may be the memory of any input.
void add_program_op(OpTable& table, const UnaryOp& row, std::string Formulas::* text, Op op) {
  op.attrs = row.attrs;
  op.infer = [=, usual = Formulas{row.program, row.gradient}, choose = row.choose](Call& call) {
    Results results = same_shapes(call);
    Formulas formulas = usual;
    if (choose != nullptr) choose(call, formulas);
    call.programs.main = parse_program(call, formulas.*text, {"its program"});
    fit_program(call, call.programs.main, results[0].shape);
    return results;
  };
  op.lower = lower_to_program;
  op.needs = {{"elementwise"}};
  op.accuracy = KERNELS_ACCURACY_FUNCTION;
  op.axes = elementwise_axis_rules;
  op.graph = {.is_program = true, .needs_equal_shapes = op.inputs.size() > 1};
  for (const KernelsTensorSpec& input : op.inputs) {
    if ((input.flags & kShapeOnly) == 0) op.rules.push_back(alias_rule(op.outputs[0].name, input.name));
  }
  add_op(table, std::move(op));
}

}  // namespace

std::span<const Function> elementwise_functions() { return kFunctions; }

void add_elementwise_ops(OpTable& table) {
  for (const UnaryOp& row : unary_ops()) {
    const std::string gradient = row.saved == nullptr ? "" : cat(row.name, "_grad");
    add_program_op(table, row, &Formulas::forward,
                   {.name = row.name,
                    .doc = row.doc,
                    .inputs = {tensor_spec("x", "Of rank 0 to 16.", kImage)},
                    .outputs = {tensor_spec("out", "Shaped like x.", kImage)},
                    .gradient = gradient});
    if (gradient.empty()) continue;
    // Beside x, out is there for the order of Paddle's arguments alone.
    const std::string_view saved = row.saved;
    TensorSpecs inputs{tensor_spec(saved == "out" ? "out" : "x", "That of the forward call.", kImage)};
    if (saved == "x out") inputs.push_back(tensor_spec("out", "Not read.", kImage | kOptional | kShapeOnly));
    inputs.push_back(tensor_spec("out_grad", "The gradient of out.", kImage));
    add_program_op(table, row, &Formulas::gradient,
                   {.name = gradient,
                    .doc = cat("The gradient of ", row.name, "."),
                    .inputs = inputs,
                    .outputs = {tensor_spec("x_grad", "The gradient of x.", kImage)}});
  }
}

}  // namespace kernels::ops
