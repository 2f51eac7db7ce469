// What this machine is. The kernels ask here, and assume nothing.
#pragma once

#include <cstdint>
#include <filesystem>

#include "platform/isa.hpp"

namespace kernels::cpu {

// Data caches, in bytes. The defaults stand where the system does not tell, and are small for any current
// CPU.
struct Caches {
  int64_t l1 = 32 << 10;
  int64_t l1_ways = 8;
  int64_t l2 = 512 << 10;        // the share of one core, where several have one cache
  int64_t last_level = 8 << 20;  // all of the one that a core is attached to
};

// Reads the folder that Linux has for one CPU.
Caches read_caches(const std::filesystem::path& cpu_folder);

struct Machine {
  Isa isa;
  int64_t vector_bytes;
  int64_t vector_registers;
  bool has_bfloat16_dot;  // AVX-512's, and that instruction set is in use
  Caches caches;
};

// Asked once. Throws as chosen_isa() does.
const Machine& machine();

}  // namespace kernels::cpu
