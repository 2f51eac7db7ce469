#include "platform/fork.hpp"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

#include <new>

namespace kernels::cpu {
namespace {

const void* library_of(const void* address) {
  Dl_info found{};
  return dladdr(address, &found) != 0 ? found.dli_fbase : nullptr;
}

// LLVM's and Intel's runtimes also export GNU's interface, may go by its file name, and may be loaded beside
// it. They are known by an entry point of their own in the library to which our calls are bound.
bool bound_to_gnu_openmp() {
  const void* other_entry = dlsym(RTLD_DEFAULT, "__kmpc_fork_call");
  return other_entry == nullptr ||
         library_of(other_entry) != library_of(reinterpret_cast<const void*>(&omp_pause_resource_all));
}

}  // namespace

void make_fork_safe() {
  if (!bound_to_gnu_openmp()) return;
  const auto stop_pool = [] { omp_pause_resource_all(omp_pause_soft); };
  if (pthread_atfork(stop_pool, nullptr, nullptr) != 0) throw std::bad_alloc();
}

}  // namespace kernels::cpu
