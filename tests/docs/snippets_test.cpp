// Compiles and runs the manual's C++ snippets, which CMake has copied to the .inc files.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstdio>
#include <kernels/graph.hpp>

namespace {

using kernels::DType;
using kernels::Tensor;

Tensor ones(const kernels::Shape& shape) {
  const Tensor tensor = kernels::Runtime().empty(shape, DType::float32);
  std::fill_n(tensor.data<float>(), tensor.size(), 1.0F);
  return tensor;
}

float first(const Tensor& tensor) { return tensor.data<float>()[0]; }

TEST_CASE("the snippets of calls and plans") {
#include "api_0.inc"
  const Tensor x = ones({1, 2, 5, 5}), filter = ones({3, 2, 3, 3}), out_grad = ones({1, 3, 2, 2});
  const Tensor x_grad = ones(x.shape()), filter_grad = ones(filter.shape());
#include "api_1.inc"
  CHECK((first(results[0]) == 3 && first(filter_grad) == 4 && first(bias_grad) == 4));
  CHECK((shapes[0].shape() == x.shape() && !steps.empty()));
#include "api_2.inc"
#include "plugins_2.inc"
  CHECK(first(x_grad) == 3);
}

TEST_CASE("the snippet of graphs") {
  const kernels::Runtime runtime;
  const Tensor image = ones({1, 3, 5, 5}), filter = ones({4, 3, 3, 3});
#include "graph_0.inc"
  CHECK(first(out) == 28);
}

struct ThreadPool {
  explicit ThreadPool(int /*threads*/) {}
  void parallel_for(size_t tasks, const auto& task) {
    for (size_t i = 0; i < tasks; ++i) task(i);
  }
};

TEST_CASE("the snippets of embedding") {
#include "api_3.inc"
  const kernels::Kernel conv = runtime.op("conv2d");
  const kernels::Attrs attrs{{"paddings", 1}};
  const Tensor filter = ones({4, 2, 3, 3}), bias = ones({4}), x = ones({1, 2, 8, 8}), y = ones({1, 4, 8, 8});
#include "api_4.inc"
  CHECK(first(y) == 8);
  const Tensor x_96 = ones({1, 2, 96, 96}), y_96 = ones({1, 4, 96, 96});
  const Tensor x_224 = ones({1, 2, 224, 224}), y_224 = ones({1, 4, 224, 224});
#include "api_5.inc"
  CHECK((first(y_96) == 9 && first(y_224) == 8));
}

TEST_CASE("the snippets of plugins") {
  const kernels::Runtime runtime;
  runtime.load_plugin(PLUGIN_FILE);
  const bool is_constant = GENERATE(false, true);
  const Tensor x = ones({1, 1, 1, 1}), filter = ones({1, 1, 1, 1});
  *filter.data<float>() = 5;
  const kernels::Plan plan = runtime.op("conv2d").prepare({x, filter}, {}, {.constant_filter = is_constant});
  CHECK(plan.summary().ends_with(is_constant ? "careless" : "manual"));
  CHECK(first(plan({x, filter})[0]) == 5);
  CHECK(first(runtime.op("conv2d")({x, filter}, {}, {.kernel = "manual"})[0]) == 5);
  CHECK(first(runtime.op("residual")({ones({1, 1, 2, 2}), ones({1, 1, 3, 3})}, {},
                                     {.kernel = "cpu.direct"})[0]) == 5);
}

}  // namespace
