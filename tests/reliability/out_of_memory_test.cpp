// Makes each allocation of a call fail in turn.
#include <dlfcn.h>
#include <execinfo.h>

#include <algorithm>
#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <cstdlib>
#include <cstring>

#include "samples.hpp"

namespace {

std::atomic<int64_t> live_blocks = 0;
thread_local int64_t failing_in = -1;  // allocations to go; negative when none is to fail

enum Owner { kOurs, kCppLibrary, kOneDnn };

bool is_in(const void* code, const char* file) {
  Dl_info info{};
  return dladdr(code, &info) != 0 && std::strstr(info.dli_fname, file) != nullptr;
}

// oneDNN's allocations, its own or through the C++ library, are not ours to make safe.
bool is_ours(const void* caller) {
  static std::array<std::pair<const void*, Owner>, 4096> known;  // dladdr is slow
  const auto owner = [](const void* code) {
    auto& entry = known[reinterpret_cast<uintptr_t>(code) % known.size()];
    if (entry.first != code) {
      entry = {code, is_in(code, "stdc++") ? kCppLibrary : is_in(code, "dnnl") ? kOneDnn : kOurs};
    }
    return entry.second;
  };
  if (owner(caller) != kCppLibrary) return owner(caller) == kOurs;
  std::array<void*, 10> frames{};
  const int count = backtrace(frames.data(), frames.size());
  return std::none_of(frames.begin(), frames.begin() + count,
                      [&](const void* code) { return owner(code) == kOneDnn; });
}

void* allocate(size_t bytes, const void* caller) {
  if (failing_in >= 0 && is_ours(caller)) {
    --failing_in;
    if (failing_in < 0) return nullptr;
  }
  ++live_blocks;
  return std::malloc(bytes);
}

}  // namespace

#pragma GCC visibility push(default)
[[gnu::noinline]] void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  return allocate(bytes, __builtin_return_address(0));
}
[[gnu::noinline]] void* operator new(size_t bytes) {
  if (void* block = allocate(bytes, __builtin_return_address(0))) return block;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* block) noexcept {
  live_blocks -= block != nullptr;
  std::free(block);
}
void operator delete(void* block, size_t) noexcept { operator delete(block); }
#pragma GCC visibility pop

namespace kernels::testing {
namespace {

// Runs `body` with its first allocation failing, then its second, until it gets through. Gives their number.
template <class Body>
int64_t fail_each_allocation(const Body& body) {
  body();  // what is made once per process is no leak
  for (int64_t n = 0;; ++n) {
    const int64_t before = live_blocks;
    KernelsStatus status = KERNELS_OK;
    failing_in = n;
    try {
      body();
    } catch (const Error& error) {
      status = error.status();
    } catch (const std::bad_alloc&) {  // in the header-only layer
      status = KERNELS_OUT_OF_MEMORY;
    }
    const bool failed = failing_in < 0;
    failing_in = -1;
    const int64_t leaked = live_blocks - before;
    if (leaked != 0 || (status != KERNELS_OK && status != KERNELS_OUT_OF_MEMORY)) {
      FAIL("allocation " << n << ": status " << status << ", " << leaked << " blocks leaked; "
                         << kernels_last_error());
    }
    if (!failed) return n;
  }
}

TEST_CASE("a call that runs out of memory says so, leaks nothing, and the next one works") {
  const Runtime runtime;
  const size_t usual_limit = kernels_cache_info().limit_bytes;
  const std::vector<Sample> calls =
      samples(runtime, "cpu", 6, soaking() ? kFloats : DTypeSet{DType::float32});
  for (size_t i = 0; i < calls.size(); i += soaking() ? 1 : 3) {
    CAPTURE(calls[i].name);
    const size_t expected = calls[i].call(1);
    bool right = true;
    const auto call_with_empty_cache = [&] {
      const std::shared_ptr<void> empty_afterwards(nullptr, [](void*) { kernels_set_cache_limit(0); });
      kernels_set_cache_limit(usual_limit);
      right &= calls[i].call(1) == expected;
    };
    CHECK(fail_each_allocation(call_with_empty_cache) > 50);
    CHECK(right);
  }
  kernels_set_cache_limit(usual_limit);
}

TEST_CASE("a graph or a model that runs out of memory says so, and leaks nothing") {
  const Runtime runtime;
  const Tensor image = random_tensor(runtime, {1, 16, 40, 8}, DType::float32);
  const CompileOptions options{.threads = 1, .cache_bytes = 16 << 10};
  const size_t expected = digest(sample_model(runtime, options)({image}));
  bool right = true;
  CHECK(fail_each_allocation([&] { right &= digest(sample_model(runtime, options)({image})) == expected; }) >
        500);
  CHECK(right);
}

TEST_CASE("a runtime that runs out of memory is whole or is not made") {
  const size_t kernels = Runtime().kernels().size();
  bool whole = true;
  CHECK(fail_each_allocation([&] { whole &= Runtime().kernels().size() == kernels; }) > 50);
  CHECK(whole);
}

}  // namespace
}  // namespace kernels::testing
