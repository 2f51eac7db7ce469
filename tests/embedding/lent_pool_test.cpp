// The CPU kernels on a pool that the caller lends.
#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <cfenv>
#include <filesystem>
#include <functional>
#include <future>
#include <set>
#include <thread>
#include <utility>

#include "conformance/trial.hpp"
#include "reliability/samples.hpp"

namespace kernels::testing {
namespace {

using Catch::Matchers::ContainsSubstring;

// Runs the tasks one by one, from the last to the first.
struct BackwardPool {
  size_t regions = 0;
  size_t most_tasks = 0;

  void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    ++regions;
    most_tasks = std::max(most_tasks, tasks);
    while (tasks > 0) task(--tasks);
  }
};

// Gives each task a new thread, in the default rounding mode.
struct FreshThreads {
  static void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    std::vector<std::jthread> threads;
    threads.reserve(tasks);
    for (size_t i = 0; i < tasks; ++i) {
      threads.emplace_back([&task, i] {
        std::fesetround(FE_TONEAREST);
        task(i);
      });
    }
  }
};

int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

TEST_CASE("every CPU kernel gives the same bits on a lent pool as on OpenMP") {
  using namespace conformance;
  BackwardPool pool;
  const KernelsThreadPool lent = lend(pool);
  const Runtime usual, lending({.thread_pool = &lent, .lent_threads = 7});
  std::set<std::string> unseen;
  for (const KernelInfo& kernel : usual.kernels()) {
    if (kernel.backend == "cpu" && kernel.name != "cpu.onednn") unseen.insert(kernel.name);
  }

  // Draws cases until each kernel has had several tasks in one.
  for (int64_t index = 0; index < 400 && (index < 3 || !unseen.empty()); ++index) {
    for (const std::string& op : usual.ops()) {
      const std::vector<DType> dtypes = kFloats.list();
      Case drawn = generate_case(
          usual, {op, dtypes[index % dtypes.size()], 1, index, {.large = index >= 3 && index % 2 == 1}});
      if (drawn.damage != Damage::none) continue;
      drawn.options.threads = 2 + static_cast<int>(index % 6);
      drawn.options.constant_filter = false;
      drawn.options.allow_winograd = true;
      const auto prepare = [&](const Runtime& runtime) {
        return runtime.op(op).prepare(descriptors(drawn.inputs, kHost), drawn.attrs, drawn.options,
                                      descriptors(drawn.outputs, kHost));
      };
      const Plan on_openmp = prepare(usual), on_pool = prepare(lending);
      const std::string summary = on_openmp.summary();
      const auto is_used = [&](const std::string& name) {
        return mentions(summary + " ", name + " ") || mentions(summary, name + ";");
      };
      if (is_used("cpu.onednn") || (index >= 3 && std::ranges::none_of(unseen, is_used))) continue;

      INFO(describe(drawn) << "\n" << summary);
      const Arrays inputs = make_inputs(usual, drawn);
      const auto results = [&](const Plan& plan) {
        const Trial trial({usual, kHost, nullptr, Placement::guarded, std::byte{0xFF}}, drawn, inputs);
        trial.run(plan);
        return trial.results();
      };
      pool = {};
      const Arrays expected = results(on_openmp), got = results(on_pool);
      for (size_t i = 0; i < got.size(); ++i) REQUIRE(is_same(got[i].bytes, expected[i].bytes));
      REQUIRE(std::cmp_less_equal(pool.most_tasks, drawn.options.threads));
      if (pool.most_tasks > 1) std::erase_if(unseen, is_used);
    }
  }
  CAPTURE(unseen);
  CHECK(unseen.empty());
}

TEST_CASE("with a lent pool, no thread is started to plan, pack, run or copy") {
  BackwardPool pool;
  const KernelsThreadPool lent = lend(pool);
  const Runtime runtime({.thread_pool = &lent, .lent_threads = 4});
  // OpenMP keeps a team for each thread, so a new one has none yet.
  const auto started = [&] {
    const int64_t before = thread_count();
    for (const Sample& sample : samples(runtime, "cpu", 48)) {
      sample.call();
      sample.kernel.prepare(sample.inputs, sample.attrs, {.constant_filter = true})(sample.inputs);
    }
    const Tensor x = random_tensor(runtime, {8, 32, 32, 32}, DType::float32, Layout::NHWC);
    runtime.op("conv2d")({x, random_tensor(runtime, {32, 32, 3, 3}, DType::float32)}, {},
                         {.kernel = "cpu.onednn"});
    return thread_count() - before;
  };
  CHECK(std::async(std::launch::async, started).get() <= 0);
  CHECK(pool.most_tasks == 4);
}

TEST_CASE("the pool may come with each run, and with the planning") {
  const Runtime runtime;
  const Tensor x = random_tensor(runtime, {2, 128, 16, 16}, DType::float32);
  const Tensor filter = random_tensor(runtime, {128, 128, 3, 3}, DType::float32);
  const Kernel conv = runtime.find("conv2d");
  const size_t expected =
      digest(conv.prepare({x, filter}, {}, {.threads = 3, .constant_filter = true})({x, filter}));

  BackwardPool planning, running;
  const KernelsThreadPool for_planning = lend(planning), for_running = lend(running);
  const Plan plan = conv.prepare({x, filter}, {},
                                 {.constant_filter = true, .lent_threads = 3, .thread_pool = &for_planning});
  CHECK(std::exchange(planning.regions, 0) > 0);
  CHECK(digest(plan({x, filter}, {.thread_pool = &for_running})) == expected);
  CHECK((planning.regions == 0 && running.most_tasks == 3));

  // A cached plan keeps neither pool.
  for (BackwardPool* pool : {&planning, &running}) {
    *pool = {};
    const KernelsThreadPool lent = lend(*pool);
    conv({x, filter}, {}, {.lent_threads = 3}, {.thread_pool = &lent});
    CHECK(pool->regions > 0);
  }
}

TEST_CASE("the threads of a lent pool compute in the caller's rounding mode") {
  const Runtime runtime;
  FreshThreads pool;
  const KernelsThreadPool lent = lend(pool);
  const Tensor x = random_tensor(runtime, {8, 16, 64, 64}, DType::float32);
  const Attrs attrs{{"pooling_type", "avg"}, {"kernel_size", 3}};
  const Plan alone = runtime.op("pool2d").prepare({x}, attrs, {.threads = 1});
  const Plan together = runtime.op("pool2d").prepare({x}, attrs, {.lent_threads = 4});
  const size_t nearest = digest(alone({x}));
  std::fesetround(FE_UPWARD);
  const size_t expected = digest(alone({x})), got = digest(together({x}, {.thread_pool = &lent}));
  std::fesetround(FE_TONEAREST);
  CHECK(got == expected);
  CHECK(got != nearest);
}

TEST_CASE("misuse of a lent pool is an error that names the cause") {
  const Runtime runtime;
  BackwardPool pool;
  const KernelsThreadPool lent = lend(pool), broken{};
  const Tensor x = random_tensor(runtime, {1, 1, 2, 2}, DType::float32);
  const Kernel add = runtime.op("add");
  CHECK_THROWS_WITH(add({x, x}, {}, {.lent_threads = 2}),
                    ContainsSubstring("made for 2 lent threads, but neither"));
  CHECK_THROWS_WITH(add({x, x}, {}, {}, {.thread_pool = &lent}), ContainsSubstring("set lent_threads"));
  CHECK_NOTHROW(add({x, x}));
  CHECK_THROWS_WITH(add({x, x}, {}, {.thread_pool = &lent}), ContainsSubstring("set lent_threads"));
  CHECK_THROWS_WITH(add({x, x}, {}, {.lent_threads = 2}, {.thread_pool = &broken}),
                    ContainsSubstring("parallel_for is null"));
  CHECK_THROWS_WITH(add({x, x}, {}, {.lent_threads = -1}), ContainsSubstring("lent_threads is -1"));
  CHECK_THROWS_WITH(Runtime({.thread_pool = &lent}), ContainsSubstring("set lent_threads"));
  CHECK_NOTHROW(add({x, x}, {}, {.lent_threads = 1}));
}

}  // namespace
}  // namespace kernels::testing
