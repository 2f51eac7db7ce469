#include "cublas/library.hpp"

#include <map>
#include <mutex>

#include "common/libraries.hpp"

namespace kernels::gpu::cublas {
namespace {

// The process's own copy comes first, and then a wheel's, which a PyTorch that is imported later expects.
void* open_file() {
  const std::string major = std::to_string(CUBLAS_VER_MAJOR), name = "libcublasLt.so." + major;
  if (void* loaded = dlopen(name.c_str(), kOpen | RTLD_NOLOAD)) return loaded;
  const std::string folder = CUBLAS_VER_MAJOR < 13 ? "nvidia/cublas/lib/" : "nvidia/cu" + major + "/lib/";
  if (void* opened = dlopen(find_in_wheels(folder + name).value_or(name).c_str(), kOpen)) return opened;
  throw Error(KERNELS_DECLINED, std::string("no cuBLASLt: ") + dlerror());
}

Library load() {
  void* const file = open_file();
  Library library{};
  find_function(file, "cublasLtGetStatusString", library.status_text);
  find_function(file, "cublasLtCreate", library.create_handle);
  find_function(file, "cublasLtMatmulDescInit_internal", library.init_product);
  find_function(file, "cublasLtMatmulDescSetAttribute", library.set_product);
  find_function(file, "cublasLtMatrixLayoutInit_internal", library.init_matrices);
  find_function(file, "cublasLtMatrixLayoutSetAttribute", library.set_matrices);
  find_function(file, "cublasLtMatmulPreferenceInit_internal", library.init_preference);
  find_function(file, "cublasLtMatmulPreferenceSetAttribute", library.set_preference);
  find_function(file, "cublasLtMatmulAlgoGetHeuristic", library.choose_algorithm);
  find_function(file, "cublasLtMatmul", library.multiply);
  return library;
}

}  // namespace

const Library& library() { return loaded_once<Library, load>(); }

std::string describe_absence() try {
  library();
  return {};
} catch (const Error& error) {
  return std::string("; matrix products are slow: ") + error.what();
}

cublasLtHandle_t handle_of(int32_t device) {
  static std::mutex mutex;
  static auto& handles = *new std::map<int32_t, cublasLtHandle_t>;
  const std::scoped_lock lock(mutex);
  if (!handles.contains(device)) {
    cublasLtHandle_t handle = nullptr;
    check(library().create_handle(&handle), "creating a handle");
    handles.emplace(device, handle);
  }
  return handles.at(device);
}

void check(cublasStatus_t status, const char* action) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(status == CUBLAS_STATUS_NOT_SUPPORTED  ? KERNELS_DECLINED
              : status == CUBLAS_STATUS_ALLOC_FAILED ? KERNELS_OUT_OF_MEMORY
                                                     : KERNELS_FAILED,
              std::string("cuBLASLt, ") + action + ": " + library().status_text(status));
}

}  // namespace kernels::gpu::cublas
