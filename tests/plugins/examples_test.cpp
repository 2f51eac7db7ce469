// The two example plugins, on top of the CPU backend.
#include <cmath>
#include <numeric>

#include "support.hpp"

namespace kernels::test {
namespace {

Runtime runtime_and(const char* example) {
  Runtime runtime({.plugin_path = false});
  runtime.load_plugin(example);
  return runtime;
}

TEST_CASE("the C example takes global averages from the CPU backend, and declines other windows") {
  const Runtime runtime = runtime_and(C_EXAMPLE_FILE);
  const Tensor x = runtime.empty({1, 2, 2, 2}, DType::float32);
  std::iota(x.data<float>(), x.data<float>() + x.size(), 0.0F);
  const Plan global = runtime.op("pool2d").prepare({x}, {{"pooling_type", "avg"}, {"global_pooling", true}});
  CHECK(global.summary() == "pool_avg: example.global_average");
  CHECK(global({x})[0].data<float>()[1] == 5.5F);
  const Plan rows = runtime.op("pool2d").prepare({x}, {{"pooling_type", "avg"}, {"kernel_size", {1, 2}}});
  CHECK_THAT(rows.summary(), ContainsSubstring("pool_avg: cpu."));
  CHECK(rows({x})[0].data<float>()[1] == 2.5F);
}

TEST_CASE("the C example has a device, on which its kernel runs") {
  const Runtime runtime = runtime_and(C_EXAMPLE_FILE);
  std::array values{1.0F, 2.0F, 4.0F, 8.0F};
  const Tensor x =
      runtime.copy_to(Tensor(values.data(), DType::float32, {1, 2, 1, 2}), runtime.device("example"));
  const Tensor out = runtime.op("pool2d")({x}, {{"pooling_type", "avg"}, {"global_pooling", true}})[0];
  CHECK(out.device().device_type == x.device().device_type);
  CHECK(runtime.copy_to(out, kHost).data<float>()[1] == 6);
}

TEST_CASE("the C++ example defines swiglu, whose gradient agrees with finite differences") {
  const Runtime runtime = runtime_and(OP_EXAMPLE_FILE);
  std::array values{0.5, -1.0, 2.0, 3.0, -0.25, 1.5, -2.0, 0.75};
  std::array weights{1.0, -2.0, 0.5, 3.0};
  const Tensor x(values.data(), DType::float64, {2, 4});
  const Attrs attrs{{"beta", 1.5}};
  const Tensor out = runtime.op("swiglu")({x}, attrs)[0];
  CHECK(out.shape() == Shape{2, 2});
  CHECK(std::abs(out.data<double>()[3] - 1.5 * 0.75 / (1 + std::exp(-1.5 * 1.5))) < 1e-14);

  const Tensor out_grad(weights.data(), DType::float64, out.shape());
  const Tensor x_grad = runtime.op(runtime.schema("swiglu").gradient)({x, out_grad}, attrs)[0];
  const auto loss_at = [&](double& value, double step) {
    const double before = std::exchange(value, value + step);
    runtime.op("swiglu").run({x}, {out}, attrs);
    value = before;
    return std::inner_product(weights.begin(), weights.end(), out.data<double>(), 0.0);
  };
  for (size_t i = 0; i < values.size(); ++i) {
    CHECK(std::abs((loss_at(values[i], 1e-6) - loss_at(values[i], -1e-6)) / 2e-6 - x_grad.data<double>()[i]) <
          1e-7);
  }

  CHECK(runtime.op("swiglu")({x.view({0, 4})})[0].shape() == Shape{0, 2});
  CHECK_THAT(error_of([&] { runtime.op("swiglu")({x.view({3})}); }).what(), ContainsSubstring("even extent"));
  CHECK_THAT(error_of([&] { runtime.op("swiglu_grad")({x, x}); }).what(), ContainsSubstring("shape of out"));
}

}  // namespace
}  // namespace kernels::test
