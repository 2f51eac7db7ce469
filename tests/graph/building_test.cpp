// What a graph accepts and refuses, when nodes are added and when a model is run.
#include <chrono>

#include "conformance/case.hpp"
#include "support.hpp"

namespace kernels::testing {
namespace {

TEST_CASE_METHOD(Fixture, "a wrong node is refused when it is added, and the graph stays as it was") {
  const std::string before = graph.draw();
  CHECK_THROWS_WITH(graph.call("conv2d", {x, random({4, 3, 3, 3})}, {}, {.name = "stem"}),
                    ContainsSubstring("node 0 \"stem\", conv2d(float32[?,8,?,?], float32[4,3,3,3]): filter "
                                      "[4,3,3,3] needs 3 input channels"));
  CHECK_THROWS_WITH(graph.call("conv2d", {x, random({4, 8, 3, 3})}, {{"stride", 2}}),
                    ContainsSubstring("Did you mean \"strides\""));
  CHECK_THROWS_WITH(graph.call("conv_2d", {x}), ContainsSubstring("unknown op"));
  CHECK_THROWS_WITH(graph.call("conv2d", {x}), ContainsSubstring("(filter) is missing"));
  CHECK_THROWS_WITH(graph.call("relu", {x, x}), ContainsSubstring("it has 1 inputs"));
  CHECK_THROWS_WITH(x + random({7, 1, 1}), ContainsSubstring("cannot be broadcast"));
  CHECK_THROWS_WITH(x + runtime.zeros({1}, DType::float64), ContainsSubstring("mixed dtypes"));
  CHECK_THROWS_WITH(x + Graph(runtime).input(DType::float32, {1}),
                    ContainsSubstring("y is not a value of this graph"));
  CHECK_THROWS_WITH(graph.compile({Value()}), ContainsSubstring("output 0 is absent"));
  CHECK_THROWS_WITH(graph.compile({x}, {.backends = {"cpus"}}), ContainsSubstring("Did you mean \"cpu\""));
  CHECK(graph.draw() == before);
  CHECK(check({conv(x, 4, 3)}, {random({1, 8, 5, 5})}).nodes.size() == 1);
}

TEST_CASE_METHOD(Fixture, "extents are known where they follow from known ones") {
  const Value y = conv(x, 16, 3, {{"strides", 2}});
  CHECK(y.shape() == Shape{kUnknown, 16, kUnknown, kUnknown});
  CHECK(graph.call("pool2d", {y}, {{"pooling_type", "avg"}, {"global_pooling", true}}).shape() ==
        Shape{kUnknown, 16, 1, 1});
  CHECK(graph.call("concat", {y, y}, {{"axis", 1}}).shape() == Shape{kUnknown, 32, kUnknown, kUnknown});
  CHECK(graph.call("reshape", {y}, {{"shape", {-1, 4}}}).shape() == Shape{kUnknown, 4});
  CHECK(graph.call("strided_slice", {y}, {{"axes", 2}, {"starts", 0}, {"ends", 5}}).shape() == y.shape());
  CHECK(conv(graph.input(DType::float32, {2, 8, 9, 10}), 4, 3, {{"strides", 2}}).shape() ==
        Shape{2, 4, 5, 5});
}

TEST_CASE_METHOD(Fixture, "a node is accepted if some extents make it right") {
  const auto input = [&](const Shape& extents) { return graph.input(DType::float32, extents); };
  const Value any = input({kUnknown, kUnknown, kUnknown, kUnknown});
  const Tensor filter = random({6, 5, 3, 3});
  CHECK(graph.call("conv2d", {any, filter}, {{"groups", 2}}).shape()[1] == 6);
  CHECK(graph.call("conv2d_grad", {any, filter, input({3, 6, 17, 40})}, {{"strides", 2}}));
  CHECK(graph.call("conv2d_grad", {input({3, 5, 17, 40}), filter, any}, {{"strides", 2}}));
  CHECK(graph.call("reshape", {any}, {{"shape", {3, 35, 11}}}));
  CHECK(graph.call("split", {any}, {{"sections", {3, 4}}, {"axis", 1}}));
  CHECK(graph.call("pool2d", {any}, {{"pooling_type", "max"}, {"kernel_size", 1000}}));
  CHECK(graph.call("conv2d_transpose", {any, filter}, {{"strides", 3}, {"output_size", {50, 61}}}));
  CHECK(graph.call("unfold_grad", {any, input({3, 36, 77})}, {{"kernel_sizes", 3}}));
  CHECK(any + random({7, 1, 13}));
  CHECK(any + conv(x, 3, 1, {{"strides", 3}}));
  CHECK(graph.call("relu", {input(Shape(KERNELS_MAX_RANK, kUnknown))}));
}

TEST_CASE("any op is a node, with all its extents unknown") {
  const Runtime runtime;
  int compared = 0;
  for (const std::string& op : runtime.ops()) {
    for (int64_t index = 0; index < 30; ++index) {
      const conformance::Case drawn = conformance::generate_case(runtime, {.op = op, .index = index});
      INFO(describe(drawn));
      const Graph graph(runtime);
      std::vector<Graph::Operand> operands;
      std::vector<Tensor> arguments, inputs;
      for (const auto& input : drawn.inputs) {
        const bool is_real = input && kFloats.contains(input->dtype);
        arguments.push_back(!input    ? Tensor()
                            : is_real ? random_tensor(runtime, input->shape, input->dtype)
                                      : runtime.zeros(input->shape, input->dtype));
        operands.emplace_back(input ? graph.input(input->dtype, Shape(input->shape.size(), kUnknown))
                                    : Value());
        if (input) inputs.push_back(arguments.back());
      }
      runtime.set_seed(1);
      std::vector<Tensor> expected = runtime.op(op, "reference")(arguments, drawn.attrs);
      std::vector<Value> outputs = graph.call_all(op, operands, drawn.attrs);
      std::erase_if(expected, std::logical_not());
      std::erase_if(outputs, std::logical_not());
      runtime.set_seed(1);
      std::vector<Tensor> actual = graph.compile(outputs, {.backends = {"reference"}})(inputs);
      for (auto* tensors : {&actual, &expected}) {
        for (Tensor& tensor : *tensors) tensor = runtime.copy_to(tensor, kHost);
      }
      CHECK(digest(actual) == digest(expected));
      ++compared;
    }
  }
  CHECK(compared > 500);
}

TEST_CASE_METHOD(Fixture, "a wrong size is refused when it is run, and the model stays usable") {
  const Value other = graph.input(DType::float32, kAnyImage);
  const Value y = graph.call("conv2d", {x, random({8, 8, 3, 3})}, {}, {.name = "valid"});
  const Model model = graph.compile({unary("relu", y + other)});
  const Tensor small = random({1, 8, 3, 3}), large = random({1, 8, 5, 5});
  const size_t expected = digest(model({large, small}));
  CHECK_THROWS_WITH(
      model({random({1, 8, 2, 9}), small}),
      ContainsSubstring(
          "node 0 \"valid\", conv2d(float32[1,8,2,9], float32[8,8,3,3]): the output would be empty"));
  CHECK_THROWS_WITH(
      model({large, large}),
      ContainsSubstring("node 1, add(float32[1,8,3,3], float32[1,8,5,5]): y [1,8,5,5] cannot be broadcast"));
  CHECK_THROWS_WITH(
      model({random({1, 3, 5, 5}), small}),
      ContainsSubstring("input 0 \"image\": it is float32[1,3,5,5], but must be float32[?,8,?,?]"));
  CHECK_THROWS_WITH(model({large}), ContainsSubstring("the model has 2 inputs, but got 1"));
  CHECK_THROWS_WITH(model({large, nullptr}), ContainsSubstring("input 1: it is null"));
  CHECK_THROWS_WITH(model({large, Tensor(nullptr, DType::float32, small.shape())}),
                    ContainsSubstring("input 1 has null data"));
  CHECK_THROWS_WITH(model({large, Tensor(nullptr, DType::float32, small.shape(), {}, {kDLCUDA, 0})}),
                    ContainsSubstring("none of the model's backends"));
  CHECK_THROWS_WITH(model.run({large, small}, {random({1, 8, 3, 4})}),
                    ContainsSubstring("output 0 is float32[1,8,3,4], but must be float32[1,8,3,3]"));
  CHECK_THROWS_WITH(model.run({large, small}, {small}), ContainsSubstring("output 0 overlaps input 1"));
  CHECK_THROWS_WITH(model.run({large, small}, {random({1, 8, 3, 3}).view({1, 8, 3, 3}, {0, 1, 1, 1})}),
                    ContainsSubstring("do not nest"));
  CHECK(digest(model({large, small})) == expected);
}

TEST_CASE_METHOD(Fixture, "a fused gradient still refuses to broadcast") {
  const Value out_grad = graph.input(DType::float32, kAnyImage);
  const std::vector outputs{graph.call("relu_grad", {unary("relu", x), out_grad}) * 2};
  CHECK(check(outputs, {random({2, 8, 3, 3}), random({2, 8, 3, 3})}).steps.size() == 1);
  CHECK_THROWS_WITH(graph.compile(outputs)({random({2, 8, 3, 3}), random({2, 8, 1, 3})}),
                    ContainsSubstring("node 1, relu_grad"));
}

TEST_CASE_METHOD(Fixture, "input past the limits is refused quickly") {
  const Model model = graph.compile({bottleneck(x, 32)});
  const auto start = std::chrono::steady_clock::now();
  CHECK_THROWS_WITH(graph.input(DType::float32, {int64_t{1} << 31}), ContainsSubstring("0 to 2147483647"));
  CHECK_THROWS_WITH(graph.input(DType::float32, {-2}), ContainsSubstring("must be unknown, or"));
  CHECK_THROWS_WITH(graph.input(DType::float32, Shape(17, 1)), ContainsSubstring("rank 17"));
  CHECK_THROWS_WITH(graph.input(DType::float32, Shape(3, 1 << 30)), ContainsSubstring("overflows"));
  const auto repeated = [&](const Shape& shape) { return random({1}).view(shape, Shape(4)); };
  CHECK_THROWS_WITH(model({repeated({1, 8, int64_t{1} << 31, 1})}),
                    ContainsSubstring("no extent may exceed"));
  CHECK_THROWS_WITH(model.infer({repeated({1 << 16, 8, 1 << 20, 1 << 20})}), ContainsSubstring("overflows"));
  CHECK(model.infer({repeated({4, 8, 1 << 20, 1 << 20})})[0].shape()[2] == 1 << 20);
  CHECK(std::chrono::steady_clock::now() - start < std::chrono::seconds(5));

  Value last = graph.input(DType::float32, {1});
  CHECK_THROWS_WITH(
      [&] {
        for (;;) last = unary("relu", last);
      }(),
      ContainsSubstring("at most 100000 nodes"));
}

TEST_CASE_METHOD(Fixture, "constants are copied, and the same one is kept once") {
  const Tensor numbers_given = filled({8, 1, 1}, 2);
  const Value first = graph.constant(numbers_given);
  CHECK(graph.constant(numbers_given).get() == first.get());
  numbers_given.data<float>()[7] = 3;
  const Model model = graph.compile({x * first + numbers_given});
  numbers_given.data<float>()[7] = 100;
  CHECK(numbers(runtime, model({filled({1, 8, 1, 1}, 10)})[0]) ==
        std::vector<double>{22, 22, 22, 22, 22, 22, 22, 23});

  const Model borrower = graph.compile({x - graph.constant(numbers_given, true)});
  numbers_given.data<float>()[7] = 0;
  CHECK(numbers(runtime, borrower({filled({1, 8, 1, 1}, 0)})[0]).back() == -100);
}

TEST_CASE("a model outlives its graph and its runtime, and needs no input") {
  KernelsModel* model = nullptr;
  std::array data{-1.0F, 2.0F}, result{9.0F, 9.0F};
  {
    const Runtime runtime;
    const Graph graph(runtime);
    const KernelsValue output = graph.call("relu", {Tensor(data.data(), DType::float32, {2})}).get();
    REQUIRE(kernels_graph_compile(graph.get(), &output, 1, nullptr, &model) == KERNELS_OK);
  }
  const Tensor out(result.data(), DType::float32, {2});
  const DLTensor* outputs = &out.dlpack();
  CHECK(kernels_model_run(model, nullptr, 0, &outputs, 1, nullptr) == KERNELS_OK);
  CHECK(result == std::array{0.0F, 2.0F});
  CHECK(kernels_model_run(model, nullptr, 0, nullptr, 1, nullptr) == KERNELS_INVALID_ARGUMENT);
  CHECK(kernels_model_run(nullptr, nullptr, 0, &outputs, 1, nullptr) == KERNELS_INVALID_ARGUMENT);
  kernels_model_destroy(model);
}

TEST_CASE_METHOD(Fixture, "inputs and outputs may repeat, and an input may be unaligned") {
  const Value y = conv(x, 8, 3);
  check({y, x, y, unary("relu", y), x}, {misaligned(random({2, 8, 6, 5}), 1)});
}

TEST_CASE_METHOD(Fixture, "names stay text in a drawing and in a message") {
  graph.call("conv2d", {x, random({4, 8, 1, 1})}, {}, {.name = "a\"] <b> \\n & \n"});
  CHECK(graph.draw() == R"(digraph {
  node [shape=box];
  input0 [shape=ellipse, label="input 0 \"image\""];
  node0 [label="node 0 \"a\"] <b> \\n &amp; \\x0a\": conv2d\nfilter float32[4,8,1,1]"];
  input0 -> node0 [label="float32[?,8,?,?]"];
}
)");
}

}  // namespace
}  // namespace kernels::testing
