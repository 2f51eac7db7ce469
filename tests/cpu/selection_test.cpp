// Which kernels the benchmark's layers get, and how they share their work and memory among many threads.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <fstream>
#include <map>
#include <set>

#include "bench/native/cases.hpp"
#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

namespace bench = kernels::bench;
using Catch::Matchers::ContainsSubstring;
using kernels::Explanation;

// Calls visit(layer's name, column, call) for the layers of one of the benchmark's files.
template <class Visit>
void for_each_call(const char* file, bool with_data, const Visit& visit,
                   std::span<const bench::Column> columns = bench::kColumns) {
  for (const nlohmann::json& layer : bench::read_layers(std::string(KERNELS_BENCH_DIRECTORY "/") + file)) {
    for (const bench::Column& column : columns) {
      for (const bench::Call& call : bench::calls_of(runtime(), layer, column, with_data)) {
        INFO(layer["name"] << ' ' << column.name << ' ' << call.direction);
        visit(layer["name"].get<std::string>(), column, call);
      }
    }
  }
}

std::vector<Explanation> chosen(const bench::Call& call, const kernels::Options& options) {
  std::vector<Explanation> lines = call.kernel.explain(call.inputs, call.attrs, options);
  std::erase_if(lines, [](const Explanation& line) { return line.outcome != KERNELS_STEP_CHOSEN; });
  return lines;
}

// selection.json has, for each layer and direction, the kernels of all columns, and under a column's name or
// "<column> <instruction set>" those that differ. 16-bit columns depend on more of the CPU than that.
TEST_CASE("each layer of the benchmark gets the kernels that it was tuned on", "[selection]") {
  const std::string isa = runtime().probe("cpu").message;
  const nlohmann::json recorded = nlohmann::json::parse(std::ifstream(SELECTION_FILE));
  for_each_call("workloads.json", false, [&](const auto& layer, const auto& column, const auto& call) {
    if (size_of(column.dtype) == 2) return;
    std::string kernels;
    for (const Explanation& line : chosen(call, {.threads = 2})) {
      kernels += (kernels.empty() ? "" : " ") + line.kernel.substr(std::string("cpu.").size());
    }
    const nlohmann::json& entry = recorded.at(layer + " " + call.direction);
    std::string expected =
        entry.value(column.name + (" " + isa), entry.value(column.name, entry.value("all", "")));
    if (expected.starts_with("onednn") && !KERNELS_HAS_ONEDNN)
      expected.replace(0, std::string("onednn").size(), "direct");
    CHECK(kernels == expected);
  });
}

TEST_CASE("every kernel is chosen for some call, unasked", "[selection]") {
  std::set<std::string> unused;
  for (const auto& kernel : runtime().kernels()) {
    if (kernel.backend == "cpu") unused.insert(kernel.name);
  }
  REQUIRE(unused.contains("cpu.direct"));
  const auto note = [&](const bench::Call& call) {
    for (const bool winograd : {false, true}) {
      for (const Explanation& line : chosen(call, {.threads = 2, .allow_winograd = winograd})) {
        unused.erase(line.kernel);
        CHECK_THAT(line.detail, !ContainsSubstring("ref"));  // one of oneDNN's slow implementations
      }
    }
  };
  for (const char* file : {"workloads.json", "workloads_extra.json", "workloads_norm.json"}) {
    for_each_call(file, false, [&](const auto&, const auto&, const auto& call) { note(call); });
  }
  // These have the passes that no layer of the benchmark needs on its own.
  const Tensor x(nullptr, DType::float32, {1, 4, 8, 8}), filter(nullptr, DType::float32, {4, 4, 1, 1});
  const Tensor bias(nullptr, DType::float32, {4}), spread(nullptr, DType::float32, {1, 4, 15, 15});
  const Tensor wide(nullptr, DType::float32, {8, 64, 28, 28}), pairs(nullptr, DType::float32, {32, 2, 3, 3});
  note({"", runtime().find("conv2d", "cpu"), {wide, pairs}, {{"groups", 32}}});  // narrower than any vector
  const Tensor step(nullptr, DType::float32, {1, 512, 1, 3}), taps(nullptr, DType::float32, {512, 512, 1, 3});
  note({"", runtime().find("conv2d", "cpu"), {step, taps}, {}});  // one position of a stream
  const Tensor signal(nullptr, DType::float32, {1, 32, 1, 4000}),
      thin(nullptr, DType::float32, {32, 1, 1, 3});
  note({"", runtime().find("conv2d", "cpu"), {signal, thin}, {{"groups", 32}, {"dilations", {1, 128}}}});
  note({"", runtime().find("bias_add", "cpu"), {x, bias}, {}});
  note({"", runtime().find("depthwise_conv2d_bias_grad", "cpu"), {x, filter, bias, x}, {{"groups", 1}}});
  note({"",
        runtime().find("fused_conv2d_transpose_add_act", "cpu"),
        {x, filter, bias, spread},
        {{"strides", 2}}});
  for (const auto& [op, attrs] : std::map<std::string, Attrs>{{"cast", {{"out_dtype", "int8"}}},
                                                              {"pad3d", {{"paddings", {1, 1, 1, 1}}}},
                                                              {"sum", {}},
                                                              {"nearest_interp", {{"scale", 2}}},
                                                              {"layer_norm", {}},
                                                              {"softmax", {}}})
    note({"", runtime().find(op, "cpu"), {x}, attrs});
  const Tensor means(nullptr, DType::float32, {1, 4, 1, 1});
  note({"",
        runtime().find("pool2d_grad", "cpu"),
        {x, means, means},
        {{"kernel_size", 8}, {"pooling_type", "avg"}}});
  note({"", runtime().find("matmul", "cpu"), {x, x}, {}});
  CAPTURE(unused);
  CHECK(unused.empty());
}

TEST_CASE("an input gradient whose taps mostly miss out_grad multiplies only the others") {
  const auto [x_shape, filter_shape, out_shape] = GENERATE(table<Shape, Shape, Shape>({
      {{64, 1, 50, 300}, {100, 1, 5, 300}, {64, 100, 46, 1}},  // a text CNN
      {{8, 64, 7, 7}, {128, 64, 7, 7}, {8, 128, 1, 1}},
      {{8, 64, 8, 8}, {100, 64, 8, 8}, {8, 100, 1, 1}},
      {{1, 1, 1, 4250}, {80, 1, 1, 251}, {1, 80, 1, 4000}},
  }));
  const auto tensor = [](const Shape& shape) { return Tensor(nullptr, DType::float32, shape); };
  const auto plan = runtime()
                        .find("conv2d_grad", "cpu")
                        .prepare({tensor(x_shape), tensor(filter_shape), tensor(out_shape)}, {},
                                 {.outputs = {"input_grad"}});
  CHECK_THAT(plan.summary(), ContainsSubstring("cpu.tapwise") || ContainsSubstring("cpu.unfolded") ||
                                 ContainsSubstring("cpu.rowwise"));
}

TEST_CASE("a workspace is small beside a huge row or a huge filter") {
  const auto tensor = [](const Shape& shape) { return Tensor(nullptr, DType::float32, shape); };
  const auto workspace = [&](const char* op, const std::vector<Tensor>& inputs, const Attrs& attrs) {
    return runtime().find(op, "cpu").prepare(inputs, attrs, {.threads = 16}).workspace_bytes();
  };
  for (const int64_t groups : {1, 4})
    CHECK(workspace("group_norm", {tensor({1, 1 << 24, 1, 1})}, {{"groups", groups}}) < 1 << 20);
  CHECK(workspace("conv2d", {tensor({1, 1280, 4, 4}), tensor({1280, 1280, 3, 3})}, {{"paddings", 1}}) <
        5 << 20);
  CHECK_THROWS_WITH(workspace("conv2d", {tensor({1, 16, 2048, 4096}), tensor({1, 16, 2048, 4096})}, {}),
                    ContainsSubstring("more than 2^20 taps"));
}

TEST_CASE("a workspace holds at most a packed filter and a cache of scratch memory for each thread",
          "[selection]") {
  constexpr size_t kLargestCache = 4 << 20;
  for (const char* file : {"workloads.json", "workloads_scaling.json"}) {
    for_each_call(file, false, [&](const auto&, const auto&, const bench::Call& call) {
      const size_t filter = call.inputs.size() > 1 && call.inputs[1] ? call.inputs[1].size() : 0;
      for (const int threads : {2, 64}) {
        CHECK(call.kernel.prepare(call.inputs, call.attrs, {.threads = threads}).workspace_bytes() <=
              threads * kLargestCache + 2 * filter * sizeof(double));
      }
    });
  }
}

// Notes how many the largest loop has.
struct CountingPool {
  void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    most = std::max(most, tasks);
    for (size_t i = 0; i < tasks; ++i) task(i);
  }
  size_t most = 0;
};

TEST_CASE("a large call has work for 128 threads, whatever its batch", "[threads]") {
  const auto check = [&](const std::string& layer, const auto&, const bench::Call& call) {
    if (call.inputs[0].size() < 1 << 19 && !layer.ends_with("56_batch1")) return;
    CountingPool pool;
    const KernelsThreadPool lent = kernels::lend(pool);
    const auto plan = call.kernel.prepare(call.inputs, call.attrs, {.threads = 128, .lent_threads = 128});
    plan.run(call.inputs, plan.allocate_outputs(), {.thread_pool = &lent});
    CHECK(pool.most >= 112);  // an even division may leave a few idle
  };
  for_each_call("workloads_scaling.json", true, check, std::span(bench::kColumns).first(2));
}

TEST_CASE("a kernel takes fewer threads before it exceeds workspace_limit") {
  const Axis same{56, 3, 1, 1, 1, 1};
  Random random(1);
  for (const char* pass : {"conv_forward", "conv_input_grad", "conv_filter_grad"}) {
    Pass test{.batch = 1, .group_in = 64, .group_out = 64, .axes = {same, same}, .pass = pass};
    test.options.threads = 64;
    const Values inputs = small_integers(test, random);
    CHECK(Call(test, inputs).plan().workspace_bytes() > 1 << 20);
    test.options.workspace_limit = 1 << 20;
    CHECK(Call(test, inputs).plan().workspace_bytes() <= 1 << 20);
    CHECK(check(test, inputs));
  }
}

TEST_CASE("without the oneDNN plugin, every layer of the benchmark has a kernel") {
  const kernels::Runtime alone({.bundled_plugins = false, .plugin_path = false});
  alone.load_plugin(CPU_PLUGIN);
  for (const auto& kernel : alone.kernels()) CHECK(kernel.name != "cpu.onednn");
  for (const nlohmann::json& layer : bench::read_layers(KERNELS_BENCH_DIRECTORY "/workloads.json")) {
    for (const bench::Column& column : bench::kColumns) {
      for (const bench::Call& call : bench::calls_of(alone, layer, column, false)) {
        CHECK_THAT(call.kernel.prepare(call.inputs, call.attrs).summary(), ContainsSubstring("cpu."));
      }
    }
  }
}

}  // namespace
}  // namespace cpu_test
