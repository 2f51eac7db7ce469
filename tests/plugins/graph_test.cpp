// What a graph owes to a plugin's kernels, and to a device whose work waits on its streams.
#include <kernels/graph.hpp>

#include "mock_device.hpp"

namespace kernels::test {
namespace {

const Shape kAnyImage{kUnknown, 2, kUnknown, kUnknown};

struct Sevens {
  explicit Sevens(const plugin::Problem& /*problem*/) {}
  void run(const plugin::Run& run) const {
    std::fill_n(run.output<float>(0), plugin::element_count(run.problem().output(0)), 7.0F);
  }
};

// It takes only images of three rows, and reads its constant filter while it is prepared.
struct FirstWeight {
  float weight;

  explicit FirstWeight(const plugin::Problem& problem)
      : weight(*static_cast<const float*>(problem.input(1).data)) {
    plugin::require(problem.input(0).shape[2] == 3, "needs three rows");
  }
  void run(const plugin::Run& run) const {
    std::fill_n(run.output<float>(0), plugin::element_count(run.problem().output(0)), weight);
  }
};

template <class Kernel>
Runtime overriding(const char* op) {
  const Runtime runtime;
  runtime.load_plugin(plugin_file(table_of(
      "own", {plugin::kernel<Kernel>("own.kernel", op, "cpu", Layout::ALL_LAYOUT, {DType::float32})})));
  return runtime;
}

TEST_CASE("a graph does not fuse away a kernel under a public name") {
  for (const char* op : {"relu", "conv2d"}) {
    const Graph graph(overriding<Sevens>(op));
    const Graph::Value y =
        graph.call("relu",
                   {graph.call("conv2d", {graph.input(DType::float32, kAnyImage), counting({2, 2, 1, 1})})}) +
        1;
    CHECK(elements(graph.compile({y})({counting({1, 2, 1, 1})})[0]) == std::vector{8.0F, 8.0F});
  }
}

TEST_CASE("an override that takes only some sizes gets each layer's original filter") {
  const Graph graph(overriding<FirstWeight>("conv_forward"));
  const Graph::Value x = graph.input(DType::float32, kAnyImage);
  const auto layer = [&](float first) {
    return graph.call("relu", {graph.call("conv2d", {x, counting({32, 2, 1, 1}, first)})});
  };
  const Model model = graph.compile({layer(5), layer(9)});
  const std::vector<Tensor> outputs = model({counting({1, 2, 3, 1})});
  CHECK(elements(outputs[0]) == std::vector(96, 5.0F));
  CHECK(elements(outputs[1]) == std::vector(96, 9.0F));
  CHECK(elements(model({counting({1, 2, 1, 1})})[0]).front() == 5 * 1 + 6 * 2);
}

TEST_CASE(
    "a model on a device queues its work on the caller's stream, and allocates nothing after its first run") {
  const Runtime runtime = runtime_with({mock_plugin(true)});
  const Graph graph(runtime);
  const Graph::Value x = graph.input(DType::float32, {kUnknown, 2, 1, 1});
  const Model model = graph.compile({(x + x) + (x + counting({1, 2, 1, 1}))}, {.backends = {"mock"}});
  const std::array streams{runtime.create_stream(kMock), runtime.create_stream(kMock)};
  std::vector<Tensor> inputs, outputs;
  for (const float first : {1.0F, 10.0F}) {
    inputs.push_back(runtime.copy_to(counting({1, 2, 1, 1}, first), kMock));
    outputs.push_back(runtime.empty({1, 2, 1, 1}, DType::float32, kMock));
  }
  for (const size_t i : {0, 1}) model.run({inputs[i]}, {outputs[i]}, {.stream = streams[i].get()});
  const int allocations = mock_device().allocations;
  for (const size_t i : {0, 1}) model.run({inputs[i]}, {outputs[i]}, {.stream = streams[i].get()});
  CHECK(mock_device().allocations == allocations);
  CHECK(mock_device().streams.at(streams[0].get()).size() == 6);
  for (const auto& stream : streams) runtime.synchronize(kMock, stream.get());
  CHECK(elements(runtime.copy_to(outputs[0], kHost)) == std::vector{4.0F, 8.0F});
  CHECK(elements(runtime.copy_to(outputs[1], kHost)) == std::vector{31.0F, 35.0F});
}

TEST_CASE("a backend that cannot run here is passed over, if there is another") {
  KernelsBackend absent = kToy;
  absent.probe = [](KernelsMessage* why) { return kernels_fail(why, KERNELS_UNAVAILABLE, "no driver"); };
  const Runtime runtime;
  runtime.load_plugin(plugin_file(table_of("toy", {stub("toy.add", "add")}, {absent})));
  const Graph graph(runtime);
  const Graph::Value x = graph.input(DType::float32, kAnyImage);
  CHECK_THAT(graph.compile({x + x}, {.backends = {"toy", "cpu"}}).explain({counting({1, 2, 1, 1})}).table,
             ContainsSubstring("unavailable: toy: ") && ContainsSubstring("no driver"));
  CHECK(error_of([&] { graph.compile({x + x}, {.backends = {"toy"}}); }).status() == KERNELS_UNAVAILABLE);
}

}  // namespace
}  // namespace kernels::test
