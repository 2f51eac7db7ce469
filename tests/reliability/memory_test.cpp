// Memory in a process that runs for a long time.
#include <malloc.h>
#include <sys/resource.h>
#include <unistd.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <fstream>
#include <iostream>
#include <thread>

#include "samples.hpp"

namespace kernels::testing {
namespace {

constexpr size_t kMebibyte = size_t{1} << 20U;

void skip_under_sanitizers() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  SKIP("a sanitizer's allocator holds memory back");
#endif
}

// Field 0 is the address space, and field 1 the resident part of it.
size_t process_bytes(size_t field) {
  std::array<size_t, 2> pages{};
  std::ifstream("/proc/self/statm") >> pages[0] >> pages[1];
  return pages[field] * static_cast<size_t>(getpagesize());
}

// No two values of n give the same call.
void call_with_new_shape(const Runtime& runtime, const Tensor& memory, int64_t n) {
  const int64_t channels = 1 + n / 4 % 24;
  const Shape shape = {1, channels, 3 + n / 96 % 33, 3 + n / 96 / 33};
  const Tensor x = memory.view(shape, dense_strides(shape, n % 3 == 0 ? Layout::NHWC : Layout::NCHW));
  if (n % 4 == 0) runtime.op("conv2d")({x, memory.view({16, channels, 3, 3})});
  if (n % 4 == 1) {
    runtime.op("conv2d_grad")({x, memory.view({channels, channels, 3, 3}), x}, {{"paddings", 1}});
  }
  if (n % 4 == 2) runtime.op("depthwise_conv2d")({x, memory.view({channels, 1, 3, 3})});
  if (n % 4 == 3) runtime.op("pool2d")({x}, {{"kernel_size", 3}, {"pooling_type", "max"}});
}

TEST_CASE("resident memory levels off over ever new shapes") {
  skip_under_sanitizers();
  const int64_t shapes = soaking() ? 100'000 : 3000;
  const size_t usual_limit = kernels_cache_info().limit_bytes;
  const size_t limit = soaking() ? usual_limit : 8 * kMebibyte;
  kernels_set_cache_limit(limit);
  const Runtime runtime;
  runtime.set_threads(1);
  const Tensor memory = runtime.zeros({1 << 16}, DType::float32);
  std::atomic<int64_t> next = 0;
  const auto resident_after = [&](int64_t end) {
    std::array<std::thread, 4> threads;
    for (std::thread& thread : threads) {
      thread = std::thread([&] {
        // Scattered, so that late shapes are no larger than early ones.
        for (int64_t n = next++; n < end; n = next++) {
          call_with_new_shape(runtime, memory, n * 7919 % 100'003);
        }
      });
    }
    for (std::thread& thread : threads) thread.join();
    return process_bytes(1);
  };
  const size_t start = resident_after(40);
  const size_t half_way = resident_after(shapes / 2);
  const size_t end = resident_after(shapes);
  std::cout << "resident MiB at the start, half way and at the end: " << start / kMebibyte << ", "
            << half_way / kMebibyte << ", " << end / kMebibyte << '\n';
  CHECK(end <= half_way + limit / 4 + 4 * kMebibyte);
  CHECK(end <= start + limit * 3 / 2 + 16 * kMebibyte);
  kernels_set_cache_limit(usual_limit);
}

TEST_CASE("runtimes leave nothing behind") {
  skip_under_sanitizers();
  const auto heap_after = [](int runtimes) {
    for (int i = 0; i < runtimes; ++i) {
      const Runtime runtime;
      runtime.set_threads(1);
      for (int64_t n = 0; n < 4; ++n) call_with_new_shape(runtime, runtime.zeros({4096}, DType::float32), n);
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const size_t before = heap_after(50);
  // Less than the smallest block for each runtime; what is left is malloc's own caching.
  CHECK(heap_after(1000) < before + size_t{1000} * 32);
}

TEST_CASE("an absurd size is refused at once, under a limit on the address space") {
  skip_under_sanitizers();
  const Runtime runtime;
  const Tensor one = runtime.zeros({1, 1, 1, 1}, DType::float32);
  rlimit usual{};
  getrlimit(RLIMIT_AS, &usual);
  const rlimit tight{process_bytes(0) + 512 * kMebibyte, usual.rlim_max};
  REQUIRE(setrlimit(RLIMIT_AS, &tight) == 0);

  const auto status_of = [&](const char* op, const std::vector<Tensor>& inputs,
                             const Attrs& attrs) -> KernelsStatus {
    try {
      runtime.op(op)(inputs, attrs, {.threads = 1});
      return KERNELS_OK;
    } catch (const Error& error) {
      return error.status();
    }
  };
  const std::clock_t start = std::clock();
  for (const int64_t side : {int64_t{1} << 15, int64_t{1} << 24, int64_t{1} << 40}) {
    CAPTURE(side);
    const KernelsStatus expected = side > INT32_MAX ? KERNELS_INVALID_ARGUMENT : KERNELS_OUT_OF_MEMORY;
    const Tensor broadcast = one.view({1, 1, side, side}, {0, 0, 0, 0});
    CHECK(status_of("conv2d", {one, one}, {{"paddings", side}}) == expected);
    CHECK(status_of("conv2d", {broadcast, one}, {}) == expected);
    CHECK(status_of("pool2d", {broadcast}, {{"global_pooling", true}, {"pooling_type", "avg"}}) == expected);
    CHECK(status_of("pool2d", {one}, {{"kernel_size", side}, {"adaptive", true}, {"pooling_type", "max"}}) ==
          expected);
    CHECK(status_of("unfold", {one}, {{"kernel_sizes", 1}, {"paddings", side}}) == expected);
  }
  CHECK(std::clock() - start < CLOCKS_PER_SEC);
  CHECK(status_of("conv2d", {one, one}, {}) == KERNELS_OK);
  setrlimit(RLIMIT_AS, &usual);
}

}  // namespace
}  // namespace kernels::testing
