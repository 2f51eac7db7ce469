#include "platform/isa.hpp"

#include <hwy/targets.h>
#include <strings.h>

#include <cstdlib>
#include <kernels/types.hpp>

namespace kernels::cpu {
namespace {

Isa allowed_isa() {
  const char* text = std::getenv("KERNELS_MAX_CPU_ISA");
  if (text == nullptr || *text == '\0') return Isa::avx512;
  for (const Isa isa : {Isa::baseline, Isa::avx2, Isa::avx512}) {
    if (strcasecmp(text, name_of(isa)) == 0) return isa;
  }
  throw Error(KERNELS_UNAVAILABLE,
              "KERNELS_MAX_CPU_ISA is \"" + std::string(text) + "\"; expected baseline, avx2 or avx512");
}

Isa choose_isa() {
  const Isa allowed = allowed_isa();
#if HWY_ARCH_X86
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
#else
  const int64_t usable = 0;
#endif
  if (allowed >= Isa::avx512 && (usable & HWY_AVX3) != 0) return Isa::avx512;
  if (allowed >= Isa::avx2 && (usable & HWY_AVX2) != 0) return Isa::avx2;
  if ((HWY_TARGETS & ~(HWY_AVX3 | HWY_AVX2)) != 0) return Isa::baseline;
  throw Error(KERNELS_UNAVAILABLE, std::string("this build needs ") + hwy::TargetName(HWY_STATIC_TARGET) +
                                       ", which the CPU or KERNELS_MAX_CPU_ISA rules out");
}

}  // namespace

Isa chosen_isa() {
  static const Isa isa = choose_isa();
  return isa;
}

}  // namespace kernels::cpu
