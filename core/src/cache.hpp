// The plans of calls by name, and their idle workspaces: one cache per process, bounded in bytes, that drops
// the least recently used. The host's plans and the devices' have separate bounds, since a vendor's library
// holds far more for a plan, and takes far longer to make it again.
#pragma once

#include <list>
#include <unordered_map>

#include "core/src/plan.hpp"

namespace kernels::core {

class PlanCache {
  struct HostBlock {
    std::unique_ptr<void, void (*)(void*)> data;
    size_t bytes;
  };
  using HostBlocks = std::list<HostBlock>;

 public:
  // Host memory for one run. It goes to the cache afterwards, because the C library returns large blocks to
  // the system, and each run would fault them in again.
  class Workspace {
   public:
    Workspace(const Context& context, size_t bytes);
    ~Workspace();
    Workspace(const Workspace&) = delete;
    Workspace& operator=(const Workspace&) = delete;

    void* data() const { return block_.front().data.get(); }

   private:
    HostBlocks block_;  // a list of one, which joins the cache's list without allocating
  };

  // The plan of a call, made now unless it is here. See PlanSettings for `utility`.
  std::shared_ptr<const Plan> plan_for(const KernelsRuntime& runtime, const CheckedCall& call,
                                       bool utility = false);

  void drop_plans_of(const Context& context) noexcept;
  void set_limit(size_t bytes) noexcept;
  KernelsCacheInfo info() const noexcept;

 private:
  struct Key {
    std::span<const uint64_t> words;
    uint64_t hash;

    bool operator==(const Key& other) const;
  };
  struct Hash {
    size_t operator()(const Key& key) const noexcept { return key.hash; }
  };
  struct Shelf;
  struct Entry {
    std::vector<uint64_t> words;
    uint64_t hash;
    std::shared_ptr<const Plan> plan;
    size_t bytes;
    Shelf* shelf;
  };
  using Entries = std::list<Entry>;
  // The plans that share a bound.
  struct Shelf {
    Entries entries;  // most recently used first
    size_t bytes = 0;
  };

  std::shared_ptr<const Plan> find(const Key& key);
  void insert(const Key& key, const std::shared_ptr<const Plan>& plan, Shelf& shelf);
  size_t limit_of(const Shelf& shelf) const;
  HostBlocks take_workspace(size_t bytes);
  void keep_workspace(HostBlocks& block) noexcept;

  // What leaves the cache is destroyed after the lock is released: that runs plugins' code.
  struct Dropped {
    Entries entries;
    HostBlocks workspaces;
  };
  void drop(Entries::iterator entry, Entries& dropped);
  void drop(HostBlocks::iterator workspace, HostBlocks& dropped);
  void trim(Dropped& dropped);

  Shelf host_;  // its bytes include those of the workspaces
  Shelf devices_;
  HostBlocks workspaces_;  // most recently used first
  size_t workspace_bytes_ = 0;
  std::unordered_map<Key, Entries::iterator, Hash> index_;
  size_t limit_ = size_t{128} << 20U;  // of the host's shelf
  uint64_t hits_ = 0;
  uint64_t misses_ = 0;
};

PlanCache& plan_cache() noexcept;

}  // namespace kernels::core
