// Programs, reductions, softmax and layer norm, in the sizes and forms that the conformance set does not
// reach.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "conformance/case_spec.hpp"
#include "gpu/subject.hpp"

namespace kernels::gpu {

using namespace conformance;

namespace {

// Statements that read any earlier ones, so that results wait in slots. Small integers stay small.
std::string generate_program(Random& random, std::vector<std::string> terms, bool has_sums) {
  const auto term = [&] {
    if (random.percent(15)) return std::to_string(random.between(-1, 2));
    return random.percent(50) ? terms.back() : terms[random.between(0, std::ssize(terms) - 1)];
  };
  std::string text;
  for (int64_t left = random.pick({1, 2, 4, 6, 8}); left > 0; --left) {
    std::string statement = random.pick({"relu6(# + #)", "relu6(# * #) - 2", "relu6(# - #)", "maximum(#, #)",
                                         "minimum(#, -#)", "select(#, #, #)", "abs(#)"});
    for (size_t at = 0; (at = statement.find('#')) != std::string::npos;) statement.replace(at, 1, term());
    text += terms.emplace_back("t" + std::to_string(left)) + " = " + statement + "; ";
  }
  text += "out = " + terms.back();
  // An input that is not read by channel would have to be broadcast with the others.
  for (const std::string& each : terms) text += each.starts_with("channel") ? " + " + each : "";
  for (size_t i = terms.size() - 1; i > 0 && terms[i - 1].front() == 't' && random.percent(70); --i)
    text += " - " + terms[i - 1];
  if (has_sums) text += "; sum0 = " + term();
  return has_sums && random.percent(50) ? text + "; sum1 = " + term() : text;
}

}  // namespace

TEST_CASE("seeded random programs agree with the reference", "[shared memory]") {
  const Subject subject = open_subject();
  Random random(1);
  for (int round = 0; round < 400; ++round) {
    Shape shape = generate_any_shape(random);
    while (product(shape) > 3e4) shape = generate_any_shape(random);
    const DType dtype = random.pick({DType::float16, DType::bfloat16, DType::float32, DType::float64});
    std::vector<Input> inputs{{shape}};
    std::vector<std::string> terms{"x0"};
    for (int64_t left = random.pick({0, 1, 2, 3, 9}); left > 0; --left) {
      const std::string name = "x" + std::to_string(inputs.size());
      const bool by_channel = shape.size() > 1 && random.percent(25);
      inputs.push_back({by_channel           ? Shape{shape[1]}
                        : random.percent(50) ? shape
                                             : generate_broadcast_shape(random, shape),
                        Fill::integers, size_of(dtype) == 2 && random.percent(25) ? DType::float32 : dtype});
      terms.push_back(by_channel ? "channel(" + name + ")" : name);
    }
    const Attrs attrs{{"program", generate_program(random, terms, shape.size() > 1 && random.percent(50))}};
    check_call(subject, "elementwise", dtype, random.pick({Layout::NCHW, Layout::NHWC}), inputs, attrs);
  }
}

TEST_CASE("one function of dense tensors is right around the sizes that a block holds", "[shared memory]") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::float16, DType::bfloat16, DType::float32);
  const Shape shape{GENERATE(8, 2040, 4096, 4104, 20000)};
  for (const char* op : {"relu", "sigmoid", "gelu", "exp", "abs", "leaky_relu", "scale"})
    check_call(subject, op, dtype, Layout::NCHW, {{shape}}, {});
  for (const char* op :
       {"relu_grad", "swish_grad", "hardswish_grad", "gelu_grad", "multiply", "subtract", "maximum"})
    check_call(subject, op, dtype, Layout::NCHW, {{shape}, {shape}}, {});
}

TEST_CASE("reductions share long sums among blocks, with or without room for partial sums",
          "[shared memory]") {
  const Subject subject = open_subject();
  const Options options{.workspace_limit = GENERATE(size_t{0}, size_t{2000}, SIZE_MAX)};
  const auto [x, axes] =
      GENERATE(std::pair(Shape{2, 300000}, Shape{1}), std::pair(Shape{40001, 16}, Shape{0}),
               std::pair(Shape{9, 5, 7001}, Shape{0, 2}));
  check_call(subject, "sum", DType::float32, Layout::NCHW, {{x, Fill::constant}}, {{"dims", axes}}, options);
  check_call(subject, "mean", DType::bfloat16, Layout::NCHW, {{x, Fill::positives}}, {{"dims", axes}},
             options);
  check_call(subject, "max", DType::float16, Layout::NCHW, {{x, Fill::poisoned}}, {{"dims", axes}}, options);
  check_call(subject, "elementwise", DType::float32, Layout::NCHW, {{x}},
             {{"program", "out = relu(x0); sum0 = out; sum1 = x0 * x0"}}, options);
}

TEST_CASE("softmax and layer norm take rows around the sizes that a block holds", "[shared memory]") {
  const Subject subject = open_subject();
  const DType dtype = GENERATE(DType::bfloat16, DType::float32);
  const int64_t length = GENERATE(8, 96, 197, 768, 2047, 4096, 4104, 8192, 8200);
  const Shape x{length < 1000 ? 67 : 3, length};
  check_call(subject, "softmax", dtype, Layout::NCHW, {{x, Fill::moderate}}, {{"axis", 1}});
  check_call(subject, "softmax_grad", dtype, Layout::NCHW, {{x, Fill::positives}, {x}}, {{"axis", 1}});
  check_call(subject, "softmax", dtype, Layout::NCHW, {{{length, 16}, Fill::moderate}}, {{"axis", 0}});
  const Input parameter{{length}, Fill::reals}, statistics{{x[0]}, Fill::statistics, DType::float32};
  check_call(subject, "layer_norm", dtype, Layout::NCHW, {{x, Fill::offset}, parameter, parameter}, {});
  check_call(subject, "layer_norm_grad", dtype, Layout::NCHW,
             {{x, Fill::reals}, parameter, parameter, statistics, statistics, {x}}, {});
}

TEST_CASE("a block of layer norm's gradient takes several rounds of rows", "[shared memory]") {
  const Input x{{1700, 520}, Fill::reals}, parameter{{520}, Fill::reals},
      statistics{{1700}, Fill::statistics};
  check_call(open_subject(), "layer_norm_grad", DType::float32, Layout::NCHW,
             {x, parameter, parameter, statistics, statistics, x}, {});
}

TEST_CASE("resampling works on bands of several rows") {
  const Subject subject = open_subject();
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const char* op = GENERATE("nearest_interp", "bilinear_interp");
  const Attrs enlarge{{"out_h", 413}, {"out_w", 500}, {"align_corners", false}, {"align_mode", 0}};
  const Attrs shrink{{"out_h", 300}, {"out_w", 20}, {"align_corners", true}};
  check_call(subject, op, DType::float32, layout, {{{1, 16, 100, 30}, Fill::poisoned}}, enlarge);
  check_call(subject, op + std::string("_grad"), DType::float32, layout,
             {{{1, 16, 413, 500}}, {{1, 16, 300, 20}, Fill::poisoned}}, shrink);
}

}  // namespace kernels::gpu
