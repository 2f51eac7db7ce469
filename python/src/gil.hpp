// Calls that may give up the GIL.
//
// Before 3.14, Python ends a daemon thread that asks for the GIL during shutdown with pthread_exit. That
// unwinds the stack, which aborts at a noexcept function and releases Python objects without the GIL. These
// helpers put such a thread to sleep until the process ends, as later versions of Python do.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

namespace kernels::python {

// Calls a function of Python's C API. It throws nothing, so only pthread_exit can unwind out of it.
template <class Function, class... Argument>
auto call_or_sleep(Function* function, Argument... arguments) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) pause();
    }
  } guard;
  if constexpr (std::is_void_v<decltype(function(arguments...))>) {
    function(arguments...);
    guard.returned = true;
  } else {
    const auto result = function(arguments...);
    guard.returned = true;
    return result;
  }
}

// Releases the GIL for its lifetime.
class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() { call_or_sleep(PyEval_RestoreThread, state_); }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

}  // namespace kernels::python
