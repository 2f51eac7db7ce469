// Which kernels the benchmark's layers get.
#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <nlohmann/json.hpp>

#include "support.hpp"

namespace dense_test {
namespace {

using kernels::Tensor;

void check_layer(const nlohmann::json& layer, DType dtype, Layout layout) {
  const auto describe = [&](const Shape& shape) {
    return Tensor(nullptr, dtype, shape, kernels::dense_strides(shape, layout));
  };
  kernels::Attrs attrs;
  for (const auto& [name, value] : layer["attrs"].items()) {
    attrs.push_back(value.is_array() ? kernels::Attr(name, value.get<Shape>())
                                     : kernels::Attr(name, value.get<int64_t>()));
  }
  const std::string op = layer["op"];
  const Tensor x = describe(layer["x"].get<Shape>()), filter = describe(layer["filter"].get<Shape>());
  const Tensor out = runtime().op(op).infer({x, filter}, attrs).front();
  for (const auto& lines :
       {runtime().op(op, "cpu").explain({x, filter}, attrs, {.threads = 2}),
        runtime().op(op + "_grad", "cpu").explain({x, filter, out}, attrs, {.threads = 2})}) {
    int chosen = 0;
    for (const kernels::Explanation& line : lines) {
      if (line.outcome != KERNELS_STEP_CHOSEN) continue;
      INFO(layer["name"] << ' ' << dtype << ' ' << layout << ": " << line.op << " on " << line.kernel << ", "
                         << line.detail);
      ++chosen;
      CHECK(line.detail.find("ref") == std::string::npos);
      // A transformed filter and each thread's tiles, whatever the batch.
      CHECK(line.workspace_bytes <= (4 * filter.size() + (1 << 21)) * sizeof(double));
    }
    CHECK(chosen > 0);
  }
}

TEST_CASE("no benchmark layer gets a reference implementation of oneDNN's, or a vast workspace") {
  for (const auto& layer : nlohmann::json::parse(std::ifstream(KERNELS_BENCH_DIRECTORY "/workloads.json"))) {
    if (!layer["op"].get<std::string>().starts_with("conv")) continue;
    for (const DType dtype : kernels::kFloats.list()) {
      for (const Layout layout : kLayouts) check_layer(layer, dtype, layout);
    }
  }
}

}  // namespace
}  // namespace dense_test
