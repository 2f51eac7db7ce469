// A runtime: the current registry, the plugins behind it, and its settings.
#pragma once

#include <algorithm>

#include "core/src/context.hpp"
#include "core/src/loader.hpp"
#include "core/src/registry.hpp"
#include "core/src/threads.hpp"

namespace kernels::core {

struct PluginRecord {
  std::string path;
  const Library* library = nullptr;  // null if the file is no plugin
  std::string refusal = {};          // empty if it is loaded
};

}  // namespace kernels::core

struct KernelsRuntime {
 public:
  explicit KernelsRuntime(const KernelsRuntimeOptions& options);
  ~KernelsRuntime();

  // Valid for the runtime's life, whatever is loaded later.
  const kernels::core::Registry& registry() const { return *registry_.load(std::memory_order_acquire); }
  const std::shared_ptr<kernels::core::Context>& context() const { return context_; }

  void load_plugin(const std::filesystem::path& file);
  std::vector<kernels::core::PluginRecord> plugins() const;

  void set_threads(int32_t threads) { threads_ = threads; }
  kernels::core::Threads threads_for(const kernels::core::Backend& backend,
                                     const KernelsOptions& options) const {
    const int32_t lent = options.lent_threads != 0 ? options.lent_threads : context_->lent_threads();
    int32_t count = options.threads != 0 ? options.threads : threads_.load(std::memory_order_relaxed);
    if (lent != 0) return {count == 0 ? lent : std::min(count, lent), true};
    if (count == 0 && backend.default_threads != nullptr) count = backend.default_threads();
    return {std::clamp<int32_t>(count, 1, KERNELS_MAX_THREADS), false};
  }

 private:
  void discover(const KernelsRuntimeOptions& options);
  // A file that is `named` must be the one on disk. One that is discovered may have been replaced by an
  // upgrade, and the process carries on with the code that it has.
  kernels::core::PluginRecord try_load(const std::filesystem::path& file, bool named);

  std::shared_ptr<kernels::core::Context> context_;
  std::atomic<int32_t> threads_{0};
  // These two are under the loader lock. Old registries stay, since other threads may be reading them.
  std::deque<kernels::core::Registry> registries_;
  std::vector<kernels::core::PluginRecord> plugins_;
  std::atomic<const kernels::core::Registry*> registry_;
};
