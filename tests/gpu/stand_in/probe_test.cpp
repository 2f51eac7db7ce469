// How the plugin finds its driver, its devices and cuDNN. It does so once, so each case has a child process,
// and this program never uses the plugin itself.
#include <sys/wait.h>
#include <unistd.h>

#include <catch2/generators/catch_generators.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>

#include "gpu/pipeline.hpp"
#include "gpu/stand_in/stand_in.hpp"

namespace kernels::gpu {
namespace {

using Catch::Matchers::ContainsSubstring;
using Catch::Matchers::EndsWith;
using Catch::Matchers::StartsWith;
namespace fs = std::filesystem;

std::string describe_backend() {
  const Runtime runtime = open_subject().runtime;
  const Availability found = runtime.probe("gpu");
  if (!found.available) return "unavailable: " + found.message;
  const bool right = Pipeline(runtime, "gpu").compute(3) == Pipeline(runtime, "reference").compute(3);
  const char* const kernel =
      stand_in::machine().executed_engines.empty() ? "without gpu.cudnn" : "with gpu.cudnn";
  return (right ? "right " : "wrong ") + (kernel + (": " + found.message));
}

// Says whether the backend computes a pipeline rightly, and what `probe` said.
std::string probe(const stand_in::Machine& machine, const char* variable = nullptr,
                  const fs::path& value = {}) {
  int ends[2];
  REQUIRE(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    stand_in::machine() = machine;
    if (variable != nullptr) setenv(variable, value.c_str(), 1);
    const std::string answer = describe_backend();
    _exit(write(ends[1], answer.data(), answer.size()) > 0 ? 0 : 1);
  }
  close(ends[1]);
  int status = -1;
  waitpid(child, &status, 0);
  std::string answer(1024, '\0');
  answer.resize(std::max<ssize_t>(::read(ends[0], answer.data(), answer.size()), 0));
  close(ends[0]);
  REQUIRE(status == 0);
  return answer;
}

// A folder with links to the machine's cuDNN, but for the file named.
class LinkedCudnn {
 public:
  LinkedCudnn(const fs::path& inside, const std::string& without) {
    const std::string found = probe({});
    if (found.find("without cuDNN") != std::string::npos) SKIP(found);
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

TEST_CASE("without a part of cuDNN, the other kernels serve, and the probe names the part") {
  const std::string part =
      GENERATE("libcudnn.so.9", "libcudnn_graph.so.9", "libcudnn_heuristic.so.9",
               "libcudnn_engines_precompiled.so.9", "libcudnn_engines_runtime_compiled.so.9");
  const LinkedCudnn cudnn("lib", part);
  CHECK_THAT(probe({}, "KERNELS_CUDNN_PATH", cudnn.root / "lib"),
             StartsWith("right without gpu.cudnn") && ContainsSubstring(part));
}

TEST_CASE("an old cuDNN makes only gpu.cudnn decline") {
  const LinkedCudnn cudnn("lib", "");
  CHECK_THAT(probe({.cudnn_version = 91002}), StartsWith("right without gpu.cudnn") &&
                                                  ContainsSubstring("9.10.2") &&
                                                  ContainsSubstring("needs 9.15"));
}

TEST_CASE("cuDNN is found in the wheels of an active Python environment") {
  const fs::path wheel = "lib/python3.12/site-packages/nvidia/cudnn/lib";
  const LinkedCudnn cudnn(wheel, "");
  unsetenv("KERNELS_CUDNN_PATH");
  CHECK_THAT(probe({}, "VIRTUAL_ENV", cudnn.root),
             StartsWith("right with gpu.cudnn") && EndsWith(" in " + (cudnn.root / wheel).string()));
}

TEST_CASE("the probe says why a card cannot run our code") {
  if (KERNELS_GPU_CODE != std::string_view("sm_80,sm_90,compute_80")) SKIP("this build has other code");
  constexpr int kLater = CUDART_VERSION + 20;
  CHECK_THAT(probe({.capability = 120, .toolkit_version = kLater}),
             StartsWith("unavailable") && ContainsSubstring("PTX") &&
                 ContainsSubstring("Update the driver, or add sm_120"));
  CHECK_THAT(probe({.capability = 120}), StartsWith("right"));
  CHECK_THAT(probe({.capability = 89, .toolkit_version = kLater}), StartsWith("right"));
  CHECK_THAT(probe({.capability = 75}),
             StartsWith("unavailable") && ContainsSubstring("sm_75: this plugin has code for"));
  CHECK_THAT(probe({.driver_version = CUDART_VERSION - 1000}),
             StartsWith("unavailable") && ContainsSubstring("driver serves"));
}

TEST_CASE("a device without memory pools is served") {
  CHECK_THAT(probe({.has_memory_pools = false}), StartsWith("right"));
}

}  // namespace kernels::gpu
