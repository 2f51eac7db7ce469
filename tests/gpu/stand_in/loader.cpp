// The plugin opens the driver, cuDNN and cuBLASLt itself. The linker sends its dlopen and dlsym here.
#include <dlfcn.h>

#include <string_view>

#include "gpu/stand_in/stand_in.hpp"

using namespace kernels::gpu::stand_in;

// The toolkit's stub has the driver's name, which recent versions of cuDNN need in order to load.
extern "C" void* __wrap_dlopen(const char* file, int flags) {
  return dlopen(file == std::string_view("libcuda.so.1") ? DRIVER_STUB : file, flags);
}

extern "C" void* __wrap_dlsym(void* library, const char* name) {
  if (void* own = driver_function(name)) return own;
  void* const real = dlsym(library, name);
  return real == nullptr ? nullptr : cublas_function(name, cudnn_function(name, real));
}
