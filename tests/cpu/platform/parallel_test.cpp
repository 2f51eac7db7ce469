#include "platform/parallel.hpp"

#include <omp.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <random>
#include <vector>

#include "platform/fork.hpp"

using kernels::cpu::ParallelLoop;

// For each item, the sum of one more than each worker that served it.
static std::vector<int> servers(const ParallelLoop& loop) {
  std::vector<int> served(loop.items());
  loop.run([&](int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; ++i) served[i] += worker + 1;
  });
  return served;
}

TEST_CASE("guards lie between several workers' scratch, within the limit") {
  const ParallelLoop loop(4, 100, 1e6);
  const size_t roomy = loop.guarded(1000, 100, SIZE_MAX);
  CHECK(roomy > 1000 + 100);
  CHECK(loop.guarded(1000, 100, loop.workspace_bytes(roomy)) == roomy);
  CHECK(loop.guarded(1000, 100, loop.workspace_bytes(roomy) - 1) == 1000);
  CHECK(ParallelLoop(1, 100, 1e6).guarded(1000, 100, SIZE_MAX) == 1000);
}

TEST_CASE("a parallel loop splits its items in the same way inside a caller's region") {
  std::mt19937 random(1);
  const int setting = omp_get_max_threads();
  for (int round = 0; round < 20; ++round) {
    const ParallelLoop loop(1 + random() % 5, 1 + random() % 40, 1e6);
    const std::vector<int> alone = servers(loop);
    REQUIRE(alone.front() == 1);
    REQUIRE(alone.back() == loop.workers());
    REQUIRE(std::is_sorted(alone.begin(), alone.end()));
    std::vector<int> nested;
#pragma omp parallel num_threads(2)
#pragma omp single
    nested = servers(loop);
    REQUIRE(nested == alone);
  }
  CHECK(omp_get_max_threads() == setting);
}

TEST_CASE("small work and one thread stay outside OpenMP") {
  for (const ParallelLoop& loop : {ParallelLoop(8, 100, 16), ParallelLoop(1, 100, 1e9)}) {
    int level = -1;
    loop.run([&](int64_t, int64_t, int) { level = omp_get_level(); });
    CHECK(loop.workers() == 1);
    CHECK(level == 0);
  }
}

TEST_CASE("a forked child can run a parallel loop") {
  kernels::cpu::make_fork_safe();
  const ParallelLoop loop(2, 10, 1e6);
  const std::vector<int> before = servers(loop);
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(servers(loop) == before ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
  CHECK(servers(loop) == before);
}
