#include "platform/machine.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <kernels/types.hpp>
#include <sstream>

namespace kernels::cpu {
namespace {

// AMD's processors may report the last-level caches of all their dies together, though a core reaches only
// one.
constexpr int64_t kLargestLastLevel = 32 << 20;

Caches ask_for_caches() {
  if (const char* given = std::getenv("KERNELS_CPU_CACHES"); given != nullptr && *given != '\0')
    return parse_caches(given);
  const auto ask = [](int name, int64_t otherwise) { return sysconf(name) > 0 ? sysconf(name) : otherwise; };
  const Caches usual;
  return {ask(_SC_LEVEL1_DCACHE_SIZE, usual.l1), ask(_SC_LEVEL1_DCACHE_ASSOC, usual.l1_ways),
          ask(_SC_LEVEL2_CACHE_SIZE, usual.l2),
          std::min(ask(_SC_LEVEL3_CACHE_SIZE, usual.last_level), kLargestLastLevel)};
}

Machine describe_machine() {
  const Isa isa = chosen_isa();
  Machine found{.isa = isa,
                .vector_bytes = isa == Isa::avx512 ? 64
                                : isa == Isa::avx2 ? 32
                                                   : 16,
                .vector_registers = 32,
                .has_bfloat16_dot = false,
                .caches = ask_for_caches()};
#ifdef __x86_64__
  found.vector_registers = isa == Isa::avx512 ? 32 : 16;
  found.has_bfloat16_dot = isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16") != 0;
#endif
  return found;
}

}  // namespace

Caches parse_caches(const std::string& text) {
  std::istringstream in(text);
  int l1 = 0, ways = 0, l2 = 0, last_level = 0;
  std::string commas(3, ' ');
  in >> l1 >> commas[0] >> ways >> commas[1] >> l2 >> commas[2] >> last_level;
  if (!in || !(in >> std::ws).eof() || commas != ",,," || l1 < 8 || ways < 1 || ways > l1 ||
      l2 < 4 * int64_t{l1} || last_level < l2) {
    throw Error(KERNELS_UNAVAILABLE,
                "KERNELS_CPU_CACHES must give the KiB of L1, its ways, and the KiB of L2 and of the last "
                "level, such as 32,8,512,32768. L1 has at least 8 KiB, and L2 four times as many");
  }
  return {int64_t{l1} << 10, ways, int64_t{l2} << 10, int64_t{last_level} << 10};
}

const Machine& machine() {
  static const Machine found = describe_machine();
  return found;
}

}  // namespace kernels::cpu
