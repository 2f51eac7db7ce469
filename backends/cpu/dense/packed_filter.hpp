// All the panels of a filter: packed once if it is constant, and into the workspace on every run if not.
#pragma once

#include <functional>

#include "dense/algorithms.hpp"

namespace kernels::cpu::dense {

class PackedFilter {
 public:
  using Pack = std::function<void(const void* filter, int64_t bundle, int64_t panel, std::byte* packed)>;

  PackedFilter(const Problem& problem, const Layer& layer, const Panels& panels, int64_t panel_bytes,
               Pack pack)
      : count_(panels.count()),
        panel_bytes_(panel_bytes),
        loop_(layer.threads, panels.bundles() * count_, 2.0 * panel_bytes),
        pack_(std::move(pack)) {
    if (layer.constant_filter == nullptr) return;
    kept_ = plugin::allocate(problem, bytes());
    pack_all(layer.constant_filter, static_cast<std::byte*>(kept_.get()));
  }

  // The panels as they are. `panels` must outlive this.
  PackedFilter(const Problem& problem, const Layer& layer, const Panels& panels)
      : PackedFilter(problem, layer, panels, arithmetic_for(layer.dtype).bytes(panels.panel_elements()),
                     [&panels](const void* filter, int64_t bundle, int64_t panel, std::byte* packed) {
                       panels.pack(filter, bundle, panel, {0, panels.rows()}, packed);
                     }) {}

  int64_t workspace_bytes() const { return kept_ ? 0 : bytes(); }
  int64_t state_bytes() const { return kept_ ? bytes() : 0; }

  const std::byte* get(const void* filter, std::byte* workspace) const {
    if (kept_) return static_cast<const std::byte*>(kept_.get());
    pack_all(filter, workspace);
    return workspace;
  }

  const std::byte* panel(const std::byte* packed, int64_t bundle, int64_t panel) const {
    return packed + (bundle * count_ + panel) * panel_bytes_;
  }

 private:
  int64_t bytes() const { return loop_.items() * panel_bytes_; }

  void pack_all(const void* filter, std::byte* packed) const {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) pack_(filter, i / count_, i % count_, packed + i * panel_bytes_);
    });
  }

  int64_t count_;
  int64_t panel_bytes_;
  ParallelLoop loop_;
  Pack pack_;
  std::shared_ptr<void> kept_;
};

}  // namespace kernels::cpu::dense
