// The device half of the interface: memory, streams and packing through a backend's own functions.
#include <algorithm>
#include <numeric>
#include <random>

#include "mock_device.hpp"

namespace kernels::test {
namespace {

constexpr int64_t kCapacity = 4000;

// A buffer that holds first, first + 1, and so on.
Tensor counting(const Runtime& runtime, DLDevice device, float first, void* stream = nullptr) {
  const Tensor host = runtime.empty({kCapacity}, DType::float32);
  std::iota(host.data<float>(), host.data<float>() + kCapacity, first);
  return runtime.copy_to(host, device, Layout::NCHW, stream);
}

// Its axes lie in any order, and half of the time also backwards or with gaps.
Tensor random_view(std::mt19937& random, const Tensor& buffer, const Shape& shape) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random);
  const bool odd = random() % 2 == 0;
  Shape strides(shape.size());
  int64_t offset = random() % 5;
  int64_t step = 1;
  for (const size_t axis : order) {
    if (odd && random() % 3 == 0) step *= 2;
    strides[axis] = odd && random() % 3 == 0 ? -step : step;
    if (strides[axis] < 0) offset += step * (shape[axis] - 1);
    step *= shape[axis];
  }
  return buffer.view(shape, strides, offset);
}

Shape random_shape(std::mt19937& random, size_t rank) {
  Shape shape(rank);
  for (int64_t& extent : shape) extent = 1 + random() % 3;
  return shape;
}

// Where the elements of a view are in its buffer.
Shape positions(const Tensor& view) {
  Shape all;
  for_each_offset(view,
                  [&](int64_t offset) { all.push_back(view.dlpack().byte_offset / sizeof(float) + offset); });
  return all;
}

// Runs `write` on a view of a counting buffer. Its i-th element must then be value(i), and nothing else may
// change.
void check_writes(const Runtime& runtime, std::mt19937& random, DLDevice device, const Shape& shape,
                  void* stream, const std::function<void(const Tensor&)>& write,
                  const std::function<float(size_t)>& value) {
  const Tensor buffer = counting(runtime, device, -kCapacity, stream);
  const Tensor view = random_view(random, buffer, shape);
  write(view);
  std::vector<float> expected(kCapacity);
  std::iota(expected.begin(), expected.end(), -kCapacity);
  const Shape written = positions(view);
  for (size_t i = 0; i < written.size(); ++i) expected[written[i]] = value(i);
  const Tensor result = runtime.copy_to(buffer, kHost, Layout::NCHW, stream);
  CAPTURE(shape, view.strides());
  REQUIRE(std::equal(expected.begin(), expected.end(), result.data<float>()));
}

// Each round works on a stream of its own, and must leave no memory and no work behind.
void for_each_round(const std::function<void(const Runtime&, std::mt19937&, void* stream)>& body) {
  const Runtime runtime = runtime_with({mock_plugin(true)});
  std::mt19937 random(11);
  for (int round = 0; round < 100; ++round) {
    CAPTURE(round);
    body(runtime, random, runtime.create_stream(kMock).get());
    REQUIRE(mock_device().streams.size() == 1);
    REQUIRE(mock_device().streams.at(nullptr).empty());
    REQUIRE(mock_device().buffers.empty());
  }
}

TEST_CASE("kernels_copy moves any view to any view, on and off a device") {
  for_each_round([](const Runtime& runtime, std::mt19937& random, void* stream) {
    const Shape shape = random_shape(random, random() % 5);
    const DLDevice from_device = random() % 2 == 0 ? kMock : kHost;
    const DLDevice to_device = random() % 3 == 0 ? kHost : kMock;
    const Tensor from = random_view(random, counting(runtime, from_device, 0, stream), shape);
    const Shape values = positions(from);
    check_writes(
        runtime, random, to_device, shape, stream, [&](const Tensor& to) { runtime.copy(from, to, stream); },
        [&](size_t i) { return values[i]; });
  });
}

TEST_CASE("kernels_fill_zero clears a view on a device, and nothing around it") {
  for_each_round([](const Runtime& runtime, std::mt19937& random, void* stream) {
    check_writes(
        runtime, random, kMock, random_shape(random, random() % 5), stream,
        [&](const Tensor& view) { runtime.fill_zero(view, stream); }, [](size_t) { return 0; });
  });
}

TEST_CASE("views are packed on the device for a kernel that needs dense tensors") {
  for_each_round([](const Runtime& runtime, std::mt19937& random, void* stream) {
    const Shape shape = random_shape(random, 4);
    const Tensor a = random_view(random, counting(runtime, kMock, 0, stream), shape);
    const Tensor b = random_view(random, counting(runtime, kMock, 0, stream), shape);
    const auto add = [&](const Tensor& out) {
      runtime.op("add").run({a, b}, {out}, {}, {}, {.stream = stream});
    };
    check_writes(runtime, random, kMock, shape, stream, add,
                 [first = positions(a), second = positions(b)](size_t i) { return first[i] + second[i]; });
  });
}

TEST_CASE("a backend without strided_copy takes dense tensors, and explains that it cannot take others") {
  const Runtime runtime = runtime_with({mock_plugin(false)});
  const Tensor dense = counting(runtime, kMock, 0).view({1, 2, 2, 2});
  const Tensor gaps = dense.view(dense.shape(), {16, 8, 4, 2});
  const Tensor sum = runtime.op("add")({dense, dense})[0];
  CHECK(runtime.copy_to(sum, kHost, Layout::NHWC).data<float>()[1] == 8);
  CHECK_THAT(error_of([&] { runtime.op("add")({gaps, dense}); }).what(),
             ContainsSubstring("needs dense tensors") && ContainsSubstring("strided_copy"));
  CHECK_THAT(error_of([&] { runtime.copy_to(gaps, kHost); }).what(), ContainsSubstring("strided_copy"));
  CHECK_THAT(error_of([&] { runtime.fill_zero(gaps); }).what(), ContainsSubstring("strided_copy"));
}

TEST_CASE("handles overlap only with themselves") {
  const Runtime runtime = runtime_with({mock_plugin(true)});
  const Tensor a = counting(runtime, kMock, 0).view({1, 1, 2, 2});
  runtime.op("add").run({a, a}, {a.view(a.shape(), {}, 4)});
  const Tensor shifted = a.view(a.shape(), {}, 3);
  CHECK_THAT(error_of([&] { runtime.op("add").run({a, a}, {shifted}); }).what(),
             ContainsSubstring("overlaps"));
  CHECK_THAT(error_of([&] { runtime.copy(a, shifted); }).what(), ContainsSubstring("overlaps"));
}

TEST_CASE("devices are never changed unasked, and a full one is an error") {
  const Runtime runtime = runtime_with({mock_plugin(true)});
  const Tensor host = runtime.zeros({1, 1, 2, 2}, DType::float32);
  const Tensor device = runtime.copy_to(host, kMock);
  CHECK_THAT(error_of([&] { runtime.op("add")({host, device}); }).what(), ContainsSubstring("mixed devices"));
  CHECK(error_of([&] { runtime.op("add", "mock")({host, host}); }).status() == KERNELS_INVALID_ARGUMENT);
  CHECK_THAT(error_of([&] { runtime.copy_to(device, {kMock.device_type, 1}); }).what(),
             ContainsSubstring("through the host"));
  const Error full = error_of([&] { runtime.empty({1'000'000}, DType::float32, kMock); });
  CHECK(full.status() == KERNELS_OUT_OF_MEMORY);
  CHECK_THAT(full.what(), ContainsSubstring("the card is full"));
}

TEST_CASE("work stays on its stream until that is synchronized") {
  const Runtime runtime = runtime_with({mock_plugin(true)});
  const auto stream = runtime.create_stream(kMock);
  const Tensor x = counting(runtime, kMock, 1);
  runtime.fill_zero(x, stream.get());
  runtime.synchronize(kMock);
  CHECK(mock_device().at({x.dlpack().data, 0}, 0) == 1);
  runtime.synchronize(kMock, stream.get());
  CHECK(mock_device().at({x.dlpack().data, 0}, 0) == 0);
}

struct KeepsMemory {
  std::shared_ptr<void> memory;

  explicit KeepsMemory(const plugin::Problem& problem) : memory(plugin::allocate(problem, 64)) {}
  void run(const plugin::Run& /*run*/) const {}
};

TEST_CASE("the caller's allocator serves outputs, workspaces and what kernels keep") {
  int allocations = 0;
  const KernelsAllocator allocator{
      &allocations,
      [](void* count, DLDevice, size_t bytes, void*) {
        ++*static_cast<int*>(count);
        return mock_device().allocate(bytes);
      },
      [](void*, DLDevice, void* data, void* stream) { mock_device().deallocate(data, stream); }};
  {
    const KernelsKernel keeper =
        plugin::kernel<KeepsMemory>("keeper", "add", "mock", Layout::NCHW, kFloats, 1);
    const Runtime runtime = runtime_with({mock_plugin(true), table_of("keeper", {keeper})}, &allocator);
    const Tensor x = runtime.empty({2, 2, 2, 2}, DType::float32, kMock, Layout::NHWC);
    const Plan plan = runtime.op("add").prepare({x, x});
    CHECK(allocations == 2);
    const std::vector<Tensor> outputs = plan({x, x});
    CHECK(allocations == 4);

    void* workspace = mock_device().allocate(plan.workspace_bytes());
    plan.run({x, x}, outputs, {.workspace = workspace, .workspace_bytes = plan.workspace_bytes()});
    mock_device().deallocate(workspace, nullptr);
    CHECK(allocations == 4);
  }
  mock_device().finish(nullptr);
  CHECK(mock_device().allocations == 0);
  CHECK(mock_device().buffers.empty());
}

TEST_CASE("two vendors never get each other's memory") {
  const KernelsPlugin first = mock_plugin(false);
  const Runtime runtime = runtime_with({first});
  static int allocations = 0;
  KernelsBackend second = first.backends[0];
  second.name = "second";
  second.flags = 0;
  second.allocate = [](int32_t, size_t bytes, void*, void** data, KernelsMessage*) -> KernelsStatus {
    ++allocations;
    *data = mock_device().allocate(bytes);
    return KERNELS_OK;
  };
  const auto load = [&](const KernelsBackend& backend) {
    return error_of([&] { runtime.load_plugin(plugin_file(table_of(backend.name, {}, {backend}))); });
  };
  CHECK_THAT(load(second).what(), ContainsSubstring("give one of them a device type of its own"));
  CHECK(runtime.backends().size() == 1);

  second.device_type = 65536 + 0x1234;
  REQUIRE(load(second).status() == KERNELS_OK);
  runtime.empty({4}, DType::float32, runtime.device("mock"));
  CHECK(allocations == 0);
  runtime.empty({4}, DType::float32, runtime.device("second"));
  CHECK(allocations == 1);

  KernelsBackend same_memory = second;
  same_memory.name = "same_memory";
  CHECK(load(same_memory).status() == KERNELS_OK);

  KernelsBackend cuda = first.backends[0];
  cuda.name = "cuda";
  cuda.device_type = second.device_type = kDLCUDA;
  second.name = "more_cuda";
  CHECK(load(cuda).status() == KERNELS_OK);
  CHECK(load(second).status() == KERNELS_OK);
}

}  // namespace
}  // namespace kernels::test
