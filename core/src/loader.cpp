#include "core/src/loader.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <climits>
#include <cstdio>
#include <cstring>
#include <map>

#include "core/src/host.hpp"
#include "core/src/status.hpp"

// The ELF header of this library, which the linker provides.
extern "C"
    [[gnu::visibility("hidden")]] const ElfW(Ehdr) __ehdr_start;  // NOLINT(bugprone-reserved-identifier)

namespace kernels::core {
namespace {

namespace fs = std::filesystem;

// Found when the library is loaded: the loader's name for it may be relative to a directory that the program
// then leaves.
const std::array<char, PATH_MAX> own_file = [] {
  std::array<char, PATH_MAX> path{};
  Dl_info info{};
  if (dladdr(&own_file, &info) == 0 || realpath(info.dli_fname, path.data()) == nullptr) path[0] = '\0';
  return path;
}();

std::string machine_name(unsigned machine) {
  switch (machine) {
    case EM_X86_64:
      return "x86-64";
    case EM_AARCH64:
      return "aarch64";
    case EM_386:
      return "32-bit x86";
    case EM_ARM:
      return "32-bit Arm";
    case EM_PPC64:
      return "64-bit PowerPC";
    case EM_RISCV:
      return "RISC-V";
    case EM_S390:
      return "IBM Z";
    default:
      return cat("ELF machine ", machine);
  }
}

// dlopen() reports a library for another architecture as a missing file.
void check_architecture(const ElfW(Ehdr) & header) {
  const ElfW(Ehdr) & own = __ehdr_start;
  const bool same_order = header.e_ident[EI_DATA] == own.e_ident[EI_DATA];
  const unsigned machine = same_order ? header.e_machine : __builtin_bswap16(header.e_machine);
  if (machine != own.e_machine || !same_order) {
    refuse("it is built for another architecture: ", machine_name(machine),
           same_order ? "" : " with the other byte order", ", and this process runs on ",
           machine_name(own.e_machine));
  }
  if (header.e_ident[EI_CLASS] != ELFCLASS64) refuse("it is not a 64-bit library");
}

// dlopen() maps a truncated library without complaint, and the first touch of a missing page raises SIGBUS.
void check_whole_library(const fs::path& file) {
  std::error_code error;
  if (!fs::is_regular_file(file, error)) refuse(error ? error.message() : "it is not a regular file");
  const uintmax_t size = fs::file_size(file, error);
  const std::unique_ptr<FILE, int (*)(FILE*)> stream(std::fopen(file.c_str(), "rbe"), std::fclose);
  if (!stream) refuse(std::generic_category().message(errno));
  if (size == 0) refuse("the file is empty");

  ElfW(Ehdr) header{};
  const size_t read = std::fread(&header, 1, sizeof header, stream.get());
  if (std::memcmp(header.e_ident, ELFMAG, std::min<size_t>(read, SELFMAG)) != 0) {
    refuse("it is not a shared library");
  }
  const auto need = [&](uintmax_t offset, uintmax_t bytes) {
    if (offset > size || bytes > size - offset) {
      refuse("the file is truncated: it ends after ", size, " bytes. Is it still being copied?");
    }
  };
  need(0, sizeof header);
  check_architecture(header);
  need(header.e_shoff, uintmax_t{header.e_shnum} * header.e_shentsize);
  need(header.e_phoff, header.e_phnum * sizeof(ElfW(Phdr)));
  std::fseek(stream.get(), static_cast<long>(header.e_phoff), SEEK_SET);
  ElfW(Phdr) segment{};
  for (size_t i = 0; i < header.e_phnum && std::fread(&segment, sizeof segment, 1, stream.get()) == 1; ++i) {
    need(segment.p_offset, segment.p_filesz);
  }
}

fs::file_time_type time_written(const fs::path& file) {
  std::error_code ignored;
  return fs::last_write_time(file, ignored);
}

}  // namespace

bool Library::is_current(const fs::path& file) const { return time_written(file) == written; }

void Library::start() {
  if (started || plugin.start == nullptr) return;
  try {
    call_plugin([&](KernelsMessage* why) { return plugin.start(&default_host(), why); });
    started = true;
  } catch (const Error& error) {
    refusal = cat("its start-up failed: ", error.what());
    refuse(refusal);
  }
}

Library& open_library(const fs::path& file) {
  static auto* const libraries = new std::map<void*, std::unique_ptr<Library>>;
  check_whole_library(file);
  void* handle = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (handle == nullptr) refuse(ops::escaped(dlerror()));
  if (const auto found = libraries->find(handle); found != libraries->end()) return *found->second;

  const auto entry = reinterpret_cast<decltype(&kernels_plugin)>(dlsym(handle, "kernels_plugin"));
  auto library = std::make_unique<Library>();
  library->written = time_written(file);
  try {
    if (entry == nullptr) refuse("it has no entry point: a plugin exports the C function kernels_plugin");
    const KernelsPlugin* table = nullptr;
    call_plugin([&](KernelsMessage*) {
      table = entry();
      return KERNELS_OK;
    });
    read_table(table, library->plugin);
  } catch (const Error& error) {
    library->refusal = error.what();
  }
  return *libraries->emplace(handle, std::move(library)).first->second;
}

fs::path bundled_plugin_folder() {
  return own_file[0] == '\0' ? fs::path() : fs::path(own_file.data()).parent_path() / "kernels" / "plugins";
}

std::vector<fs::path> plugin_path_entries() {
  const char* setting = secure_getenv("KERNELS_PLUGIN_PATH");
  // An empty entry, which in PATH would be the current directory, is dropped.
  const std::vector<std::string> entries = ops::split(setting == nullptr ? "" : setting, ":");
  return {entries.begin(), entries.end()};
}

std::vector<fs::path> plugin_files_in(const fs::path& folder) {
  // libstdc++'s directory_iterator ends the process if memory runs out.
  const std::unique_ptr<DIR, int (*)(DIR*)> directory(opendir(folder.c_str()), closedir);
  if (!directory) refuse(std::generic_category().message(errno));
  std::vector<fs::path> files;
  while (const dirent* entry = readdir(directory.get())) {
    if (std::string_view(entry->d_name).ends_with(".so")) files.push_back(folder / entry->d_name);
  }
  std::sort(files.begin(), files.end());
  return files;
}

}  // namespace kernels::core
