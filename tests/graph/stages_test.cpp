// What each stage does, as `explain` shows it.
#include <kernels/plugin.h>

#include "conformance/backward_pool.hpp"
#include "support.hpp"

namespace kernels::testing {
namespace {

Names ops_of(const Report& report) { return column(report, &StepReport::op); }

TEST_CASE_METHOD(Fixture, "constants, norms and scales are folded, and what is unused is dropped") {
  const Value filter = unary("tanh", graph.constant(random({8, 8, 3, 3})));
  const Value y =
      graph.call("batch_norm",
                 {graph.call("conv2d", {x, filter}), random({8}), filled({8}, 2), random({8}), random({8})},
                 {{"is_test", true}});
  unary("exp", y);
  const Report report = check({(y * random({8, 1, 1}) - 3) / 2}, {random({2, 8, 6, 7}, Layout::NHWC)});
  CHECK(ops_of(report) == Names{"conv2d"});
  CHECK(report.steps[0].nodes == std::vector{1, 2, 4, 5, 6});
  CHECK_THAT(report.nodes[0].fate, ContainsSubstring("computed once"));
  CHECK_THAT(report.nodes[2].fate, ContainsSubstring("folded into a convolution"));
  CHECK_THAT(report.nodes[3].fate, ContainsSubstring("dropped"));
  CHECK_THAT(report.table, ContainsSubstring("1-2, 4-6  conv2d  cpu"));
}

TEST_CASE_METHOD(Fixture, "a norm is folded into a grouped transposed convolution") {
  const Value y = graph.call("conv2d_transpose", {x, random({8, 3, 2, 2})}, {{"groups", 2}, {"strides", 2}});
  const Value z =
      graph.call("batch_norm", {y, random({6}), filled({6}, 2), random({6})}, {{"is_test", true}});
  CHECK(ops_of(check({z}, {random({1, 8, 3, 4})})) == Names{"conv2d_transpose"});
}

TEST_CASE_METHOD(Fixture, "a norm that would lose accuracy or finiteness is not folded") {
  const auto norm = [&](const Value& input, float mean, float variance) {
    return graph.call("batch_norm", {input, filled({8}, mean), filled({8}, variance)},
                      {{"is_test", true}, {"epsilon", 0}});
  };
  CHECK(ops_of(check({norm(conv(x, 8, 1), 0, 0)}, {random({1, 8, 3, 3})})) == Names{"conv2d", "batch_norm"});
  CHECK(ops_of(check({norm(x, 30000, 9)}, {filled({1, 8, 3, 3}, 30001)})) == Names{"elementwise"});
}

TEST_CASE_METHOD(Fixture, "activations and layer norms that are written out are recognised") {
  const Value gelu = x * (unary("erf", x / filled({}, std::sqrt(2.0F))) + 1) * 0.5;
  const Value hardswish = x * graph.call("clip", {x + 3}, {{"min", 0}, {"max", 6}}) / 6;
  const Tensor image = random({2, 8, 3, 6});
  std::ranges::copy(std::array{INFINITY, -INFINITY, NAN, -100.0F, 100.0F}, image.data<float>());
  CHECK(ops_of(check({gelu, hardswish, x * unary("sigmoid", x)}, {image})) ==
        Names{"gelu", "hardswish", "swish"});

  const Value rows = graph.input(DType::float32, {kUnknown, 6});
  const Attrs last{{"dims", -1}, {"keep_dim", true}};
  const Value centred = rows - graph.call("mean", {rows}, last);
  const Value norm =
      centred / unary("sqrt", graph.call("mean", {centred * centred}, last) + 1e-5) * random({6}) +
      random({6});
  CHECK(ops_of(check({norm}, {image, random({5, 6})})) == Names{"layer_norm"});
}

TEST_CASE_METHOD(Fixture, "doubling the pixels before a 3x3 becomes a transposed convolution") {
  const Value doubled = graph.call("nearest_interp", {x}, {{"scale", 2.0}, {"align_corners", false}});
  for (const int64_t side : {1, 5})
    CHECK(ops_of(check({conv(doubled, 5, 3)}, {random({2, 8, side, 4})})) == Names{"conv2d_transpose"});
}

TEST_CASE_METHOD(Fixture,
                 "elementwise nodes become a layer's prologue and epilogue, unless a run broadcasts them") {
  const Value other = graph.input(DType::float32, kAnyImage);
  const std::vector outputs{unary("sin", conv(unary("tanh", x) * 2, 8, 3) * other) + 1};
  const Report fused = check(outputs, {random({2, 8, 5, 5}), random({2, 8, 1, 5})});
  CHECK(ops_of(fused) == Names{"conv2d with programs"});
  CHECK_THAT(fused.steps[0].kernels, ContainsSubstring("conv_forward_program: cpu."));

  const Report apart = check(outputs, {random({1, 8, 1, 5}), random({2, 8, 5, 5})});
  CHECK(apart.steps.size() == 6);
  CHECK_THAT(apart.steps[2].declined, ContainsSubstring("not fused: at this size an operand is broadcast"));
}

TEST_CASE_METHOD(Fixture, "a linear layer on an image becomes a convolution, with its bias and activation") {
  const Value pixels = graph.input(DType::float32, {kUnknown, 5, 4, 24});
  const Value wide = unary("gelu", graph.call("matmul", {pixels, random({24, 40})}) + random({40}));
  const Value y =
      graph.call("matmul", {wide, random({24, 40})}, {{"transpose_y", true}}) * random({24}) + pixels;
  const Report report = check({y}, {random({1, 8, 1, 1}), random({2, 5, 4, 24})});
  CHECK(ops_of(report) == Names{"conv2d_transpose with programs", "conv2d with programs"});
}

TEST_CASE_METHOD(Fixture, "a gate is not computed again for each element that it scales") {
  const Value mean = graph.call("mean", {x}, {{"dims", {2, 3}}, {"keep_dim", true}});
  CHECK(ops_of(check({x * unary("sigmoid", mean)}, {random({1, 8, 4, 4})})) ==
        Names{"mean", "sigmoid", "multiply"});
}

TEST_CASE_METHOD(Fixture, "a concatenation's inputs are written in place, and a split is a view") {
  const std::vector halves = graph.call_all("split", {conv(x, 16, 1)}, {{"sections", 2}, {"axis", 1}});
  const Value inner = graph.call("concat", {conv(halves[0], 8, 3), conv(halves[1], 12, 3)}, {{"axis", 1}});
  const Value outer = graph.call("concat", {inner, conv(inner, 8, 1)}, {{"axis", 1}});
  const Report report = check({conv(outer, 8, 1)}, {random({2, 8, 6, 5}, Layout::NHWC)}, {.threads = 1});
  CHECK(column(report, &StepReport::memory) == Names{"arena", "joined", "joined", "joined", "output"});
  CHECK_THAT(report.table, ContainsSubstring("node 1: is a view") && !ContainsSubstring("pack +") &&
                               !ContainsSubstring("+ pack"));
  CHECK(report.steps[1].layout == Layout::NHWC);
}

TEST_CASE_METHOD(Fixture, "a densely connected block copies nothing") {
  std::vector<Graph::Operand> features{conv(x, 16, 1)};
  Value y = conv(x, 16, 1);
  for (int layer = 0; layer < 6; ++layer) {
    features.emplace_back(y);
    y = conv(graph.call("concat", features, {{"axis", 1}}), 16, 3);
  }
  CHECK(ops_of(check({y}, {random({2, 8, 5, 6})})) == Names(8, "conv2d"));
}

TEST_CASE_METHOD(Fixture, "a filter is packed once for all nodes and sizes, and its original goes") {
  const Tensor filter = random({64, 64, 3, 3});
  Value y = conv(x, 64, 1);
  for (int i = 0; i < 3; ++i) y = unary("tanh", graph.call("conv2d", {y, filter}, {{"paddings", 1}}));
  const Model model = graph.compile({y}, {.plan_bytes = 200 << 10});
  for (int64_t side = 1; side < 40; ++side) model({random({1 + side % 3, 8, side, 41 - side})});
  const KernelsModelMemory memory = model.memory();
  CHECK(memory.constant_bytes == (filter.size() + 64 * 8) * sizeof(float));
  CHECK(memory.plan_bytes <= 200 << 10);
  CHECK((memory.sizes > 0 && memory.sizes < 39));
  check({y}, {random({1, 8, 1, 2})});
}

TEST_CASE_METHOD(Fixture, "a depthwise filter serves any number of channels that only a run reveals") {
  const Value any = graph.input(DType::float32, Shape(4, kUnknown));
  const Value y = graph.call("depthwise_conv2d", {any, random({6, 1, 3, 3})});
  for (const int64_t channels : {1, 2, 3, 6}) check({y}, {random({1, 8, 1, 1}), random({2, channels, 5, 7})});
}

TEST_CASE_METHOD(Fixture, "layers that differ only in their weights each use their own") {
  const Tensor first = random({16, 16, 3, 3}), second = filled({16, 16, 3, 3}, 0.01F);
  Value y = conv(x, 16, 1);
  for (const Tensor& filter : {first, second, first})
    y = unary("tanh", graph.call("conv2d", {y, filter}, {{"paddings", 1}}));
  check({y}, {random({1, 8, 6, 6})});
}

TEST_CASE_METHOD(Fixture, "chains are cut into bands, samples or shares of the channels") {
  const Value fixed = graph.input(DType::float32, {1, 8, 7, 7});
  const auto cut_of = [&](const Value& output, const Shape& shape) {
    const Report report =
        check({output}, {random(shape, Layout::NHWC), random({1, 8, 7, 7}, Layout::NHWC)},
              {.lent_threads = 2, .thread_pool = &conformance::kBackwardPool, .cache_bytes = 64 << 10});
    CHECK(report.steps[0].memory == "cache");
    return report.steps[0].parts;
  };
  CHECK_THAT(cut_of(bottleneck(x, 48), {1, 8, 60, 20}), ContainsSubstring("bands"));
  CHECK_THAT(cut_of(bottleneck(x, 48), {1, 8, 1, 1200}), ContainsSubstring("bands"));
  CHECK(cut_of(bottleneck(x, 48), {2, 8, 9, 9}) == "2 groups of samples");
  CHECK(cut_of(bottleneck(fixed, 384), {1, 8, 1, 1}) == "2 shares");
}

TEST_CASE_METHOD(Fixture, "an output may lie in the middle of a chain") {
  const Value middle = unary("tanh", conv(x, 16, 1));
  const Value last = conv(conv(middle, 16, 3, {}, 16), 8, 1);
  const Report report =
      check({last, middle}, {random({1, 8, 360, 8}, Layout::NHWC)}, {.threads = 2, .cache_bytes = 32 << 10});
  CHECK(report.steps[0].memory == "output");
  CHECK(report.steps[0].chain >= 0);
  CHECK(report.steps[0].chain == report.steps[1].chain);
}

TEST_CASE_METHOD(Fixture, "memory is used again, in place where an op allows it") {
  Value y = x;
  for (int i = 0; i < 20; ++i) y = unary("relu", graph.call("softmax", {y}, {{"axis", i % 4}}));
  const Tensor image = random({2, 8, 16, 16});
  const Report report = check({y}, {image}, {.skipped_stages = KERNELS_STAGE_SCHEDULE});
  CHECK(report.steps[5].memory == "in place");
  CHECK(report.arena_bytes < 2 * image.size() * sizeof(float));
  CHECK(check({y}, {image}, {.skipped_stages = KERNELS_ALL_STAGES}).arena_bytes >
        30 * image.size() * sizeof(float));
}

TEST_CASE_METHOD(Fixture, "the arena grows only when a size needs more") {
  const Model model = graph.compile({bottleneck(bottleneck(x, 16), 24)});
  const Tensor large = random({2, 8, 64, 64});
  model({large});
  const size_t bytes = model.memory().arena_bytes;
  const Report report = model.explain({large});
  CHECK(bytes - report.arena_bytes < KERNELS_WORKSPACE_ALIGNMENT);
  CHECK(report.arena_bytes * 5 <= report.live_bytes * 6);
  model({random({1, 8, 9, 9})});
  CHECK(model.memory().arena_bytes == bytes);
}

TEST_CASE_METHOD(Fixture, "a profile has a time for each step") {
  const Report report =
      graph.compile({bottleneck(x, 48)}, {.threads = 2}).profile({random({1, 8, 64, 64})}, 3);
  double sum = 0;
  for (const StepReport& step : report.steps) {
    CHECK(step.seconds > 0);
    sum += step.seconds;
  }
  CHECK(std::abs(sum - report.seconds) < 1e-9);
  CHECK_THAT(report.table, ContainsSubstring("a run: ") && ContainsSubstring("%"));
}

}  // namespace
}  // namespace kernels::testing
