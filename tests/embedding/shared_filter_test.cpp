// Packed filters that plans of several input sizes share.
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cstring>
#include <future>
#include <map>

#include "reliability/samples.hpp"

namespace kernels::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// Knows how many bytes are in use.
struct Heap {
  std::map<void*, size_t> blocks;
  KernelsAllocator allocator{this,
                             [](void* self, DLDevice, size_t bytes, void*) {
                               void* data = ::operator new(bytes, std::align_val_t{64});
                               static_cast<Heap*>(self)->blocks[data] = bytes;
                               return data;
                             },
                             [](void* self, DLDevice, void* data, void*) {
                               static_cast<Heap*>(self)->blocks.erase(data);
                               ::operator delete(data, std::align_val_t{64});
                             }};

  size_t bytes() const {
    size_t total = 0;
    for (const auto& [data, size] : blocks) total += size;
    return total;
  }
};

Tensor image(const Runtime& runtime, int64_t channels, int64_t size, DType dtype = DType::float32,
             Layout layout = Layout::NHWC) {
  return random_tensor(runtime, {1, channels, size, size}, dtype, layout);
}

TEST_CASE("plans with a shared filter give their results after the original is gone") {
  struct Layer {
    const char* op;
    Shape filter;
    int64_t groups;
    const char* kernel;
  };
  const Layer layer = GENERATE(
      Layer{"conv2d", {24, 16, 3, 3}, 1, ""}, Layer{"conv2d", {24, 16, 1, 1}, 1, ""},
      Layer{"conv2d", {16, 1, 3, 3}, 16, ""}, Layer{"conv2d", {16, 2, 3, 3}, 8, ""},
      Layer{"conv2d", {2, 16, 3, 3}, 1, ""}, Layer{"conv2d_transpose", {16, 24, 3, 3}, 1, ""},
      Layer{"conv2d", {16, 16, 3, 3}, 1, "cpu.onednn"}, Layer{"conv2d", {16, 16, 3, 3}, 1, "cpu.winograd"});
  const DType dtype = *layer.kernel != '\0' ? DType::float32 : GENERATE(DType::float32, DType::bfloat16);
  const Layout layout = GENERATE(Layout::NCHW, Layout::NHWC);
  const bool finite = GENERATE(true, false);
  const Runtime runtime;
  const Kernel conv = runtime.find(layer.op);
  const Attrs attrs{{"groups", layer.groups}, {"paddings", layer.filter[2] / 2}};
  const Tensor filter = random_tensor(runtime, layer.filter, dtype, layout);
  if (!finite) std::memset(filter.data(), 0xFF, size_of(dtype));

  std::vector<std::tuple<Tensor, Plan, size_t>> planned;
  {
    const SharedFilter shared(filter);
    for (const int64_t size : {40, 17, 24}) {
      const Tensor x = image(runtime, 16, size, dtype, layout);
      const Plan own = conv.prepare({x, filter}, attrs, {.constant_filter = true, .kernel = layer.kernel});
      planned.emplace_back(
          x, conv.prepare({x, filter}, attrs, {.kernel = layer.kernel, .shared_filter = &shared}),
          digest(own({x, filter})));
    }
  }
  std::memset(filter.data(), 0x55, filter.size() * size_of(dtype));
  for (const auto& [x, plan, expected] : planned) {
    INFO(plan.summary());
    CHECK(digest(plan({x})) == expected);
    CHECK(digest(plan({x, filter})) == expected);
    CHECK(digest(plan({x, plan.input(1)})) == expected);
  }
}

TEST_CASE("eight sizes hold one packed filter, which goes with its last user") {
  const Runtime usual;
  Heap heap;
  const Runtime runtime({.allocator = &heap.allocator});
  const Tensor dense = random_tensor(usual, {128, 128, 3, 3}, DType::float32);
  const Tensor filter = std::array{dense, dense.view(dense.shape(), {1152, 9, -3, -1}, 8),
                                   misaligned(dense, 1)}[GENERATE(0, 1, 2)];
  const size_t weights = filter.size() * sizeof(float);

  std::optional<SharedFilter> shared(std::in_place, filter);
  std::vector<Plan> plans;
  for (int64_t size = 8; size <= 64; size += 8) {
    const Tensor x = image(usual, 128, size, DType::float32, size % 16 == 0 ? Layout::NHWC : Layout::NCHW);
    plans.push_back(
        runtime.op("conv2d").prepare({x, filter}, {{"paddings", 1}}, {.shared_filter = &*shared}));
    CHECK(plans.back().memory().shared_bytes == shared->bytes());
    CHECK(plans.back().memory().own_bytes < weights / 10);
  }
  CHECK(heap.bytes() == shared->bytes());
  CHECK((heap.bytes() >= weights && heap.bytes() < weights + 64));

  const Tensor x = image(usual, 128, 8, DType::float32, Layout::NCHW);
  const Tensor plain = usual.copy_to(filter, kHost);
  CHECK(digest(plans[0]({x})) == digest(usual.op("conv2d")({x, plain}, {{"paddings", 1}})));
  CHECK(runtime.op("conv2d").prepare({x, plain}, {}, {.constant_filter = true}).memory().own_bytes > weights);

  plans.erase(plans.begin() + 1, plans.end());
  shared.reset();
  CHECK(heap.bytes() >= weights);
  plans.clear();
  CHECK(heap.bytes() == 0);
}

TEST_CASE("threads may plan with one shared filter at once") {
  const Runtime runtime;
  const Tensor filter = random_tensor(runtime, {256, 128, 3, 3}, DType::float32), x = image(runtime, 128, 8);
  const SharedFilter shared(filter);
  std::vector<std::future<size_t>> results(4);
  for (auto& result : results) {
    result = std::async(std::launch::async, [&] {
      return digest(
          runtime.op("conv2d").prepare({x, filter}, {}, {.threads = 1, .shared_filter = &shared})({x}));
    });
  }
  const size_t expected = digest(runtime.op("conv2d")({x, filter}, {}, {.threads = 1}));
  for (auto& result : results) CHECK(result.get() == expected);
  CHECK(shared.bytes() == filter.size() * sizeof(float));
}

TEST_CASE("one filter may serve a convolution and its adjoint") {
  const Runtime runtime;
  const Tensor filter = random_tensor(runtime, {16, 16, 3, 3}, DType::float32), x = image(runtime, 16, 8);
  const SharedFilter shared(filter);
  for (const char* op : {"conv2d", "conv2d_transpose"}) {
    CHECK(digest(runtime.op(op).prepare({x, filter}, {}, {.shared_filter = &shared})({x})) ==
          digest(runtime.op(op)({x, filter})));
  }
}

TEST_CASE("a plan tells its inputs") {
  const Runtime runtime;
  const Tensor x = image(runtime, 4, 5), filter = random_tensor(runtime, {2, 4, 3, 3}, DType::float32);
  const Plan plan = runtime.op("conv2d").prepare({x, filter});
  CHECK(Tensor(*plan.input(0)).strides() == x.strides());
  CHECK(Tensor(*plan.input(1)).shape() == filter.shape());
  CHECK(plan.input(0)->data == nullptr);
  CHECK((plan.input(2) == nullptr && plan.input(KERNELS_MAX_TENSORS) == nullptr));
}

TEST_CASE("misuse of a shared filter is an error that names the cause") {
  const Runtime runtime;
  const Tensor x = image(runtime, 4, 5), filter = random_tensor(runtime, {4, 4, 3, 3}, DType::float32);
  const Tensor other = runtime.copy_to(filter, kHost), described(nullptr, DType::float32, filter.shape());
  const SharedFilter shared(filter);
  const Options options{.shared_filter = &shared};
  const Kernel conv = runtime.op("conv2d");
  CHECK_THROWS_WITH(SharedFilter(described), ContainsSubstring("needs its data"));
  CHECK_THROWS_WITH(SharedFilter(nullptr), ContainsSubstring("the filter is null"));
  for (const Tensor& wrong : {other, described, filter.view({4, 4, 1, 1})}) {
    CHECK_THROWS_WITH(conv.prepare({x, wrong}, {}, options),
                      ContainsSubstring("not the tensor that shared_filter was made for"));
  }
  CHECK_THROWS_WITH(runtime.op("add").prepare({x, x}, {}, options),
                    ContainsSubstring("the call has no filter"));
  CHECK_NOTHROW(conv({x, filter}));
  CHECK_THROWS_WITH(conv({x, filter}, {}, options),
                    ContainsSubstring("shared_filter is for kernels_prepare"));
  CHECK(shared.bytes() == 0);
  CHECK_THROWS_WITH(conv.prepare({x, filter}, {}, options)({x, other}),
                    ContainsSubstring("not the one that the plan was prepared with"));
}

}  // namespace
}  // namespace kernels::testing
