// From files to plugins.
#pragma once

#include <filesystem>

#include "core/src/plugin.hpp"

namespace kernels::core {

// A mapped plugin file, shared by all runtimes and never unmapped.
struct Library {
  Plugin plugin;
  std::string refusal;  // why its table or its start-up is of no use to any runtime
  bool started = false;
  std::filesystem::file_time_type written;

  // False for a file that was rebuilt: under a name that it knows, dlopen() gives the old code.
  bool is_current(const std::filesystem::path& file) const;
  // Runs the plugin's start-up, once.
  void start();
};

// Refuses a file that cannot be mapped or is no plugin. The caller holds the loader lock.
Library& open_library(const std::filesystem::path& file);

// The folder of the bundled plugins, and the entries of KERNELS_PLUGIN_PATH.
std::filesystem::path bundled_plugin_folder();
std::vector<std::filesystem::path> plugin_path_entries();

// The *.so files of a folder, by name.
std::vector<std::filesystem::path> plugin_files_in(const std::filesystem::path& folder);

}  // namespace kernels::core
