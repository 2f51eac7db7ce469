#include "platform/machine.hpp"

#include <algorithm>
#include <bit>
#include <fstream>

namespace kernels::cpu {
namespace {

// 0 or empty if the file is missing. A size is a number of KiB, followed by K.
template <class Value>
Value read(const std::filesystem::path& file) {
  Value value{};
  std::ifstream(file) >> value;
  return value;
}

// The CPUs in a mask such as "00000000,0000000f".
int64_t count_cpus(const std::filesystem::path& file) {
  int64_t count = 0;
  for (const char digit : read<std::string>(file)) {
    if (digit != ',') count += std::popcount<unsigned>(digit >= 'a' ? digit - 'a' + 10 : digit - '0');
  }
  return std::max<int64_t>(count, 1);
}

Machine describe_machine() {
  const Isa isa = chosen_isa();
  Machine found{.isa = isa,
                .vector_bytes = isa == Isa::avx512 ? 64
                                : isa == Isa::avx2 ? 32
                                                   : 16,
                .vector_registers = 32,
                .has_bfloat16_dot = false,
                .caches = read_caches("/sys/devices/system/cpu/cpu0")};
#ifdef __x86_64__
  found.vector_registers = isa == Isa::avx512 ? 32 : 16;
  found.has_bfloat16_dot = isa == Isa::avx512 && __builtin_cpu_supports("avx512bf16") != 0;
#endif
  return found;
}

}  // namespace

Caches read_caches(const std::filesystem::path& cpu_folder) {
  Caches caches;
  const int64_t cpus_of_core = count_cpus(cpu_folder / "topology" / "thread_siblings");
  for (int index = 0; index < 8; ++index) {
    const std::filesystem::path folder = cpu_folder / "cache" / ("index" + std::to_string(index));
    const int64_t level = read<int64_t>(folder / "level"), bytes = read<int64_t>(folder / "size") << 10;
    if (bytes <= 0 || read<std::string>(folder / "type") == "Instruction") continue;
    if (level == 1) {
      caches.l1 = bytes;
      if (const auto ways = read<int64_t>(folder / "ways_of_associativity"); ways > 0) caches.l1_ways = ways;
      continue;
    }
    const int64_t cores = std::max<int64_t>(1, count_cpus(folder / "shared_cpu_map") / cpus_of_core);
    // A virtual machine may claim that all its CPUs share a cache that is really each one's own.
    if (level == 2) caches.l2 = std::max(bytes / cores, std::min<int64_t>(bytes, 256 << 10));
    caches.last_level = bytes;
  }
  return caches;
}

const Machine& machine() {
  static const Machine found = describe_machine();
  return found;
}

}  // namespace kernels::cpu
