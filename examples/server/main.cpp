// The core of an inference server: one model at eight input sizes, on the server's own threads.
// docs/embedding.md explains it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <future>

#include "model.hpp"
#include "thread_pool.hpp"

namespace {

constexpr std::array<int64_t, 8> kSizes{224, 96, 128, 160, 192, 256, 288, 320};
constexpr double kMiB = 1 << 20;

double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

std::vector<float> answer(const kernels::Runtime& runtime, const Model& model, int64_t size) {
  const kernels::Tensor image =
      runtime.empty({1, 3, size, size}, kernels::DType::float32, kernels::kHost, kernels::Layout::NHWC);
  std::fill_n(image.data<float>(), image.size(), 0.5F);
  const kernels::Tensor features = model.run(image);
  return {features.data<float>(), features.data<float>() + features.size()};
}

}  // namespace

int main() try {
  ThreadPool pool(std::max(2, static_cast<int>(std::thread::hardware_concurrency())));
  const KernelsThreadPool lent = kernels::lend(pool);
  const kernels::Runtime runtime({.thread_pool = &lent, .lent_threads = pool.size()});

  Model model(runtime);
  for (const int64_t size : kSizes) {
    std::printf("size %3ld: prepared in %5.1f ms\n", size, milliseconds([&] { model.prepare(size); }));
  }
  model.free_weights();
  std::printf("the plans hold %.1f MiB, %.2f times the weights\n", model.planned_bytes() / kMiB,
              static_cast<double>(model.planned_bytes()) / model.weight_bytes());

  std::map<int64_t, std::vector<float>> alone;
  for (const int64_t size : kSizes) {
    std::printf("size %3ld: answered in %5.1f ms\n", size,
                milliseconds([&] { alone[size] = answer(runtime, model, size); }));
  }
  const auto threads = std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
  std::printf("threads besides the pool's: %ld\n", threads - pool.size());

  std::map<int64_t, std::future<std::vector<float>>> requests;
  for (const int64_t size : kSizes) {
    requests[size] = std::async(std::launch::async, [&, size] { return answer(runtime, model, size); });
  }
  const bool same =
      std::ranges::all_of(kSizes, [&](int64_t size) { return requests[size].get() == alone[size]; });
  std::printf("all at once, the answers are %s\n", same ? "the same" : "different");
  return same ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
