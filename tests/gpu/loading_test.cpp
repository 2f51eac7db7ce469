// What the real plugin does on any machine.
#include <dlfcn.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <kernels/kernels.hpp>

using namespace kernels;
using Catch::Matchers::ContainsSubstring;
namespace fs = std::filesystem;

TEST_CASE("the plugin lists its kernels without the driver or cuDNN") {
  const Runtime runtime({.plugin_path = false});
  for (const std::string& op : runtime.ops()) {
    INFO(op);
    for (const Layout layout : {Layout::NCHW, Layout::NHWC}) {
      CHECK(runtime.dtypes(op, "gpu", layout) == runtime.dtypes(op, "reference", layout));
    }
  }
  CHECK(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) == nullptr);
  CHECK(dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD) == nullptr);
}

TEST_CASE("with no device, a call gets the reason as its error") {
  const Runtime runtime({.plugin_path = false});
  const Availability gpu = runtime.probe("gpu");
  if (gpu.available) SKIP("this machine has a GPU");
  const Tensor x(nullptr, DType::float32, {1, 1, 4, 4}, {}, runtime.device("gpu"));
  const std::string reason = gpu.message.substr(gpu.message.size() - 20);
  CHECK_THROWS_WITH(runtime.op("conv2d").prepare({x, x}), ContainsSubstring(reason));
  CHECK_THROWS_WITH(runtime.empty({4}, DType::float32, x.device()), ContainsSubstring(reason));
}

// Depthwise tiles trade a few spilled words for more resident warps. Their budgets count those instructions.
TEST_CASE("ptxas reports no arrays in local memory, and next to no spills") {
  int functions = 0;
  for (const auto& file : fs::recursive_directory_iterator(FUNCTORS_DIRECTORY)) {
    if (file.path().extension() != ".ptxas") continue;
    std::ifstream report(file.path());
    for (std::string line, function; std::getline(report, line); function = line) {
      if (line.find("spill") == std::string::npos) continue;
      INFO(function);
      const bool is_depthwise = file.path().filename().string().starts_with("depthwise");
      // The filter gradient of a 7x7 window in packs of channels holds 98 sums, and has three resident
      // blocks.
      const bool has_most_sums = function.find("CorrelateTiles") != std::string::npos &&
                                 function.find("Lb1ELi7E") != std::string::npos;
      // CUDA's sine has an array for huge angles, and an interpreter holds it whether it is called or not.
      const bool is_program = file.path().parent_path().filename() == "program";
      CHECK(std::stoi(line) <= (has_most_sums                ? 144
                                : is_depthwise || is_program ? 64
                                                             : 0));  // bytes of stack frame
      ++functions;
    }
  }
  CHECK(functions > 100);
}
