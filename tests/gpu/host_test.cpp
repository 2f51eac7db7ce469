// The GPU's own kernels on the host, under AddressSanitizer and UndefinedBehaviorSanitizer.
#include <sys/mman.h>

#include <catch2/catch_template_test_macros.hpp>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <cstring>
#include <mutex>
#include <random>

#include "common/divisor.hpp"
#include "gpu/host_plugin.hpp"
#include "gpu/subject.hpp"
#include "operators/contract_cases.hpp"
#include "operators/support.hpp"

namespace kernels::gpu {

Subject open_subject() {
  const Runtime runtime({.plugin_path = false});
  runtime.load_plugin(HOST_PLUGIN);
  return {runtime, kHostBackend};
}

namespace {

// The host's threads say nothing of a GPU's, and would triple the time.
void run_alone(conformance::Case& drawn) { drawn.concurrent = false; }

// Zeros that take up memory only where they are written.
Tensor sparse_tensor(const Shape& shape, const Shape& strides, DType dtype, DLDevice device) {
  const size_t bytes = shape[0] * strides[0] * size_of(dtype);
  void* data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) SKIP("cannot reserve " << bytes << " bytes of address space");
  return {data, dtype, shape, strides, device, 0, std::shared_ptr<void>(data, [bytes](void* own) {
            munmap(own, bytes);
          })};
}

Tensor last_sample(const Tensor& tensor) {
  Shape shape = tensor.shape();
  const int64_t offset = (std::exchange(shape[0], 1) - 1) * tensor.strides()[0];
  return {tensor.data<float>() + offset, DType::float32, shape, tensor.strides()};
}

}  // namespace

TEST_CASE("the conformance set passes") { check_suites(open_subject(), {.cases = 12}, run_alone); }

TEST_CASE("the cases of the accuracy contract pass") {
  static std::once_flag loaded;
  std::call_once(loaded, [] { tests::runtime().load_plugin(HOST_PLUGIN); });
  tests::check_contract_cases(kHostBackend);
}

TEST_CASE("the conformance set passes with 64-bit indices") {
  kernels_set_cache_limit(0);
  setenv(kAlwaysWideVariable, "1", 1);
  check_suites(open_subject(), {.seed = 2, .cases = 8}, run_alone, "gpu.layer_norm");
  unsetenv(kAlwaysWideVariable);
}

TEST_CASE("the last sample is right on either side of the limits of 32-bit indices") {
  const Runtime runtime = open_subject().runtime;
  const DLDevice device = runtime.device(kHostBackend, kSampledDevice);
  const int64_t elements = GENERATE(kLargestNarrowSize, int64_t{1} << 31, (int64_t{1} << 32) + 1000);
  const Shape shape{elements / (4 * 6 * 6), 4, 6, 6};

  const auto check = [&](const char* op, Layout layout, size_t images, const Attrs& attrs,
                         const Shape& filter = {}) {
    std::vector<Tensor> inputs(images,
                               sparse_tensor(shape, dense_strides(shape, layout), DType::float32, device));
    for (int i = 0; i < 4 * 6 * 6; ++i)
      last_sample(inputs[0]).data<float>()[i] = static_cast<float>(i * 7 % 23);
    std::vector<Tensor> alone(images, last_sample(inputs[0]));
    if (!filter.empty()) {
      inputs.emplace_back(alone[0].data(), DType::float32, filter, Shape(), device);
      alone.emplace_back(alone[0].data(), DType::float32, filter);
    }
    const Tensor like = runtime.op(op).infer(inputs, attrs).at(0);
    const Tensor out = sparse_tensor(like.shape(), like.strides(), DType::float32, device);
    runtime.op(op).run(inputs, {out}, attrs);
    const Tensor expected = runtime.op(op, "reference")(alone, attrs).at(0);
    INFO(op << " on " << elements << " elements");
    CHECK(std::memcmp(last_sample(out).data(), expected.data(), expected.size() * sizeof(float)) == 0);
  };
  check("pool2d", Layout::NHWC, 1, {{"pooling_type", "max"}, {"kernel_size", 3}, {"paddings", 1}});
  check("pool2d_grad", Layout::NHWC, 3,
        {{"pooling_type", "avg"}, {"kernel_size", 2}, {"padding_algorithm", "SAME"}});
  for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
    check("depthwise_conv2d", layout, 1, {{"paddings", 1}}, {4, 1, 3, 3});
    check("depthwise_conv2d_transpose", layout, 1, {{"paddings", 1}}, {4, 1, 3, 3});
  }
  check("unfold", Layout::NCHW, 1, {{"kernel_sizes", 3}, {"strides", 3}});
  const Attrs flip{{"axes", {3}}, {"starts", {-1}}, {"ends", {-7}}, {"strides", {-1}}};
  check("strided_slice", Layout::NCHW, 1, flip);
  check("strided_slice_grad", Layout::NCHW, 2, flip);
}

TEMPLATE_TEST_CASE("a Divisor agrees with division", "", int32_t, int64_t) {
  constexpr TestType kLargest = std::numeric_limits<TestType>::max();
  std::mt19937_64 random(1);
  const auto draw = [&] {
    const auto power = static_cast<TestType>(kLargest >> (random() % (8 * sizeof(TestType) - 1)));
    return random() % 2 == 0 ? power / 2 + 1 + static_cast<TestType>(random() % 2)
                             : static_cast<TestType>(random() % power + 1);
  };
  int wrong = 0;
  for (int i = 0; i < 100000; ++i) {
    const TestType divisor = draw();
    const TestType multiple = kLargest / divisor * divisor;
    for (const TestType dividend : {TestType{0}, draw(), TestType{multiple - 1}, multiple, kLargest}) {
      wrong += Divisor<TestType>(divisor).floor(dividend) == dividend / divisor ? 0 : 1;
    }
  }
  CHECK(wrong == 0);
}

}  // namespace kernels::gpu
