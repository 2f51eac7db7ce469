// The memory of a model's runs. Each run borrows one arena on each device, which grows only when a size needs
// more.
#pragma once

#include <list>
#include <thread>

#include "core/graph/targets.hpp"

namespace kernels::graph {

class Arenas {
  struct Arena {
    size_t device;
    std::shared_ptr<const core::Block> block = nullptr;
    // Who used it last. On a device, work of theirs may still be queued.
    void* stream = nullptr;
    std::thread::id thread = {};
  };

 public:
  // The arenas of one run, until it is destroyed.
  class Lease {
   public:
    Lease(Arenas& arenas, const Targets& targets, const std::vector<int64_t>& bytes, void* stream);
    ~Lease();
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;

    std::vector<KernelsBuffer> starts;  // by device, each at the alignment of a workspace

   private:
    Arenas& arenas_;
    std::list<Arena> taken_;
  };

  size_t idle_bytes() const;

 private:
  std::list<Arena> idle_;  // under the cache lock, most recently used first
};

}  // namespace kernels::graph
