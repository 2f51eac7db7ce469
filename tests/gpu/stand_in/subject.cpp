#include "gpu/subject.hpp"

namespace kernels::gpu {

Subject open_subject() {
  const Runtime runtime({.bundled_plugins = false, .plugin_path = false});
  runtime.load_plugin(REFERENCE_PLUGIN);
  runtime.load_plugin(STAND_IN_PLUGIN);
  return {runtime, "gpu"};
}

}  // namespace kernels::gpu

// cuDNN's planning starts cuBLASLt, which leaks when it finds no card.
extern "C" __attribute__((visibility("default"))) const char* __lsan_default_suppressions() {
  return "leak:libcublasLt";
}
