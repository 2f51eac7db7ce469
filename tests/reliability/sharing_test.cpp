// Many threads on one runtime.
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <thread>

#include "samples.hpp"

namespace kernels::testing {
namespace {

void share_between_threads(const Runtime& runtime, const std::vector<Sample>& calls, int rounds) {
  constexpr int kThreadsPerCall = 2;
  std::vector<Plan> plans;
  std::vector<size_t> expected;
  for (const Sample& sample : calls) {
    plans.push_back(sample.prepare(kThreadsPerCall));
    expected.push_back(digest(plans.back()(sample.inputs)));
  }
  const size_t usual_limit = kernels_cache_info().limit_bytes;
  std::atomic<int> wrong = 0;
  std::atomic<int> done = 0;
  {
    std::vector<std::jthread> threads;
    threads.reserve(8);
    for (size_t t = 0; t < 8; ++t) {
      threads.emplace_back([&, t] {
        for (size_t n = 0; n < static_cast<size_t>(rounds); ++n, ++done) {
          // Threads go in pairs, so that one plan does run twice at once.
          const size_t i = (n + t / 2 * calls.size() / 4) % calls.size();
          wrong += digest(plans[i](calls[i].inputs)) != expected[i];
          wrong += calls[i].call(kThreadsPerCall) != expected[i];
          wrong += runtime.dtypes("pool2d").empty();
        }
      });
    }
    int stage = 0;
    for (const auto& file : std::filesystem::directory_iterator(LATE_PLUGINS)) {
      ++stage;
      while (done < stage * rounds) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      runtime.load_plugin(file.path());
      kernels_set_cache_limit(size_t{200'000} / static_cast<size_t>(stage));
      runtime.set_trace([](void*, const KernelsTrace*) {});
      runtime.set_seed(1);
    }
    CHECK(stage == 3);
  }
  kernels_set_cache_limit(usual_limit);
  CHECK(wrong == 0);
}

TEST_CASE("eight threads share a runtime while plugins load and the cache evicts") {
  const Runtime runtime;
  share_between_threads(runtime, samples(runtime, "reference", 5, {DType::float32}), soaking() ? 1000 : 30);
}

TEST_CASE("eight threads share the CPU backend's plans") {
  const Runtime runtime;
  if (runtime.backends().front().name != "cpu") SKIP("the CPU plugin is not built");
  share_between_threads(runtime, samples(runtime, "cpu", 40), soaking() ? 600 : 30);
}

TEST_CASE("eight threads share a model at changing sizes, while it forgets plans") {
  const Runtime runtime;
  const KernelsThreadPool on_new_threads{nullptr, [](void*, size_t tasks, KernelsTask task, void* argument) {
                                           std::vector<std::jthread> threads(tasks);
                                           for (size_t i = 0; i < tasks; ++i)
                                             threads[i] = std::jthread(task, argument, i);
                                         }};
  const RunOptions options{.thread_pool = &on_new_threads};
  const Model model = sample_model(runtime, {.backends = {runtime.backends().front().name},
                                             .lent_threads = 3,
                                             .plan_bytes = 200'000,
                                             .cache_bytes = 16 << 10});
  std::vector<Tensor> images;
  std::vector<size_t> expected;
  for (int64_t side = 1; side <= 12; ++side) {
    images.push_back(random_tensor(runtime, {1 + side % 2, 16, 4 * side, 8}, DType::float32));
    expected.push_back(digest(model({images.back()}, options)));
  }
  CHECK(model.explain({images.back()}).steps[0].chain == 0);
  std::atomic<int> wrong = 0;
  {
    std::vector<std::jthread> threads(8);
    for (size_t t = 0; t < threads.size(); ++t) {
      threads[t] = std::jthread([&, t] {
        for (size_t n = 0; n < (soaking() ? 1000U : 20U); ++n) {
          const size_t i = (n + t / 2 * 3) % images.size();
          const std::vector outputs{runtime.empty(
              Shape{1 + static_cast<int64_t>(i + 1) % 2, 32, images[i].shape()[2], 8}, DType::float32)};
          model.run({images[i]}, outputs, options);
          wrong += digest(outputs) != expected[i];
        }
      });
    }
  }
  CHECK(wrong == 0);
  CHECK(model.memory().sizes < images.size());
}

}  // namespace
}  // namespace kernels::testing
