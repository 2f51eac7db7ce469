// What this machine is. The kernels ask here, and assume nothing.
#pragma once

#include <cstdint>
#include <string>

#include "platform/isa.hpp"

namespace kernels::cpu {

// Data caches, in bytes. The defaults stand where the system does not tell, and are small for any current
// CPU.
struct Caches {
  int64_t l1 = 32 << 10;
  int64_t l1_ways = 8;
  int64_t l2 = 512 << 10;
  int64_t last_level = 8 << 20;
};

// Reads the value of KERNELS_CPU_CACHES, which stands in for the real sizes. Throws KERNELS_UNAVAILABLE if it
// is wrong.
Caches parse_caches(const std::string& text);

struct Machine {
  Isa isa;
  int64_t vector_bytes;
  int64_t vector_registers;
  bool has_bfloat16_dot;  // AVX-512's, and that instruction set is in use
  Caches caches;
};

// It is found out once, and throws as chosen_isa() and parse_caches() do.
const Machine& machine();

}  // namespace kernels::cpu
