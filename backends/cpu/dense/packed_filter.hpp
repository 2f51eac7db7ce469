// All the panels of a filter: packed once for all plans if it is constant, and into the workspace on every
// run if not.
#pragma once

#include <functional>

#include "dense/algorithms.hpp"

namespace kernels::cpu::dense {

class PackedFilter {
 public:
  using Pack = std::function<void(const void* filter, int64_t bundle, int64_t panel, std::byte* packed)>;

  // `transform` names what `pack` does beyond the panels' own packing.
  PackedFilter(const Problem& problem, const Layer& layer, const Panels& panels, int64_t panel_bytes,
               const std::string& transform, Pack pack)
      : count_(panels.count()),
        panel_bytes_(panel_bytes),
        loop_(layer.threads, panels.bundles() * count_, 2.0 * panel_bytes),
        pack_(std::move(pack)) {
    if (layer.constant_filter == nullptr) return;
    kept_ = plugin::share_filter(problem, panels.form() + transform, bytes(), [&](void* packed) {
      pack_all(layer.constant_filter, static_cast<std::byte*>(packed));
    });
  }

  // The panels as they are. `panels` must outlive this.
  PackedFilter(const Problem& problem, const Layer& layer, const Panels& panels)
      : PackedFilter(problem, layer, panels, arithmetic_for(layer.dtype).bytes(panels.panel_elements()), "",
                     [&panels](const void* filter, int64_t bundle, int64_t panel, std::byte* packed) {
                       panels.pack(filter, bundle, panel, {0, panels.rows()}, packed);
                     }) {}

  bool is_kept() const { return kept_ != nullptr; }
  int64_t workspace_bytes() const { return is_kept() ? 0 : bytes(); }

  const std::byte* get(const void* filter, std::byte* workspace) const {
    if (is_kept()) return static_cast<const std::byte*>(kept_);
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
  const void* kept_ = nullptr;
};

}  // namespace kernels::cpu::dense
