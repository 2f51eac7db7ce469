// Seeded random networks give the reference's answer, whatever the stages, threads and caches.
#include <catch2/catch_test_macros.hpp>
#include <functional>

#include "conformance/backward_pool.hpp"
#include "conformance/networks.hpp"
#include "conformance/random.hpp"
#include "reliability/samples.hpp"

namespace {

using namespace kernels;
using namespace kernels::conformance;

void check_networks(const char* key, int count,
                    const std::function<void(Random&, NetworkSpec&, CompileOptions&)>& choose) {
  const Runtime runtime;
  count *= testing::soaking() ? 40 : 1;
  int passed = 0;
  for (int index = 0; index < count; ++index) {
    Random random(key + std::to_string(index));
    NetworkSpec spec{.seed = random.bits()};
    // A small cache makes bands pay on small images.
    CompileOptions options{.threads = random.pick({1, 2}),
                           .cache_bytes = random.pick<size_t>({0, 2 << 10, 16 << 10})};
    choose(random, spec, options);
    const Verdict verdict = check_network(runtime, spec, options);
    INFO("network " << index << ": " << verdict.message << '\n' << verdict.kernels);
    REQUIRE(verdict.outcome != Outcome::failed);
    passed += verdict.outcome == Outcome::passed ? 1 : 0;
  }
  CHECK(passed > count * 8 / 10);
}

}  // namespace

TEST_CASE("random networks give the answer of op by op") {
  check_networks("default", 150, [](Random& random, NetworkSpec& spec, CompileOptions& options) {
    spec.dtype = random.pick(
        {DType::float32, DType::float32, DType::float32, DType::float64, DType::bfloat16, DType::float16});
    options.allow_winograd = random.percent(10);
  });
}

TEST_CASE("random networks pass on infinities and NaN as op by op") {
  check_networks("non-finite", 80,
                 [](Random&, NetworkSpec& spec, CompileOptions&) { spec.has_non_finite = true; });
}

TEST_CASE("random networks are right with each stage on and off") {
  check_networks("stages", 140, [](Random& random, NetworkSpec&, CompileOptions& options) {
    const uint32_t stage = 1U << random.between(0, 6);
    options.skipped_stages = random.pick<uint32_t>(
        {stage, KERNELS_ALL_STAGES - stage, static_cast<uint32_t>(random.between(0, KERNELS_ALL_STAGES))});
  });
}

TEST_CASE("random networks are right on 1 to 64 lent threads") {
  check_networks("lent", 128, [next = 0](Random&, NetworkSpec&, CompileOptions& options) mutable {
    options.threads = options.lent_threads = next++ % 64 + 1;
    options.thread_pool = &kBackwardPool;
  });
}

TEST_CASE("random networks are right on the reference alone") {
  check_networks("reference", 30,
                 [](Random&, NetworkSpec&, CompileOptions& options) { options.backends = {"reference"}; });
}
