// The two measurements behind the benchmark's floor. sides/floor.py loads this through ctypes.

#include <omp.h>

#include <cstddef>
#include <cstring>

#include "peak/multiply_add.hpp"

// float32 FLOPs per second.
extern "C" [[gnu::visibility("default")]] double fma_peak(int threads, int allow_avx512) {
  double flops = 0;
  const double start = omp_get_wtime();
#pragma omp parallel num_threads(threads) reduction(+ : flops)
  flops += kernels::peak::multiply_add_widest(allow_avx512 != 0);
  return flops / (omp_get_wtime() - start);
}

extern "C" [[gnu::visibility("default")]] void parallel_copy(char* to, const char* from, size_t bytes,
                                                             int threads) {
#pragma omp parallel for num_threads(threads)
  for (int part = 0; part < threads; ++part) {
    const size_t begin = bytes * part / threads;
    std::memcpy(to + begin, from + begin, bytes * (part + 1) / threads - begin);
  }
}
