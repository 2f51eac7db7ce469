#include <catch2/catch_test_macros.hpp>

#include "gpu/subject.hpp"

namespace kernels::gpu {

Subject open_subject() {
  const Runtime runtime({.plugin_path = false});
  if (const Availability gpu = runtime.probe("gpu"); !gpu.available) SKIP(gpu.message);
  return {runtime, "gpu"};
}

}  // namespace kernels::gpu
