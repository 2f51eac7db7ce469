#pragma once

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <map>

namespace kernels::cpu {

// A temporary folder of one-line files, as /proc and /sys have them.
struct FakeFiles {
  explicit FakeFiles(const std::map<std::string, std::string>& files) {
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root / name).parent_path());
      std::ofstream(root / name) << text << '\n';
    }
  }
  ~FakeFiles() { std::filesystem::remove_all(root); }

  const std::filesystem::path root =
      std::filesystem::temp_directory_path() / ("kernels-system-" + std::to_string(getpid()));
};

}  // namespace kernels::cpu
