#include "common/libraries.hpp"

#include <link.h>

#include <cstdlib>
#include <vector>

namespace kernels::gpu {
namespace {

namespace fs = std::filesystem;

// The Python package folders that this process has loaded code from, and those of an active environment.
std::vector<fs::path> python_package_folders() {
  std::vector<fs::path> folders;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* found) {
        const std::string_view path = object->dlpi_name;
        for (const std::string_view name : {"/site-packages/", "/dist-packages/"}) {
          if (const size_t at = path.rfind(name); at != std::string_view::npos) {
            static_cast<std::vector<fs::path>*>(found)->emplace_back(path.substr(0, at + name.size()));
          }
        }
        return 0;
      },
      &folders);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    const char* prefix = secure_getenv(variable);
    if (prefix == nullptr || *prefix == '\0') continue;
    std::error_code unreadable;
    for (const auto& entry : fs::directory_iterator(fs::path(prefix) / "lib", unreadable)) {
      if (entry.path().filename().string().starts_with("python3"))
        folders.push_back(entry.path() / "site-packages");
    }
  }
  return folders;
}

}  // namespace

bool is_file(const fs::path& path) {
  std::error_code unreadable;
  return fs::is_regular_file(path, unreadable);
}

std::optional<fs::path> find_in_wheels(const fs::path& relative) {
  for (const fs::path& packages : python_package_folders()) {
    if (is_file(packages / relative)) return packages / relative;
  }
  return std::nullopt;
}

}  // namespace kernels::gpu
