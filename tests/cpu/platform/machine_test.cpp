#include "platform/machine.hpp"

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>

namespace kernels::cpu {
namespace {

TEST_CASE("cache sizes can be given as text") {
  const Caches caches = parse_caches("48,12,1024, 32768");
  CHECK(caches.l1 == 48 << 10);
  CHECK(caches.l1_ways == 12);
  CHECK(caches.l2 == 1 << 20);
  CHECK(caches.last_level == 32 << 20);
}

TEST_CASE("cache sizes that no CPU has are refused") {
  const char* text = GENERATE("48K", "48,12,1024", "48,12,1024,32768,1", "0,8,512,8192", "32,0,512,8192",
                              "32,8,-512,8192", "32,8,512,99999999999999999999", "32,8,16,8192");
  CHECK_THROWS_WITH(parse_caches(text), Catch::Matchers::ContainsSubstring("KERNELS_CPU_CACHES"));
}

TEST_CASE("this machine's caches grow from one level to the next") {
  const Caches& caches = machine().caches;
  CHECK(caches.l1 >= 16 << 10);
  CHECK(caches.l1 < caches.l2);
  CHECK(caches.l2 <= caches.last_level);
}

}  // namespace
}  // namespace kernels::cpu
