// The runtime and the adapters give this advice for the host memory that they allocate.
#pragma once

#include <sys/mman.h>

#include <cstddef>
#include <cstdint>

namespace kernels::core {

// Fresh memory faults in a page at a time, which for small pages takes longer than most kernels. The system
// may ignore the advice.
inline void advise_huge_pages(void* data, size_t bytes) {
  constexpr uintptr_t kHugePage = 2 << 20;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + kHugePage - 1) / kHugePage * kHugePage,
                  end = (start + bytes) / kHugePage * kHugePage;
  if (first < end) madvise(static_cast<char*>(data) + (first - start), end - first, MADV_HUGEPAGE);
}

}  // namespace kernels::core
