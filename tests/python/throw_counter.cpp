// Preloaded into a process, this counts the C++ exceptions that are thrown in it.
#include <dlfcn.h>

#include <atomic>

namespace {

std::atomic<int> thrown;

}  // namespace

extern "C" [[gnu::visibility("default")]] int kernels_test_thrown() { return thrown; }

// NOLINTNEXTLINE(bugprone-reserved-identifier)
extern "C" [[gnu::visibility("default")]] void __cxa_throw(void* exception, void* type,
                                                           void (*destroy)(void*)) {
  ++thrown;
  reinterpret_cast<decltype(&__cxa_throw)>(dlsym(RTLD_NEXT, "__cxa_throw"))(exception, type, destroy);
}
