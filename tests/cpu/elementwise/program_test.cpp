// Seeded random programs: alone, and as the prologues and epilogues of every convolution kernel. They work on
// small integers with functions that do not round, so every result must be exact.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cmath>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

using Catch::Matchers::ContainsSubstring;

DType any_float(Comparer& c) {
  return c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64});
}
Layout any_layout(Comparer& c) { return c.pick({Layout::NCHW, Layout::NHWC}); }

Tensor signs(Comparer& c, const Shape& shape, DType dtype, Layout layout) {
  return c.filled(shape, dtype, layout, [&] { return c.between(-1, 1); });
}

// Writes a program for a result of one shape, and makes the operands that it names.
class ProgramWriter {
 public:
  ProgramWriter(Comparer& c, const Tensor& like, char prefix, size_t most_operands)
      : c_(c), like_(like), prefix_(prefix), most_operands_(most_operands) {}

  // `start` is a term that it must read.
  std::string program(const std::string& start, bool has_sums) {
    terms_ = {start};
    std::string text = "t = " + (c_.percent(10) ? start : expression(start, c_.between(1, 4)));
    terms_.emplace_back("t");
    text += "; out = " + (c_.percent(70) ? "t" : expression("t", 1));
    terms_.emplace_back("out");
    for (const char* sum : {"sum0", "sum1"}) {
      if (!has_sums || like_.shape().size() < 2 || c_.percent(50)) break;
      text += std::string("; ") + sum + " = " + (c_.percent(50) ? term() : expression(term(), 1));
    }
    return text;
  }

  std::vector<Tensor> operands;

 private:
  std::string expression(const std::string& first, int64_t depth) {
    if (depth == 0) return first;
    const std::string inner = expression(first, depth - 1);
    switch (c_.between(0, 6)) {
      case 0:
        return c_.pick<std::string>({"relu(", "relu(", "relu6(", "-("}) + inner + ")";
      case 1:
        return c_.pick<std::string>({"maximum(", "minimum(", "leaky_relu("}) + inner + ", " + operand() + ")";
      case 2: {
        const std::string chosen = term();
        return "select(" + inner + ", " + chosen + ", " + operand() + ")";
      }
      case 3:
        return "(" + operand() + " * " + inner + ")";
      default: {
        const std::string sign = c_.pick<std::string>({" + ", " + ", " - "});
        return "(" + inner + sign + term() + ")";
      }
    }
  }

  std::string term() { return c_.percent(25) ? terms_[c_.between(0, std::ssize(terms_) - 1)] : operand(); }

  std::string operand() {
    if (operands.size() == most_operands_ || c_.percent(15)) return c_.pick<std::string>({"1", "-1", "0"});
    std::string name = prefix_ + std::to_string(operands.size());
    const bool is_wide = size_of(like_.dtype()) == 2 && !operands.empty() && c_.percent(25);
    const DType dtype = is_wide ? DType::float32 : like_.dtype();
    Shape shape = like_.shape();
    if (shape.size() > 1 && c_.percent(30)) {
      operands.push_back(signs(c_, {shape[1]}, dtype, Layout::NCHW));
      return "channel(" + name + ")";
    }
    if (c_.percent(40)) {
      for (int64_t& extent : shape) extent = c_.percent(50) ? 1 : extent;
      if (c_.percent(30)) shape.erase(shape.begin(), shape.begin() + c_.between(0, std::ssize(shape)));
    }
    const Layout own = like_.strides() == kernels::dense_strides(like_.shape()) ? Layout::NCHW : Layout::NHWC;
    operands.push_back(signs(c_, shape, dtype, c_.percent(85) ? own : any_layout(c_)));
    return name;
  }

  Comparer& c_;
  Tensor like_;
  char prefix_;
  size_t most_operands_;
  std::vector<std::string> terms_;
};

TEST_CASE("programs that run alone are exact, on any shapes and strides", "[algorithms]") {
  for_each_seed([](Comparer& c) {
    for (int round = 0; round < 8; ++round) {
      Shape shape = conformance::generate_any_shape(c);
      while (conformance::product(shape) > 2e5) shape = conformance::generate_any_shape(c);
      const Tensor x = signs(c, shape, any_float(c), any_layout(c));
      ProgramWriter writer(c, x, 'x', 12);
      writer.operands = {x};
      if (!shape.empty() && x.size() > 0 && c.percent(20)) {
        Shape strides = x.strides();
        const int64_t axis = c.between(0, std::ssize(shape) - 1), last = (shape[axis] - 1) * strides[axis];
        strides[axis] *= -1;
        writer.operands = {x.view(shape, strides, last)};
      }
      const Attrs attrs{{"program", writer.program("x0", true)}};
      kernels::Options options;
      if (conformance::mentions(attrs[0].text, "sum0") && c.percent(30)) options.outputs = {"sum0"};
      c.compare_exactly("elementwise", writer.operands, attrs, options);
    }
  });
}

TEST_CASE("every function is right in a program, in rows of any length", "[algorithms]") {
  const std::string program =
      GENERATE("sigmoid(x0)", "tanh(x0)", "swish(x0)", "hardswish(x0)", "gelu(x0)", "x0 / x1",
               "maximum(x0, x1)", "minimum(x0, x1)", "select(x0, x1, 2)", "relu6(x0 + x1)");
  Comparer c(program.size());
  for (int64_t length = 1; length < 70; ++length) {
    const DType dtype = any_float(c);
    const auto numbers = [&] {
      return c.filled({2, length}, dtype, Layout::NCHW, [&] {
        return c.percent(10) ? c.pick<double>({NAN, INFINITY, -INFINITY, 0.0, -0.0}) : 16 * c.unit() - 8;
      });
    };
    c.compare("elementwise", {numbers(), numbers()}, {{"program", program}});
  }
}

TEST_CASE("the longest program, with every operand read both ways, is exact") {
  Comparer c(1);
  std::vector<Tensor> operands{signs(c, {40, 37}, DType::float32, Layout::NCHW)};
  std::string program = "x0";
  for (int i = 1; i < 12; ++i) {
    operands.push_back(signs(c, {37}, DType::float32, Layout::NCHW));
    const std::string name = "x" + std::to_string(i);
    program = "relu(" + name + " * channel(" + name + ")) - (" + program + ")";
  }
  c.compare_exactly("elementwise", operands, {{"program", "out = " + program + "; sum0 = out"}});
}

Pass layer_for(Comparer& c, const std::string& kernel) {
  const auto slide = [&](int64_t longest) {
    if (kernel == "cpu.pointwise") return Axis{c.between(4, longest)};
    if (kernel == "cpu.winograd")
      return Axis{c.between(4, longest), 3, 1, 1, c.between(0, 1), c.between(0, 1)};
    const int64_t taps = c.between(1, 3);
    return Axis{c.between(3, longest), taps, c.between(1, 2), 1, c.between(0, taps / 2),
                c.between(0, taps / 2)};
  };
  const auto channels = [&] { return c.pick<int64_t>({3, 8, 16, 19, 32, 50}); };
  Pass pass{c.between(1, 3), channels(), channels(), {slide(14), slide(c.pick({14, 80}))}};
  if (kernel != "cpu.winograd" && c.percent(20)) pass.axes = {slide(5), slide(5), slide(9)};
  if (kernel == "cpu.depthwise") {
    std::tie(pass.groups, pass.group_in) = std::pair(pass.group_in, c.pick({1, 1, 1, 2}));
    pass.group_out = pass.group_in == 1 && pass.axes.size() == 2 ? c.pick({1, 1, 2}) : pass.group_in;
  }
  if (kernel == "cpu.grouped")
    std::tie(pass.groups, pass.group_in, pass.group_out) = std::tuple(channels(), 3, 2);
  if (kernel == "cpu.thin") (c.percent(50) ? pass.group_in : pass.group_out) = 2;
  pass.layout = kernel == "cpu.pointwise" ? Layout::NCHW : any_layout(c);
  pass.dtype = any_float(c);
  return pass;
}

// Most weights are zeros, so that the sums stay small enough for 16 bits.
Tensor sparse_signs(Comparer& c, const Shape& shape, const Pass& pass) {
  const int64_t rarity = std::max(shape[0], shape[1]) / pass.groups;
  return c.filled(shape, pass.dtype, any_layout(c),
                  [&] { return c.between(0, rarity / 2) == 0 ? c.between(-1, 1) : 0; });
}

void append(std::vector<Tensor>& inputs, const std::vector<Tensor>& operands, size_t first) {
  inputs.resize(first);
  inputs.insert(inputs.end(), operands.begin(), operands.end());
}

// Returns false if the kernel declines.
bool compare_fused(Comparer& c, const std::string& kernel, const std::string& plain_pass) {
  Pass pass = layer_for(c, kernel);
  pass.pass = plain_pass;
  const std::vector<Shape> shapes = pass.input_shapes();
  std::vector inputs{signs(c, shapes[0], pass.dtype, pass.layout)};
  Attrs attrs = pass.attrs();
  ProgramWriter prologue(c, inputs[0], 'p', 6);
  if (c.percent(60)) attrs.emplace_back("prologue", prologue.program("value", false));
  if (plain_pass == "conv_filter_grad") {
    inputs.push_back(signs(c, shapes[1], pass.dtype, pass.layout));
    ProgramWriter second(c, inputs[1], 'g', 6);
    if (c.percent(60)) attrs.emplace_back("grad_prologue", second.program("value", false));
    append(inputs, prologue.operands, 2);
    append(inputs, second.operands, 8);
  } else {
    const Shape out = pass.output_shape();
    inputs.push_back(sparse_signs(c, shapes[1], pass));
    if (c.percent(50)) inputs.push_back(signs(c, {out[1]}, pass.dtype, Layout::NCHW));
    ProgramWriter epilogue(c, Tensor(nullptr, pass.dtype, out, kernels::dense_strides(out, pass.layout)), 'x',
                           7);
    attrs.emplace_back("epilogue", epilogue.program("value", true));
    append(inputs, epilogue.operands, 3);
    append(inputs, prologue.operands, 10);
  }
  try {
    c.compare_exactly(plain_pass + "_program", inputs, attrs, {.kernel = kernel});
  } catch (const kernels::Error& error) {
    if (error.status() != KERNELS_DECLINED) throw;
    return false;
  }
  return conformance::mentions(c.last_plan, "_program: " + kernel);
}

TEST_CASE("every convolution kernel runs prologues and epilogues itself", "[algorithms]") {
  const std::string kernel = GENERATE("cpu.direct", "cpu.tapwise", "cpu.pointwise", "cpu.grouped", "cpu.thin",
                                      "cpu.depthwise", "cpu.unfolded", "cpu.rowwise");
  const std::string pass = GENERATE("conv_forward", "conv_input_grad", "conv_filter_grad");
  if (pass == "conv_filter_grad" && (kernel == "cpu.tapwise" || kernel == "cpu.pointwise"))
    return;  // they have none
  CAPTURE(kernel, pass);
  int fused = 0;
  for_each_seed([&](Comparer& c) { fused += compare_fused(c, kernel, pass); });
  CHECK(fused >= 15);
}

// The repairs compute a result again, and must not skip a program when they do.
TEST_CASE("a NaN or an infinity reaches just its own results through a prologue and an epilogue",
          "[algorithms]") {
  const std::string kernel = GENERATE("cpu.winograd", "cpu.direct", "cpu.depthwise", "cpu.unfolded");
  const std::string plain_pass = GENERATE("conv_forward", "conv_input_grad", "conv_filter_grad");
  const uint64_t seed = GENERATE(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11);
  CAPTURE(kernel, plain_pass, seed);
  Comparer c(seed);
  const Axis same{c.between(6, 12), 3, 1, 1, 1, 1};
  const bool is_depthwise = kernel == "cpu.depthwise";
  const Pass pass{2,
                  is_depthwise ? 1 : 17,
                  is_depthwise ? 1 : 17,
                  {same, same},
                  is_depthwise ? 17 : 1,
                  plain_pass,
                  c.pick({DType::float32, DType::float64}),
                  any_layout(c)};
  const auto numbers = [&](const Shape& shape, bool is_poisoned) {
    const auto size = static_cast<int64_t>(conformance::product(shape));
    return c.filled(shape, pass.dtype, pass.layout, [&] {
      return is_poisoned && c.between(0, size / 2) == 0 ? c.pick<double>({NAN, INFINITY}) : 1 + c.unit();
    });
  };
  const std::vector<Shape> shapes = pass.input_shapes();
  std::vector inputs{numbers(shapes[0], seed % 3 == 0), numbers(shapes[1], seed % 3 == 1)};
  Attrs attrs = pass.attrs();
  attrs.emplace_back("prologue", "value + p0");
  if (plain_pass != "conv_filter_grad") {
    attrs.emplace_back("epilogue", "out = select(value, minimum(value, 1000), 7) + x0; sum0 = out");
    append(inputs, {numbers(pass.output_shape(), false)}, 3);
  }
  append(inputs, {numbers(shapes[0], seed % 3 == 2)}, plain_pass == "conv_filter_grad" ? 2 : 10);
  c.compare(plain_pass + "_program", inputs, attrs, {.kernel = kernel});
  CHECK_THAT(c.last_plan, ContainsSubstring("_program: " + kernel));
}

}  // namespace
}  // namespace cpu_test
