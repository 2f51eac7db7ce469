// What the host does for a stranger's kernel: threads, shared filters, and what kind of pass it has.
#include <thread>

#include "mock_device.hpp"

namespace kernels::test {
namespace {

using namespace plugin;

struct CountingPool {
  size_t tasks_run = 0;

  void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    for (; tasks > 0; ++tasks_run) task(--tasks);
  }
};

// Each element of the output is a task. It is the problem's thread count, negated on another thread.
struct ShowThreads {
  explicit ShowThreads(const Problem& /*problem*/) {}

  void run(const Run& run) const {
    const std::thread::id caller = std::this_thread::get_id();
    run.parallel_for(element_count(run.problem().output(0)), [&](size_t i) {
      run.output<float>(0)[i] =
          static_cast<float>(run.problem().threads() * (std::this_thread::get_id() == caller ? 1 : -1));
    });
  }
};

KernelsKernel show_threads(const char* backend, uint32_t flags) {
  return kernel<ShowThreads>("show", "add", backend, Layout::ALL_LAYOUT, {DType::float32}, 0, flags);
}

TEST_CASE("a stranger's kernel runs on the CPU backend's threads, or on lent ones") {
  const Runtime runtime({.plugin_path = false});
  if (error_of([&] { runtime.probe("cpu"); }).status() != KERNELS_OK) SKIP("the CPU plugin is not built");
  runtime.load_plugin(plugin_file(table_of("show", {show_threads("cpu", KERNELS_USES_THREAD_POOL)})));
  const Tensor x = counting({1, 1, 1, 4});
  CHECK(elements(runtime.op("add")({x, x}, {}, {.threads = 2})[0]) == std::vector<float>{2, -2, 2, -2});
  CHECK(elements(runtime.op("add")({x, x}, {}, {.threads = 1})[0]) == std::vector<float>(4, 1));

  CountingPool pool;
  const KernelsThreadPool lent = lend(pool);
  CHECK(elements(runtime.op("add")({x, x}, {}, {.lent_threads = 2}, {.thread_pool = &lent})[0]) ==
        std::vector<float>(4, 2));
  CHECK(pool.tasks_run == 4);
}

TEST_CASE("a kernel that may start threads of its own gets one where threads are lent") {
  const Kernel add = runtime_with({table_of("show", {show_threads("toy", 0)}, {kToy})}).op("add", "toy");
  const Tensor x = counting({1, 1, 1, 2});
  CHECK(elements(add({x, x}, {}, {.threads = 5})[0]) == std::vector<float>{5, 5});
  CHECK(elements(add({x, x}, {}, {.lent_threads = 5})[0]) == std::vector<float>{1, 1});
}

int packed = 0;

// Keeps the first weight, doubled, and gives it as its first result.
struct Doubling {
  const float* doubled;

  explicit Doubling(const Problem& problem) {
    const DLTensor& filter = problem.input(1);
    doubled = static_cast<const float*>(share_filter(problem, "doubled", sizeof(float), [&](void* to) {
      ++packed;
      *static_cast<float*>(to) =
          2 * *static_cast<const float*>(kernels_address({filter.data, filter.byte_offset}));
    }));
  }
  bool keeps_filter() const { return true; }
  void run(const Run& run) const { *run.output<float>(0) = *doubled; }
};

TEST_CASE("a stranger's kernel packs a shared filter once") {
  const Kernel conv = runtime_with({table_of("toy",
                                             {kernel<Doubling>("doubling", "conv_forward", "toy",
                                                               Layout::ALL_LAYOUT, {DType::float32})},
                                             {kToy})})
                          .op("conv2d", "toy");
  const Tensor filter = counting({1, 1, 1, 1}, 21);
  const SharedFilter shared(filter);
  packed = 0;
  for (const int64_t size : {1, 2, 3}) {
    const Tensor x = counting({1, 1, size, size});
    CHECK(elements(conv.prepare({x, filter}, {}, {.shared_filter = &shared})({x})[0])[0] == 42);
  }
  CHECK(packed == 1);
  CHECK(shared.bytes() == sizeof(float));
  CHECK_THAT(error_of([&] { conv.prepare({filter, filter}); }).what(),
             ContainsSubstring("share_filter, which needs a constant one"));
}

TEST_CASE("on a device, the host keeps a shared filter for a kernel that reads it") {
  KernelsPlugin mock = mock_plugin(true);
  KernelsKernel reading = stub("reading", "conv_forward");
  reading.backend = "mock";
  reading.run = [](const void*, const KernelsRun* run, KernelsMessage*) -> KernelsStatus {
    for (const int64_t i : {0, 1}) mock_device().at(run->outputs[0], i) = mock_device().at(run->inputs[1], i);
    return KERNELS_OK;
  };
  const Runtime runtime = runtime_with({mock, table_of("reading", {reading})});
  const Tensor x = runtime.copy_to(counting({1, 1, 1, 1}), kMock);
  for (const int64_t stride : {1, 2}) {
    std::optional<Plan> plan;
    {
      const Tensor filter = runtime.copy_to(counting({4}), kMock).view({2, 1, 1, 1}, {stride, 1, 1, 1}, 1);
      const SharedFilter shared(filter);
      plan = runtime.op("conv2d").prepare({x, filter}, {}, {.shared_filter = &shared});
    }
    runtime.synchronize(kMock);
    CHECK(elements(runtime.copy_to((*plan)({x})[0], kHost)) == std::vector<float>{2, 2.0F + stride});
  }
}

TEST_CASE("an allocator can leave a device to its backend") {
  static int served = 0;
  static constexpr KernelsAllocator kHostOnly{
      nullptr,
      [](void*, DLDevice, size_t bytes, void*) {
        return ++served, ::operator new(bytes, std::align_val_t{64});
      },
      [](void*, DLDevice, void* data, void*) { ::operator delete(data, std::align_val_t{64}); }};
  const auto serves = [](void*, DLDevice device) -> int32_t { return device.device_type == kDLCPU; };
  const Runtime runtime(
      {.bundled_plugins = false, .plugin_path = false, .allocator = &kHostOnly, .allocator_serves = serves});
  runtime.load_plugin(plugin_file(mock_plugin(false)));
  runtime.empty({4}, DType::float32, kMock);
  runtime.synchronize(kMock);
  CHECK((served == 0 && mock_device().allocations == 1 && mock_device().buffers.empty()));
  runtime.empty({4}, DType::float32);
  CHECK((served == 1 && mock_device().allocations == 1));
  CHECK_THAT(error_of([&] { Runtime({.allocator_serves = serves}); }).what(),
             ContainsSubstring("but no allocator"));
}

TEST_CASE("a problem tells its direction and its reducer") {
  static std::vector<std::pair<Direction, Reducer>> seen;
  std::vector<KernelsKernel> kernels;
  for (const char* pass : {"conv_forward", "conv_input_grad", "conv_filter_grad", "pool_avg", "pool_lp_grad",
                           "columns_to_image", "add"}) {
    kernels.push_back(stub("noting", pass));
    kernels.back().prepare = [](const KernelsProblem* raw, KernelsPrepared*,
                                KernelsMessage*) -> KernelsStatus {
      seen.emplace_back(Problem(*raw).direction(), Problem(*raw).reducer());
      CHECK(kernels_find_attr(raw, "no such") == nullptr);
      return KERNELS_OK;
    };
  }
  const Runtime runtime = runtime_with({table_of("toy", kernels, {kToy})});
  const Tensor x = descriptor({1, 1, 1, 1});
  runtime.op("conv2d_transpose", "toy").prepare({x, x});
  runtime.op("conv2d_grad", "toy").prepare({x, x, x}, {}, {.outputs = {"filter_grad"}});
  runtime.op("pool2d", "toy").prepare({x}, {{"pooling_type", "avg"}, {"kernel_size", 1}});
  runtime.op("lp_pool2d_grad", "toy").prepare({x, x, x}, {{"kernel_size", 1}});
  runtime.op("fold", "toy").prepare({descriptor({1, 1, 1})}, {{"output_sizes", 1}, {"kernel_sizes", 1}});
  runtime.op("add", "toy").prepare({x, x});
  CHECK(seen == decltype(seen){{Direction::input_grad, Reducer::none},
                               {Direction::filter_grad, Reducer::none},
                               {Direction::forward, Reducer::average},
                               {Direction::input_grad, Reducer::lp},
                               {Direction::input_grad, Reducer::none},
                               {Direction::none, Reducer::none}});
}

}  // namespace
}  // namespace kernels::test
