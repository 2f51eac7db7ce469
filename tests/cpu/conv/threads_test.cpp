// A plan gives the same results wherever it runs, and leaves OpenMP's settings alone.
#include <omp.h>

#include <atomic>
#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <filesystem>
#include <future>

#include "cpu/harness/convolution.hpp"

namespace cpu_test {
namespace {

Pass threaded_case(const char* kernel, const char* pass, int threads) {
  const Axis same{12, 3, 1, 1, 1, 1};
  return {.batch = 4,
          .group_in = 32,
          .group_out = 32,
          .axes = {same, same},
          .pass = pass,
          .layout = Layout::NHWC,
          .options = {.threads = threads, .constant_filter = pass == kPasses[0], .kernel = kernel}};
}

TEST_CASE("a plan runs wherever it is called from", "[threads]") {
  const Pass test = threaded_case(GENERATE("cpu.onednn", "cpu.winograd", "cpu.direct"),
                                  GENERATE(kPasses[0], kPasses[1], kPasses[2]), 3);
  if (test.options.kernel == "cpu.onednn" && test.pass == "conv_filter_grad") return;  // it has none
  CAPTURE(test.options.kernel, test.pass);
  Random random(1);
  const Values inputs = small_integers(test, random);
  const Call call(test, inputs);
  const auto runs_right = [](const Call& some) { return some.fault().empty(); };
  const auto is_right = [&] { return runs_right(call); };

  // OpenMP's settings belong to a thread, so each trial has one of its own.
  const auto trial = [](auto body) { return std::async(std::launch::async, body); };
  auto plain = trial(is_right);
  auto fewer_threads = trial([&] {
    omp_set_num_threads(1);
    omp_set_dynamic(1);
    return is_right() && omp_get_max_threads() == 1 && omp_get_dynamic() != 0;
  });
  auto no_regions = trial([&] {
    omp_set_max_active_levels(0);
    return is_right();
  });
  auto in_region = trial([&] {
    std::atomic<bool> right = true;
    std::array<std::optional<Call>, 2> made_inside;
#pragma omp parallel num_threads(2)
    if (!is_right() || !runs_right(made_inside[omp_get_thread_num()].emplace(test, inputs))) right = false;
    return right && runs_right(*made_inside[0]);
  });
  CHECK(plain.get());
  CHECK(fewer_threads.get());
  CHECK(no_regions.get());
  CHECK(in_region.get());
}

TEST_CASE("with one thread no other is started", "[threads]") {
  const Pass test = threaded_case(GENERATE("cpu.onednn", "cpu.winograd", "cpu.direct"),
                                  GENERATE(kPasses[0], kPasses[1]), 1);
  Random random(1);
  const Values inputs = small_integers(test, random);
  const auto started = [&] {
    const auto count = [] {
      return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
    };
    const auto before = count();
    Call(test, inputs).run();
    return count() - before;
  };
  CHECK(std::async(std::launch::async, started).get() <= 0);
}

}  // namespace
}  // namespace cpu_test
