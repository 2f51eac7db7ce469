// The instruction set that the vector kernels run on.
#pragma once

namespace kernels::cpu {

enum class Isa { baseline, avx2, avx512 };

// The best one that is compiled in, supported by this CPU and allowed by KERNELS_MAX_CPU_ISA, which is read
// once. Throws KERNELS_UNAVAILABLE if there is none, or if the variable names none.
Isa chosen_isa();

constexpr const char* name_of(Isa isa) {
  return isa == Isa::avx512 ? "avx512" : isa == Isa::avx2 ? "avx2" : "baseline";
}

template <class Function>
Function* for_chosen_isa(Function* baseline, decltype(baseline) avx2, decltype(baseline) avx512) {
  const Isa isa = chosen_isa();
  return isa == Isa::avx512 ? avx512 : isa == Isa::avx2 ? avx2 : baseline;
}

}  // namespace kernels::cpu
