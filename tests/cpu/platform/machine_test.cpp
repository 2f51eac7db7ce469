#include "platform/machine.hpp"

#include <catch2/catch_test_macros.hpp>

#include "fake_files.hpp"

namespace kernels::cpu {
namespace {

TEST_CASE("the caches are read from Linux's description, and a shared second level is divided") {
  const FakeFiles cpu({{"topology/thread_siblings", "00000003"},
                       {"cache/index0/level", "1"},
                       {"cache/index0/type", "Data"},
                       {"cache/index0/size", "48K"},
                       {"cache/index0/ways_of_associativity", "12"},
                       {"cache/index1/level", "1"},
                       {"cache/index1/type", "Instruction"},
                       {"cache/index1/size", "64K"},
                       {"cache/index2/level", "2"},
                       {"cache/index2/size", "4096K"},
                       {"cache/index2/shared_cpu_map", "00000000,000000ff"},
                       {"cache/index3/level", "3"},
                       {"cache/index3/size", "32768K"}});
  const Caches caches = read_caches(cpu.root);
  CHECK(caches.l1 == 48 << 10);
  CHECK(caches.l1_ways == 12);
  CHECK(caches.l2 == 1 << 20);
  CHECK(caches.last_level == 32 << 20);
}

TEST_CASE("caches that the system does not describe have their default sizes") {
  const FakeFiles cpu({{"cache/index0/level", "1"}, {"cache/index0/size", "unknown"}});
  CHECK(read_caches(cpu.root).l1 == Caches().l1);
  CHECK(read_caches(cpu.root).l2 == Caches().l2);
}

}  // namespace
}  // namespace kernels::cpu
