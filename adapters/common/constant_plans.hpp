// The plans of a layer whose filter never changes. They share one packed copy of it, whatever the input's
// size.
#pragma once

#include <kernels/kernels.h>

#include <list>
#include <memory>
#include <mutex>
#include <string>

namespace kernels::adapters {

using Plan = std::shared_ptr<KernelsPlan>;

// Held only for lookups, and across a fork, so that a child never finds it locked.
std::mutex& constant_plans_mutex();

class ConstantPlans {
 public:
  // Makes the plan, unless it is among the latest used. The filter is the call's second input.
  KernelsStatus find(KernelsRuntime* runtime, const KernelsCall& call, Plan& plan);

 private:
  static constexpr size_t kMostPlans = 32;

  // These are under constant_plans_mutex().
  std::shared_ptr<KernelsSharedFilter> filter_;
  std::list<std::pair<std::string, Plan>> plans_;  // the latest first
};

}  // namespace kernels::adapters
