// The fusions that a backward pass needs: programs on a convolution's gradient, and sums by channel.
#include <random>

#include "support.hpp"

namespace kernels::testing {
namespace {

std::vector<Value> present(std::vector<Value> outputs) {
  std::erase_if(outputs, [](const Value& output) { return output.get() == 0; });
  return outputs;
}

// The gradient of a layer that lies between two norms, the first of which has a ReLU.
struct Backward : Fixture {
  Value z = graph.input(DType::float32, kAnyImage), dy = graph.input(DType::float32, kAnyImage);

  Tensor by_channel() const { return random({8, 1, 1}); }
  std::vector<Value> sums(const Value& a, const Value& b) const {
    return present(graph.call_all("elementwise", {a, b}, {{"program", "sum0 = x0; sum1 = x0 * x1"}},
                                  {.outputs = {"sum0", "sum1"}}));
  }

  std::vector<Value> gradients(int64_t groups, int64_t kernel, int64_t stride, const Names& wanted) const {
    const Value y = unary("relu", (x - by_channel()) * by_channel() + by_channel());
    const Value dz = dy * by_channel() + z * by_channel();
    std::vector results = present(graph.call_all(
        "conv2d_grad", {y, random({8, 8 / groups, kernel, kernel}), dz},
        {{"groups", groups}, {"paddings", kernel / 2}, {"strides", stride}}, {.outputs = wanted}));
    if (wanted[0] != "input_grad") return results;
    results[0] = graph.call("relu_grad", {y, results[0]});
    std::ranges::copy(sums(results[0], x), std::back_inserter(results));
    return results;
  }
};

TEST_CASE_METHOD(Backward, "a depthwise layer's whole backward pass is one kernel") {
  const Tensor image = random({2, 8, 9, 7}, Layout::NHWC), other = random({2, 8, 9, 7}, Layout::NHWC);
  const Report report = check(gradients(8, 3, 1, {"input_grad", "filter_grad"}), {image, other, other});
  REQUIRE(column(report, &StepReport::op) == Names{"conv2d_grad with programs"});
  CHECK_THAT(report.steps[0].kernels, ContainsSubstring("conv_backward_program: cpu.depthwise"));
}

TEST_CASE_METHOD(Backward, "a dense layer stores the out_grad that both of its gradients read") {
  const Tensor image = random({2, 8, 5, 5}, Layout::NHWC);
  CHECK(column(check(gradients(1, 1, 1, {"input_grad", "filter_grad"}), {image, image, image}),
               &StepReport::op) == Names{"elementwise", "conv2d_grad with programs"});
}

TEST_CASE("fused gradients are right for any window, layout, size and set of outputs") {
  const std::vector<Names> sets{{"input_grad"},
                                {"filter_grad"},
                                {"bias_grad"},
                                {"input_grad", "filter_grad"},
                                {"input_grad", "filter_grad", "bias_grad"}};
  std::mt19937 bits(1);
  const auto pick = [&](std::initializer_list<int64_t> choices) {
    return std::data(choices)[bits() % choices.size()];
  };
  for (size_t round = 0; round < 150; ++round) {
    const Backward network;
    const int64_t groups = pick({1, 2, 8, 8}), kernel = pick({1, 3, 5}), stride = pick({1, 1, 2, 3});
    const int64_t batch = pick({0, 1, 2, 3}), height = pick({1, 6, 11}), width = pick({2, 7, 40});
    const Layout layout = pick({0, 1}) == 0 ? Layout::NCHW : Layout::NHWC;
    const Shape out{batch, 8, (height - 1) / stride + 1, (width - 1) / stride + 1};
    CAPTURE(round, groups, kernel, stride, out);
    network.check(network.gradients(groups, kernel, stride, sets[round % sets.size()]),
                  {network.random({batch, 8, height, width}, layout), network.random(out, layout),
                   network.random(out, layout)},
                  {.threads = static_cast<int>(pick({1, 2, 5}))});
  }
}

TEST_CASE_METHOD(Backward, "sums join the program before them, unless a run broadcasts its result") {
  const Value y = unary("tanh", x);
  std::vector outputs = sums(y, z);
  outputs.push_back(y);
  const Tensor whole = random({2, 8, 4, 5});
  CHECK(check(outputs, {whole, whole, whole}).steps.size() == 1);
  CHECK(check(outputs, {random({1, 8, 1, 5}), whole, whole}).steps.size() > 1);
}

TEST_CASE_METHOD(Backward, "a layer whose filter gradient is read at once takes no later epilogue") {
  const std::vector grads = graph.call_all("conv2d_grad", {x, random({8, 8, 1, 1}), dy});
  const Value norm = graph.call("mean", {grads[1]});
  const Tensor image = random({2, 8, 3, 3});
  CHECK(column(check({grads[0] * norm}, {image, image, image}), &StepReport::op) ==
        Names{"conv2d_grad", "mean", "multiply"});
}

}  // namespace
}  // namespace kernels::testing
