// The plans of calls by name: one cache per process, bounded in bytes, that drops the least recently used.
#pragma once

#include <list>
#include <unordered_map>

#include "core/src/plan.hpp"

namespace kernels::core {

class PlanCache {
 public:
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
  struct Entry {
    std::vector<uint64_t> words;
    uint64_t hash;
    std::shared_ptr<const Plan> plan;
    size_t bytes;
  };
  using Entries = std::list<Entry>;

  std::shared_ptr<const Plan> find(const Key& key);
  void insert(const Key& key, const std::shared_ptr<const Plan>& plan);
  // These move entries to `dropped`, to be destroyed after the lock is released: that runs plugins' code.
  void drop(Entries::iterator entry, Entries& dropped);
  void trim(Entries& dropped);

  Entries entries_;  // most recently used first
  std::unordered_map<Key, Entries::iterator, Hash> index_;
  KernelsCacheInfo info_{.limit_bytes = size_t{128} << 20U, .bytes = 0, .plans = 0, .hits = 0, .misses = 0};
};

PlanCache& plan_cache() noexcept;

}  // namespace kernels::core
