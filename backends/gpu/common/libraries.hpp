// NVIDIA's libraries are opened when they are first needed, so that the plugin loads without them.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <kernels/types.hpp>
#include <optional>
#include <variant>

namespace kernels::gpu {

inline constexpr int kOpen = RTLD_NOW | RTLD_LOCAL;

bool is_file(const std::filesystem::path& path);

// A file of a pip wheel, in a Python environment that the process has loaded code from or that is active.
std::optional<std::filesystem::path> find_in_wheels(const std::filesystem::path& relative);

// Declines if the library lacks the function.
template <class Function>
void find_function(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  if (function == nullptr) throw Error(KERNELS_DECLINED, std::string("NVIDIA's library has no ") + name);
}

// Gives what `load` gave the first time, or declines with its reason again.
template <class Library, Library (*load)()>
const Library& loaded_once() {
  static const auto& found =
      *new std::variant<Library, std::string>([]() -> std::variant<Library, std::string> {
        try {
          return load();
        } catch (const Error& error) {
          return error.what();
        }
      }());
  if (const auto* reason = std::get_if<std::string>(&found)) throw Error(KERNELS_DECLINED, *reason);
  return std::get<Library>(found);
}

}  // namespace kernels::gpu
