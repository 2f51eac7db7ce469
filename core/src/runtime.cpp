#include "core/src/runtime.hpp"

#include <algorithm>

#include "core/src/cache.hpp"
#include "core/src/locks.hpp"
#include "core/src/log.hpp"
#include "core/src/status.hpp"

namespace fs = std::filesystem;
using namespace kernels;
using namespace kernels::core;

KernelsRuntime::KernelsRuntime(const KernelsRuntimeOptions& options)
    : context_(std::make_shared<Context>(options)), registries_(1), registry_(&registries_.back()) {
  discover(options);
}

KernelsRuntime::~KernelsRuntime() { plan_cache().drop_plans_of(*context_); }

void KernelsRuntime::discover(const KernelsRuntimeOptions& options) {
  std::error_code ignored;
  std::vector<fs::path> places =
      options.skip_plugin_path != 0 ? std::vector<fs::path>() : plugin_path_entries();
  if (options.skip_bundled_plugins == 0 && fs::is_directory(bundled_plugin_folder(), ignored)) {
    places.insert(places.begin(), bundled_plugin_folder());
  }
  const std::lock_guard lock(locks().loader);
  std::vector<fs::path> waiting;
  for (const fs::path& place : places) {
    try {
      waiting = ops::concat(waiting,
                            fs::is_directory(place, ignored) ? plugin_files_in(place) : std::vector{place});
    } catch (const Error& error) {
      plugins_.push_back({place.string(), nullptr, error.what()});
    }
  }
  // A plugin may build on another's backend or op, so the refused ones try again while any gets in.
  while (std::erase_if(waiting, [&](const fs::path& file) { return try_load(file, false).refusal.empty(); }) >
         0) {
  }
  for (const PluginRecord& record : plugins_) {
    if (!record.refusal.empty()) {
      log(KERNELS_LOG_WARNING, cat("plugin ", quote(record.path), " is refused: ", record.refusal));
    }
  }
}

PluginRecord KernelsRuntime::try_load(const fs::path& file, bool named) {
  // An absolute path keeps dlopen() from searching for the name.
  PluginRecord record{fs::absolute(file).string()};
  plugins_.reserve(plugins_.size() + 1);
  std::optional<Registry> next;
  try {
    Library& library = open_library(record.path);
    if (!library.is_current(record.path)) {
      constexpr const char* kStale =
          "the file has changed since this process mapped it, and plugins are never unloaded; start a new "
          "process";
      if (named) refuse(kStale);
      log(KERNELS_LOG_WARNING, cat("plugin ", quote(record.path), " runs its old code: ", kStale));
    }
    for (const PluginRecord& known : plugins_) {
      if (known.library == &library && known.refusal.empty()) return known;
    }
    record.library = &library;
    if (!library.refusal.empty()) refuse(library.refusal);
    next = registry().with(library.plugin);
    library.start();
    log(KERNELS_LOG_INFO, cat("loaded plugin ", library.plugin.name, " from ", quote(record.path)));
  } catch (const Error& error) {
    next.reset();
    record.refusal = error.what();
  }
  PluginRecord listed = record;
  // Once the registry is in place nothing can fail, so a plugin is either published and listed, or neither.
  if (next) registry_.store(&registries_.emplace_back(std::move(*next)), std::memory_order_release);
  std::erase_if(plugins_, [&](const PluginRecord& known) {
    return known.path == record.path && !known.refusal.empty();
  });
  plugins_.push_back(std::move(listed));
  return record;
}

void KernelsRuntime::load_plugin(const fs::path& file) {
  if (file.empty()) refuse("the plugin's path is empty");
  const std::lock_guard lock(locks().loader);
  const PluginRecord record = try_load(file, true);
  if (!record.refusal.empty()) {
    fail(KERNELS_BAD_PLUGIN, "plugin ", quote(record.path), " is refused: ", record.refusal);
  }
}

std::vector<PluginRecord> KernelsRuntime::plugins() const {
  const std::lock_guard lock(locks().loader);
  return plugins_;
}
