// Which files are found, and what becomes of those that are no plugins.
#include <elf.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <thread>

#include "support.hpp"

namespace kernels::test {
namespace {

KernelsPlugin toy_plugin() { return table_of("toy", {stub("toy.copy", "strided_copy")}, {kToy}); }

std::string refusal_of(const fs::path& file) {
  const Runtime runtime = runtime_with({});
  const Error error = error_of([&] { runtime.load_plugin(file); });
  CHECK(error.status() == KERNELS_BAD_PLUGIN);
  CHECK_THAT(error.what(), ContainsSubstring(file.filename()));
  CHECK(runtime.plugins().at(0).path == file);
  return runtime.plugins().at(0).refusal;
}

Runtime discovered(const std::string& plugin_path,
                   const RuntimeOptions& options = {.bundled_plugins = false}) {
  setenv("KERNELS_PLUGIN_PATH", plugin_path.c_str(), 1);
  Runtime runtime(options);
  unsetenv("KERNELS_PLUGIN_PATH");
  return runtime;
}

class WorkingDirectory {
 public:
  explicit WorkingDirectory(const fs::path& folder) { fs::current_path(folder); }
  ~WorkingDirectory() { fs::current_path(before_); }

 private:
  fs::path before_ = fs::current_path();
};

TEST_CASE("a file that is no plugin is listed with its reason") {
  const fs::path folder = new_folder();
  std::ofstream(folder / "empty.so").flush();
  std::ofstream(folder / "text.so")
      << "This text is longer than the header of an ELF file, which has 64 bytes.";
  fs::create_directory(folder / "folder.so");
  fs::create_symlink("nowhere.so", folder / "dangling.so");
  CHECK_THAT(refusal_of(folder / "empty.so"), ContainsSubstring("empty"));
  CHECK_THAT(refusal_of(folder / "text.so"), ContainsSubstring("not a shared library"));
  CHECK_THAT(refusal_of(folder / "folder.so"), ContainsSubstring("not a regular file"));
  CHECK_THAT(refusal_of(folder / "dangling.so"), ContainsSubstring("No such file"));
  CHECK_THAT(refusal_of(folder / "absent.so"), ContainsSubstring("No such file"));
  CHECK_THAT(refusal_of(NO_ENTRY_FILE), ContainsSubstring("no entry point"));
  CHECK_THAT(refusal_of(NEEDY_FILE), ContainsSubstring("libabsent.so"));
  CHECK_THAT(refusal_of(plugin_file(nullptr)), ContainsSubstring("returned null"));
}

TEST_CASE("a plugin for another architecture is refused as such") {
  const auto refusal_as = [](uint16_t machine, unsigned char word_size, unsigned char byte_order) {
    const fs::path file = new_folder() / "foreign.so";
    fs::copy_file(RELAY_FILE, file);
    std::fstream stream(file, std::ios::in | std::ios::out);
    Elf64_Ehdr header{};
    stream.read(reinterpret_cast<char*>(&header), sizeof header);
    header.e_machine = byte_order == ELFDATA2LSB ? machine : __builtin_bswap16(machine);
    header.e_ident[EI_CLASS] = word_size;
    header.e_ident[EI_DATA] = byte_order;
    stream.seekp(0).write(reinterpret_cast<char*>(&header), sizeof header).flush();
    return refusal_of(file);
  };
#ifdef __x86_64__
  CHECK(refusal_as(EM_AARCH64, ELFCLASS64, ELFDATA2LSB) ==
        "it is built for another architecture: aarch64, and this process runs on x86-64");
#endif
  CHECK_THAT(refusal_as(EM_ARM, ELFCLASS32, ELFDATA2LSB), ContainsSubstring("architecture: 32-bit Arm"));
  CHECK_THAT(refusal_as(EM_S390, ELFCLASS64, ELFDATA2MSB), ContainsSubstring("architecture: IBM Z"));
  CHECK_THAT(refusal_as(999, ELFCLASS64, ELFDATA2LSB), ContainsSubstring("architecture: ELF machine 999"));
}

TEST_CASE("a plugin is refused while it is being copied, and loads afterwards") {
  const fs::path file = new_folder() / "plugin.so";
  fs::copy_file(RELAY_FILE, file);
  const Runtime runtime = runtime_with({});
  for (uintmax_t size = fs::file_size(file) - 1; size > 0; size -= 1 + size / 100) {
    fs::resize_file(file, size);
    REQUIRE_THAT(error_of([&] { runtime.load_plugin(file); }).what(), ContainsSubstring("truncated"));
  }
  fs::remove(file);
  runtime.load_plugin(plugin_file(toy_plugin(), file));
  REQUIRE(runtime.plugins().size() == 1);
  CHECK(runtime.plugins()[0].loaded);
}

TEST_CASE("a file is loaded once under all its names, and started once in all runtimes") {
  static int starts = 0;
  KernelsPlugin table = toy_plugin();
  table.start = [](const KernelsHost*, KernelsMessage*) -> KernelsStatus { return ++starts, KERNELS_OK; };
  const fs::path file = plugin_file(table);
  const fs::path folder = file.parent_path();
  fs::create_symlink(file, folder / "soft.so");
  fs::create_hard_link(file, folder / "hard.so");
  for (const Runtime& runtime : {runtime_with({}), discovered(folder.string() + ":" + file.string())}) {
    for (const char* name : {"plugin.so", "plugin.so", "soft.so", "hard.so"}) {
      runtime.load_plugin(folder / name);
    }
    CHECK(runtime.plugins().size() == 1);
    CHECK(runtime.kernels().size() == 1);
  }
  CHECK(starts == 1);
}

TEST_CASE("a rebuilt file does not pass for the code that is already mapped") {
  const fs::path file = plugin_file(toy_plugin());
  const Runtime runtime = discovered(file);
  const auto written = fs::last_write_time(file);
  fs::remove(file);
  fs::copy_file(RELAY_FILE, file);
  fs::last_write_time(file, written + std::chrono::seconds(1));
  CHECK_THAT(error_of([&] { runtime.load_plugin(file); }).what(), ContainsSubstring("start a new process"));
  CHECK(runtime.kernels().size() == 1);

  const fs::path log = new_folder() / "stderr";
  const int usual = dup(STDERR_FILENO);
  REQUIRE(std::freopen(log.c_str(), "w", stderr) != nullptr);
  const size_t kernels = discovered(file).kernels().size();
  std::fflush(stderr);
  dup2(usual, STDERR_FILENO);
  close(usual);
  std::string line;
  std::getline(std::ifstream(log), line);
  CHECK(kernels == 1);
  CHECK_THAT(line, ContainsSubstring("runs its old code"));
}

TEST_CASE("discovery takes folders and files, and a refusal stops no other plugin") {
  const fs::path folder = new_folder();
  std::ofstream(folder / "a.so").flush();
  std::ofstream(folder / "notes.txt") << "not looked at";
  plugin_file(toy_plugin(), folder / "b.so");
  const fs::path single = plugin_file(table_of("more", {stub("more.add", "add")}), new_folder() / "any name");
  const std::string path = folder.string() + ":" + (folder / "absent").string() + ":" + single.string();
  std::vector<std::string> loaded;
  std::vector<std::string> refused;
  for (const PluginInfo& info : discovered(path).plugins()) {
    (info.loaded ? loaded : refused).push_back(fs::path(info.path).filename());
  }
  CHECK(loaded == std::vector<std::string>{"b.so", "any name"});
  CHECK(refused == std::vector<std::string>{"a.so", "absent"});
  CHECK(discovered(path, {.bundled_plugins = false, .plugin_path = false}).plugins().empty());
}

TEST_CASE("a plugin may build on one that is discovered after it") {
  const fs::path folder = new_folder();
  plugin_file(table_of("more", {stub("more.add", "add")}), folder / "a.so");
  plugin_file(toy_plugin(), folder / "b.so");
  const Runtime runtime = discovered(folder);
  CHECK(runtime.plugins().size() == 2);
  CHECK(runtime.kernels().size() == 2);
}

TEST_CASE("discovery never looks in the current directory") {
  const fs::path folder = new_folder();
  fs::create_directories(folder / "kernels/plugins");
  plugin_file(toy_plugin(), folder / "libkernels_cpu.so");
  plugin_file(toy_plugin(), folder / "kernels/plugins/libkernels_cpu.so");
  const WorkingDirectory inside(folder);
  const std::string other = new_folder();
  for (const std::string& path :
       std::vector<std::string>{"", ":", ":" + other, other + ":", other + "::" + other}) {
    const Runtime runtime = discovered(path, {});
    CHECK(error_of([&] { runtime.probe("toy"); }).status() == KERNELS_NOT_FOUND);
  }
}

TEST_CASE("a bare file name is a path, and is not searched for") {
  const WorkingDirectory inside(plugin_file(toy_plugin()).parent_path());
  const Runtime runtime = runtime_with({});
  runtime.load_plugin("plugin.so");
  CHECK(runtime.kernels().size() == 1);
  CHECK_THAT(error_of([&] { runtime.load_plugin("libm.so.6"); }).what(), ContainsSubstring("No such file"));
}

template <int value>
KernelsStatus write_value(const void* /*state*/, const KernelsRun* run, KernelsMessage* /*why*/) {
  *plugin::Run(*run).output<float>(0) = value;
  return KERNELS_OK;
}

TEST_CASE("threads that call kernels during loads see each plugin whole or not at all") {
  const auto pair_at = [](int32_t priority) {
    KernelsKernel copy = stub("copy", "strided_copy", priority);
    copy.run = priority == 0 ? write_value<1> : write_value<2>;
    return std::vector{copy, stub("add", "add", priority)};
  };
  const Runtime runtime = runtime_with({table_of("first", pair_at(0), {kToy})});
  float x = 0;
  const Tensor input(&x, DType::float32, {1});
  const Plan early = runtime.op("strided_copy", "toy").prepare({input});

  std::atomic<int> calls = 0;
  std::atomic<int> faults = 0;
  const auto call = [&](const std::stop_token& stop) {
    for (float latest = 1; !stop.stop_requested(); ++calls) {
      const float result = *runtime.op("strided_copy", "toy")({input})[0].data<float>();
      faults += result < latest || runtime.kernels().size() % 2 != 0 || *early({input})[0].data<float>() != 1;
      latest = result;
    }
  };
  {
    const std::array threads{std::jthread(call), std::jthread(call), std::jthread(call)};
    for (int32_t priority = 1; priority <= 30; ++priority) {
      for (const int before = calls; calls == before;) std::this_thread::yield();
      runtime.load_plugin(plugin_file(table_of("later", pair_at(priority))));
      const KernelsPlugin bad =
          table_of("bad", {stub("fine", "add", -priority), stub("unfit", "no_such_op")});
      CHECK_THROWS(runtime.load_plugin(plugin_file(bad)));
    }
  }
  CHECK(faults == 0);
  CHECK(*runtime.op("strided_copy", "toy")({input})[0].data<float>() == 2);
}

}  // namespace
}  // namespace kernels::test
