// What the real plugin does on any machine, and how it finds cuDNN.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <kernels/kernels.hpp>

using namespace kernels;
using Catch::Matchers::ContainsSubstring;
namespace fs = std::filesystem;

namespace {

// A process can load only one cuDNN, so each search has a child of its own. Returns what `probe` said.
std::string probe_cudnn(const char* variable, const fs::path& value) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    if (variable != nullptr) setenv(variable, value.c_str(), 1);
    const Runtime runtime({.bundled_plugins = false, .plugin_path = false});
    runtime.load_plugin(PLANNING_PLUGIN);
    const Availability found = runtime.probe("gpu_planning");
    const std::string answer = (found.available ? "" : "unavailable: ") + found.message;
    _exit(write(ends[1], answer.data(), answer.size()) > 0 ? 0 : 1);
  }
  close(ends[1]);
  int status = -1;
  waitpid(child, &status, 0);
  std::string answer(1024, '\0');
  answer.resize(std::max<ssize_t>(read(ends[0], answer.data(), answer.size()), 0));
  close(ends[0]);
  REQUIRE(status == 0);
  return answer;
}

// A folder with links to the machine's cuDNN, but for the file named.
class LinkedCudnn {
 public:
  LinkedCudnn(const fs::path& inside, const std::string& without) {
    const std::string found = probe_cudnn(nullptr, {});
    if (found.starts_with("unavailable")) SKIP(found);
    fs::create_directories(root / inside);
    for (const auto& file : fs::directory_iterator(found.substr(found.find(" in ") + 4))) {
      const fs::path name = file.path().filename();
      if (name != without) fs::create_symlink(file, root / inside / name);
    }
  }
  ~LinkedCudnn() { fs::remove_all(root); }

  const fs::path root = fs::temp_directory_path() / ("kernels-cudnn-" + std::to_string(getpid()));
};

}  // namespace

TEST_CASE("the plugin lists its kernels without the driver or cuDNN") {
  const Runtime runtime({.plugin_path = false});
  for (const std::string& op : runtime.ops()) {
    if (op.find("_norm") != std::string::npos) continue;  // it has no kernels for those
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

TEST_CASE("a missing part of cuDNN is reported, and the process lives") {
  const std::string part =
      GENERATE("libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_heuristic.so.9",
               "libcudnn_engines_precompiled.so.9", "libcudnn_engines_runtime_compiled.so.9");
  const LinkedCudnn cudnn("lib", part);
  CHECK_THAT(probe_cudnn("KERNELS_CUDNN_PATH", cudnn.root / "lib"),
             ContainsSubstring("unavailable") && ContainsSubstring(part));
}

TEST_CASE("cuDNN is found in the wheels of an active Python environment") {
  const fs::path wheel = "lib/python3.12/site-packages/nvidia/cudnn/lib";
  const LinkedCudnn cudnn(wheel, "");
  CHECK_THAT(probe_cudnn("VIRTUAL_ENV", cudnn.root),
             Catch::Matchers::EndsWith(" in " + (cudnn.root / wheel).string()));
}

TEST_CASE("ptxas reports no spills, and no arrays in local memory") {
  int functions = 0;
  for (const auto& file : fs::recursive_directory_iterator(BODIES_DIRECTORY)) {
    if (file.path().extension() != ".ptxas") continue;
    std::ifstream report(file.path());
    for (std::string line, function; std::getline(report, line); function = line) {
      if (line.find("spill") == std::string::npos) continue;
      INFO(function);
      CHECK_THAT(line, ContainsSubstring(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"));
      ++functions;
    }
  }
  CHECK(functions > 100);
}
