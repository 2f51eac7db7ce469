#include "platform/float_mode.hpp"

#include <omp.h>

#include <catch2/catch_test_macros.hpp>
#include <thread>
#include <vector>

#include "flush_to_zero.hpp"
#include "platform/parallel.hpp"

namespace kernels::testing {
namespace {

constexpr int kThreads = 4;

struct Mode {
  bool flushes;
  int rounding;

  static Mode current() { return {flushes_to_zero(), std::fegetround()}; }
  void apply() const {
    set_flush_to_zero(flushes);
    std::fesetround(rounding);
  }
  bool operator==(const Mode&) const = default;
};

using Modes = std::vector<Mode>;
constexpr Mode kUsual{false, FE_TONEAREST};
constexpr Mode kUnusual[] = {{true, FE_TONEAREST}, {false, FE_UPWARD}, {true, FE_TOWARDZERO}};

Modes in_plain_region(int threads = kThreads) {
  Modes modes(threads);
#pragma omp parallel num_threads(threads)
  modes[omp_get_thread_num()] = Mode::current();
  return modes;
}

Modes in_parallel_loop() {
  Modes modes(kThreads);
  cpu::ParallelLoop(kThreads, kThreads, 1e9).run([&](int64_t, int64_t, int worker) {
    modes[worker] = Mode::current();
  });
  return modes;
}

// The small region makes GNU OpenMP end two workers, and the next one start others.
Modes in_foreign_regions() {
  const cpu::TeamFloatModeScope scope(kThreads);
  const Modes first = in_plain_region();
  in_plain_region(2);
  return in_plain_region() == first ? first : Modes();
}

TEST_CASE("workers are in the caller's floating-point mode for a call, and no longer") {
  for (const auto call : {in_parallel_loop, in_foreign_regions}) {
    for (const Mode unusual : kUnusual) {
      for (const bool pool_exists : {false, true}) {
        CAPTURE(call == in_parallel_loop, unusual.flushes, unusual.rounding, pool_exists);
        Modes during;
        Modes after;
        Mode caller_after{};
        // Each thread has a pool of its own.
        std::thread([&] {
          if (pool_exists) in_plain_region();
          unusual.apply();
          during = call();
          caller_after = Mode::current();
          kUsual.apply();
          after = in_plain_region();
        }).join();
        CHECK(during == Modes(kThreads, unusual));
        CHECK(caller_after == unusual);
        CHECK(after == Modes(kThreads, kUsual));
      }
    }
  }
}

TEST_CASE(
    "workers that the host started in another floating-point mode take the caller's, and get theirs back") {
  const auto in_foreign_region = [] {
    const cpu::TeamFloatModeScope scope(kThreads);
    return in_plain_region();
  };
  for (const auto call : {in_parallel_loop, +in_foreign_region}) {
    for (const Mode unusual : kUnusual) {
      Modes before;
      Modes during;
      Modes after;
      std::thread([&] {
        unusual.apply();
        in_plain_region();
        kUsual.apply();
        before = in_plain_region();
        during = call();
        after = in_plain_region();
      }).join();
      CHECK(during == Modes(kThreads, kUsual));
      CHECK(after == before);
    }
  }
}

}  // namespace
}  // namespace kernels::testing
