#include <set>

#include "core/support.hpp"

namespace kernels::testing {
namespace {

TEST_CASE("calls by name share a plan only if nothing that it depends on differs") {
  const Runtime runtime;
  const Kernel pool = runtime.find("pool2d");
  const Tensor x = counting(runtime, {1, 2, 2, 2});
  const auto is_new = [&](const Tensor& input, const char* type, const Options& options = {}) {
    const uint64_t before = kernels_cache_info().misses;
    pool({input}, {{"kernel_size", 2}, {"pooling_type", type}}, options);
    return kernels_cache_info().misses > before;
  };
  CHECK(is_new(x, "max"));
  CHECK(!is_new(counting(runtime, x.shape()), "max"));
  CHECK(is_new(x, "avg"));
  CHECK(is_new(counting(runtime, x.shape(), Layout::NHWC), "max"));
  CHECK(is_new(x, "max", {.threads = 77}));
  CHECK(is_new(x, "max", {.allow_tf32 = true}));
  CHECK(is_new(x, "max", {.allow_winograd = true}));
  runtime.set_threads(77);
  CHECK(!is_new(x, "max"));
}

TEST_CASE("the cache keeps to its limit, and drops the least recently used plan") {
  const Runtime runtime;
  const size_t usual = kernels_cache_info().limit_bytes;
  const Kernel slice = runtime.find("strided_slice");
  const Tensor x = counting(runtime, {500});
  const auto call = [&](int64_t end) { slice({x}, {{"axes", {0}}, {"starts", {0}}, {"ends", {end}}}); };

  kernels_set_cache_limit(100'000);
  call(1);
  const uint64_t misses = kernels_cache_info().misses;
  for (int64_t end = 2; end <= 500; ++end) {
    call(end);
    call(1);
    REQUIRE(kernels_cache_info().bytes <= 100'000);
  }
  CHECK(kernels_cache_info().misses == misses + 499);

  kernels_set_cache_limit(0);
  call(1);
  CHECK(kernels_cache_info().plans == 0);
  kernels_set_cache_limit(usual);
}

TEST_CASE("calls by name keep one workspace, within half of the cache's limit") {
  const size_t usual = kernels_cache_info().limit_bytes;
  kernels_set_cache_limit(0);
  {
    const Runtime runtime;
    const Kernel unfold = runtime.find("unfold");
    // A view with gaps is packed into the workspace, so each row adds 64 KiB to that.
    const Tensor whole = counting(runtime, {1, 1, 64, 1 << 15});
    const auto held_after = [&](int64_t rows) {
      const Tensor view = whole.view({1, 1, rows, 1 << 14}, {1 << 21, 1 << 21, 1 << 15, 2});
      CHECK(unfold({view}, {{"kernel_sizes", 1}})[0].data<float>()[5] == 11);
      return kernels_cache_info().bytes >> 16U;
    };
    kernels_set_cache_limit(4 << 20);
    CHECK(held_after(8) == 8);
    CHECK(held_after(8) == 8);
    CHECK(held_after(24) == 24);
    CHECK(held_after(4) == 24);
    CHECK(held_after(40) == 24);
    kernels_set_cache_limit(1 << 20);
    CHECK(kernels_cache_info().bytes < 1 << 16);
    CHECK(held_after(4) == 4);
  }
  CHECK(kernels_cache_info().bytes == 0);
  kernels_set_cache_limit(usual);
}

TEST_CASE("a runtime takes its cached plans with it") {
  const size_t before = kernels_cache_info().plans;
  {
    const Runtime runtime;
    runtime.find("unfold")({counting(runtime, {1, 1, 2, 2})}, {{"kernel_sizes", 1}});
    CHECK(kernels_cache_info().plans == before + 1);
  }
  CHECK(kernels_cache_info().plans == before);
}

TEST_CASE("random_u reaches a cached plan at run time") {
  const Runtime runtime;
  const Tensor x = counting(runtime, {1, 1, 1, 37});
  const auto run = [&](double u, const char* backend = "") {
    const Tensor out =
        runtime.op("fractional_max_pool2d", backend)({x}, {{"output_size", {1, 11}}, {"random_u", u}})[0];
    return std::vector(out.data<float>(), out.data<float>() + out.size());
  };
  const std::vector<float> low = run(0.1);
  const uint64_t misses = kernels_cache_info().misses;
  CHECK(run(0.9) != low);
  CHECK(run(0.1) == low);
  CHECK(kernels_cache_info().misses == misses);
  CHECK_THROWS_WITH(run(1), ContainsSubstring("must lie in [0, 1)"));

  // With 0 each run draws its own, from a generator that a seed restarts.
  const auto draws = [&](const char* backend) {
    runtime.set_seed(5);
    std::vector<std::vector<float>> results(8);
    for (auto& result : results) result = run(0, backend);
    return results;
  };
  const auto first = draws("cpu");
  CHECK(std::set(first.begin(), first.end()).size() > 1);
  CHECK(draws("reference") == first);
}

TEST_CASE("a cached plan never keeps a filter") {
  const Runtime runtime;
  const Kernel conv = runtime.find("conv2d");
  const Tensor x = counting(runtime, {1, 1, 1, 1});
  const Tensor filter = counting(runtime, {2, 1, 1, 1});
  CHECK(values(runtime, conv({x, filter}, {}, {.constant_filter = true})[0]) == std::vector<float>{1, 2});
  filter.data<float>()[0] = 7;
  CHECK(values(runtime, conv({x, filter}, {}, {.constant_filter = true})[0]) == std::vector<float>{7, 2});
}

}  // namespace
}  // namespace kernels::testing
