// The library as a guest in a process that has its own threads, forks and settings.
#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cfenv>
#include <csignal>
#include <cstdio>
#include <filesystem>
#include <thread>

#include "cpu/platform/flush_to_zero.hpp"
#include "samples.hpp"

namespace kernels::testing {
namespace {

constexpr int64_t kSide = 40;

// Runs `body` in a child, which a hang kills after two minutes.
template <class Body>
bool succeeds_in_child(const Body& body) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(body() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

size_t thread_count() {
  const std::filesystem::directory_iterator tasks("/proc/self/task");
  return static_cast<size_t>(std::distance(begin(tasks), end(tasks)));
}

TEST_CASE("a plan gives the same bits wherever it runs") {
  const Runtime runtime;
  const int usual = omp_get_max_threads();
  for (const Sample& sample : samples(runtime, "cpu", kSide)) {
    CAPTURE(sample.name);
    const Plan plan = sample.prepare(3);
    const auto run = [&] { return digest(plan(sample.inputs)); };
    const size_t expected = run();

    size_t on_other_thread = 0;
    std::thread([&] { on_other_thread = run(); }).join();
    CHECK(on_other_thread == expected);

    for (const int threads : {1, 5}) {
      omp_set_num_threads(threads);
      CHECK(run() == expected);
      CHECK(omp_get_max_threads() == threads);
    }
    omp_set_num_threads(usual);

    // Inside a region a run is serial, which may change the order of a sum but not between two such runs.
    std::array<std::vector<Tensor>, 2> in_region;
#pragma omp parallel for num_threads(2)
    for (size_t i = 0; i < in_region.size(); ++i) in_region[i] = plan(sample.inputs);
    CHECK(digest(in_region[0]) == digest(in_region[1]));
    const std::vector<Tensor> outside = plan(sample.inputs);
    for (size_t i = 0; i < outside.size() && digest(in_region[0]) != expected; ++i) {
      const std::vector<double> a = numbers(runtime, outside[i]);
      const std::vector<double> b = numbers(runtime, in_region[0][i]);
      const double tolerance = outside[i].dtype() == DType::bfloat16 ? 1e-2 : 1e-4;
      CHECK(std::equal(a.begin(), a.end(), b.begin(), [&](double p, double q) {
        return std::abs(p - q) <= tolerance * (10 + std::abs(p));
      }));
    }
  }
}

TEST_CASE("the thread count follows the call, then the runtime, then OpenMP") {
  const Runtime runtime;
  const std::vector<Sample> calls = samples(runtime, "cpu", kSide, {DType::float32});
  const auto threads_after = [&](int asked, int of_runtime, int of_openmp) {
    runtime.set_threads(of_runtime);
    omp_set_num_threads(of_openmp);
    for (const Sample& sample : calls) sample.call(asked);
    return thread_count();
  };
  // A child starts with one thread, and OpenMP keeps those that it has woken.
  CHECK(succeeds_in_child([&] { return threads_after(1, 3, 4) == 1; }));
  CHECK(succeeds_in_child([&] { return threads_after(0, 1, 4) == 1; }));
  CHECK(succeeds_in_child([&] { return threads_after(0, 0, 1) == 1; }));
  CHECK(succeeds_in_child([&] { return threads_after(0, 3, 1) > 1; }));
  CHECK(succeeds_in_child([&] { return threads_after(0, 0, 3) > 1; }));
}

TEST_CASE("a forked child runs threaded kernels, and so does its parent", "[openmp]") {
  const Runtime runtime;
  const std::vector<Sample> calls = samples(runtime, "cpu", kSide, {DType::float32});
  const auto run_all = [&] {
    size_t sum = 0;
    for (const Sample& sample : calls) sum += sample.call(2);
    return sum;
  };
  const size_t expected = run_all();
  CHECK(succeeds_in_child(
      [&] { return run_all() == expected && succeeds_in_child([&] { return run_all() == expected; }); }));
  CHECK(run_all() == expected);
}

TEST_CASE("a model survives fork, and its chains run in the caller's floating-point mode", "[openmp]") {
  const Runtime runtime;
  const Model model = sample_model(runtime, {.threads = 2, .cache_bytes = 64 << 10});
  const Tensor image = random_tensor(runtime, {2, 16, kSide, kSide}, DType::float32);
  const size_t expected = digest(model({image}));
  CHECK(succeeds_in_child(
      [&] { return digest(model({image})) == expected && model({image.view({1, 16, 9, kSide})})[0]; }));
  CHECK(digest(model({image})) == expected);

  const KernelsThreadPool in_the_usual_mode{nullptr,
                                            [](void*, size_t tasks, KernelsTask task, void* argument) {
                                              std::jthread([=] {
                                                std::fesetround(FE_TONEAREST);
                                                for (size_t i = 0; i < tasks; ++i) task(argument, i);
                                              }).join();
                                            }};
  const Model lent = sample_model(runtime, {.lent_threads = 2, .cache_bytes = 64 << 10});
  std::fesetround(FE_UPWARD);
  const size_t upward = digest(model({image})),
               upward_on_pool = digest(lent({image}, {.thread_pool = &in_the_usual_mode}));
  std::fesetround(FE_TONEAREST);
  CHECK(upward != expected);
  CHECK(upward_on_pool == upward);
}

TEST_CASE("a fork leaves the host's thread count and its computing threads alone", "[openmp]") {
  const Runtime runtime;
  const Sample sample = samples(runtime, "cpu", kSide, {DType::float32})[0];
  const size_t expected = sample.call(2);
  const int usual = omp_get_max_threads();
  omp_set_num_threads(usual + 3);
  std::atomic<int> right = 0;
  std::atomic<int> wrong = 0;
  {
    const std::jthread computing([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) ++(sample.call(2) == expected ? right : wrong);
    });
    for (int forks = 0; forks < 10 || right + wrong < 10; ++forks) {
      REQUIRE(succeeds_in_child([&] { return sample.call(2) == expected && thread_count() > 1; }));
      REQUIRE(omp_get_max_threads() == usual + 3);
      REQUIRE(sample.call(2) == expected);
    }
  }
  CHECK(wrong == 0);
  omp_set_num_threads(usual);
}

TEST_CASE("a call follows the caller's flush-to-zero on all its threads", "[openmp]") {
  const Runtime runtime;
  const auto filled = [&](const Shape& shape, float value) {
    Tensor tensor = runtime.zeros(shape, DType::float32, kHost, Layout::NHWC);
    std::fill_n(tensor.data<float>(), tensor.size(), value);
    return tensor;
  };
  const Tensor x = filled({4, 32, 32, 32}, 1e-40F);
  const Tensor filter = filled({32, 32, 1, 1}, 1);
  const auto zeros_in = [](const std::vector<Tensor>& outputs) {
    set_flush_to_zero(false);
    return std::count(outputs[0].data<float>(), outputs[0].data<float>() + outputs[0].size(), 0.0F);
  };
  // The first call on a new thread starts its workers.
  for (const bool flush_first : {true, false}) {
    for (const char* kernel : {"cpu.direct", "cpu.onednn"}) {
      CAPTURE(flush_first, kernel);
      std::vector<int64_t> unexpected_zeros;
      std::thread([&] {
        for (const bool flush : {flush_first, !flush_first}) {
          set_flush_to_zero(flush);
          const int64_t found =
              zeros_in(runtime.op("conv2d", "cpu")({x, filter}, {}, {.threads = 3, .kernel = kernel}));
          unexpected_zeros.push_back(found - (flush ? x.size() : 0));
        }
        const Attrs window{{"pooling_type", "max"}, {"kernel_size", 2}};
        unexpected_zeros.push_back(zeros_in(runtime.op("pool2d", "cpu")({x}, window, {.threads = 3})));
      }).join();
      CHECK(unexpected_zeros == std::vector<int64_t>{0, 0, 0});
    }
  }
}

TEST_CASE("a child forked while other threads plan and run finds no lock held", "[openmp]") {
#ifdef __SANITIZE_ADDRESS__
  SKIP("AddressSanitizer's allocator leaves its own locks held in a child");
#endif
  const Runtime runtime;
  const std::vector<Sample> calls = samples(runtime, "cpu", 12, {DType::float32});
  const size_t expected = calls[1].call(2);
  const std::jthread busy([&](const std::stop_token& stop) {
    for (size_t i = 0; !stop.stop_requested(); ++i) {
      calls[i % calls.size()].prepare(2)(calls[i % calls.size()].inputs);
    }
  });
  for (int i = 0; i < (soaking() ? 500 : 20); ++i) {
    REQUIRE(succeeds_in_child([&] {
      return digest(calls[1].prepare(2)(calls[1].inputs)) == expected && !Runtime().ops().empty();
    }));
  }
}

TEST_CASE("the floating-point mode, signal handlers, OpenMP settings and stdout are left as they were") {
  const auto settings = [] {
    std::vector<uintptr_t> found;
    for (const int setting : {std::fegetround(), fegetexcept(), omp_get_max_threads(), omp_get_dynamic(),
                              omp_get_max_active_levels()}) {
      found.push_back(static_cast<uintptr_t>(setting));
    }
    const volatile float tiny = 1e-40F;
    found.push_back(tiny * 2 > tiny);  // false if subnormals are flushed
    for (int number = 1; number < SIGRTMIN - 2; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      found.push_back(reinterpret_cast<uintptr_t>(action.sa_handler));
    }
    return found;
  };
  CHECK(succeeds_in_child([&] {
    std::fflush(stdout);
    dup2(fileno(std::tmpfile()), STDOUT_FILENO);
    omp_set_num_threads(3);
    const auto before = settings();
    const Runtime runtime;
    for (const BackendInfo& backend : runtime.backends()) runtime.probe(backend.name);
    for (const Sample& sample : samples(runtime, "cpu", kSide)) sample.call(2);
    std::fflush(stdout);
    return settings() == before && lseek(STDOUT_FILENO, 0, SEEK_END) == 0;
  }));
}

}  // namespace
}  // namespace kernels::testing
