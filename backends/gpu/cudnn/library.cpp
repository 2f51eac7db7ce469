#include "cudnn/library.hpp"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>

#include "common/device.hpp"
#include "common/libraries.hpp"

namespace kernels::gpu::cudnn {
namespace {

namespace fs = std::filesystem;

constexpr const char* kMainFile = "libcudnn.so.9";
// Earlier versions have given wrong three-dimensional convolutions in 16 bits.
constexpr size_t kOldestVersion = 91500;

std::atomic<bool> exiting{false};

[[noreturn]] void unavailable(const std::string& reason) { throw Error(KERNELS_DECLINED, reason); }

// A process has one cuDNN, whoever loads it first. A wheel goes before the system's copy, since it is the one
// that a PyTorch imported later expects.
void* open_main_file() {
  if (void* loaded = dlopen(kMainFile, kOpen | RTLD_NOLOAD)) return loaded;
  fs::path chosen = kMainFile;
  if (const char* folder = secure_getenv("KERNELS_CUDNN_PATH"); folder != nullptr && *folder != '\0') {
    chosen = fs::absolute(folder) / kMainFile;
  } else {
    chosen = find_in_wheels(fs::path("nvidia/cudnn/lib") / kMainFile).value_or(chosen);
  }
  if (void* opened = dlopen(chosen.c_str(), kOpen)) return opened;
  unavailable(std::string("no cuDNN 9: ") + dlerror() +
              ". Install it, for example with `pip install nvidia-cudnn-cu13`, or name its folder in "
              "KERNELS_CUDNN_PATH");
}

// cuDNN aborts the process when it misses a part, so each is opened here first. Its own parts must lie beside
// it, or versions could mix.
void open_part(const fs::path& file) {
  if (dlopen(file.c_str(), kOpen) == nullptr)
    unavailable(std::string("a part of cuDNN is missing: ") + dlerror());
}

// The folders are those of the run path of cuDNN's parts.
void open_dependency(const fs::path& folder, const std::string& name) {
  if (dlopen(name.c_str(), kOpen | RTLD_NOLOAD) != nullptr) return;
  for (const char* relative : {".", "../../cu13/lib", "../../cublas/lib", "../../cuda_nvrtc/lib"}) {
    if (const fs::path file = folder / relative / name; is_file(file)) return open_part(file);
  }
  open_part(name);
}

Library load() {
  void* const main = open_main_file();
  decltype(&cudnnGetVersion) get_version = nullptr;
  decltype(&cudnnGetCudartVersion) get_cuda_version = nullptr;
  find_function(main, "cudnnGetVersion", get_version);
  find_function(main, "cudnnGetCudartVersion", get_cuda_version);
  Dl_info place{};
  if (dladdr(reinterpret_cast<void*>(get_cuda_version), &place) == 0)
    unavailable("cannot tell where cuDNN lies");
  const fs::path folder = fs::path(place.dli_fname).parent_path();

  open_part(folder / "libcudnn_graph.so.9");
  const size_t version = get_version();
  Library library{};
  library.description = "cuDNN " + std::to_string(version / 10000) + "." +
                        std::to_string(version / 100 % 100) + "." + std::to_string(version % 100) + " in " +
                        folder.string();
  if (version < kOldestVersion) unavailable("found " + library.description + ", but needs 9.15 or later");
  // This part came with some version after 9.19.
  if (const fs::path part = folder / "libcudnn_engines_tensor_ir.so.9"; version >= 92800 || is_file(part)) {
    open_part(part);
  }
  for (const char* part : {"heuristic", "engines_precompiled", "engines_runtime_compiled"}) {
    open_part(folder / (std::string("libcudnn_") + part + ".so.9"));
  }
  for (const char* name : {"libcublasLt.so.", "libnvrtc.so."}) {
    open_dependency(folder, name + std::to_string(get_cuda_version() / 1000));
  }

  find_function(main, "cudnnGetErrorString", library.status_text);
  find_function(main, "cudnnGetLastErrorString", library.last_error);
  find_function(main, "cudnnCreate", library.create_handle);
  find_function(main, "cudnnSetStream", library.set_stream);
  find_function(main, "cudnnBackendCreateDescriptor", library.create);
  find_function(main, "cudnnBackendDestroyDescriptor", library.destroy);
  find_function(main, "cudnnBackendSetAttribute", library.set);
  find_function(main, "cudnnBackendGetAttribute", library.get);
  find_function(main, "cudnnBackendFinalize", library.finalize);
  find_function(main, "cudnnBackendExecute", library.execute);
  // Registered after cuDNN's own destructors, so it runs before them.
  if (std::atexit([] { exiting = true; }) != 0) throw std::bad_alloc();
  return library;
}

}  // namespace

const Library& library() { return loaded_once<Library, load>(); }

std::string describe_library() {
  try {
    return library().description;
  } catch (const Error& error) {
    return std::string("dense convolutions are slow, without cuDNN: ") + error.what();
  }
}

bool is_alive() noexcept { return !exiting && !is_forked_child(); }

void check(cudnnStatus_t status, const char* action) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 256> detail{};
  library().last_error(detail.data(), detail.size() - 1);
  const std::string message =
      std::string("cuDNN, ") + action + ": " + library().status_text(status) + " " + detail.data();
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    throw Error(KERNELS_OUT_OF_MEMORY, message);
  }
  const bool unsupported = CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED;
  throw Error(unsupported ? KERNELS_DECLINED : KERNELS_FAILED, message);
}

}  // namespace kernels::gpu::cudnn
