#include "adapters/paddle/constant_filters.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace kernels::paddle {
namespace {

struct Entry {
  std::weak_ptr<void> owner;
  std::shared_ptr<adapters::ConstantPlans> plans;
};
using Entries = std::map<const void*, Entry>;

Entries& entries = *new Entries;  // under constant_plans_mutex()
thread_local std::optional<std::vector<std::string>> predictor_inputs;

// A graph's variable is a parameter unless it is an input, or has the name that the executor gives an op's
// result.
bool is_parameter(const char* variable) {
  if (!predictor_inputs || variable == nullptr) return false;
  const std::string_view name = variable;
  // Paddle appends the number of the op that reads the variable.
  const auto is_named_after = [&](const std::string& input) {
    return name.starts_with(input) && name.find_first_not_of("0123456789", input.size()) == name.npos;
  };
  return std::ranges::none_of(*predictor_inputs, is_named_after) && name.find("_inner_var_") == name.npos;
}

}  // namespace

void set_predictor_inputs(std::optional<std::vector<std::string>> names) {
  predictor_inputs = std::move(names);
}

std::shared_ptr<adapters::ConstantPlans> plans_of(const Argument& filter) {
  if (filter.owner.expired() || !is_parameter(filter.variable)) return nullptr;
  Entry earlier;  // of another filter at this address; destroyed after the lock is released
  const std::lock_guard lock(adapters::constant_plans_mutex());
  Entry& entry = entries[filter.data];
  if (entry.owner.expired())
    earlier = std::exchange(entry, {filter.owner, std::make_shared<adapters::ConstantPlans>()});
  return entry.plans;
}

void forget_filter(const void* data) {
  Entries::node_type forgotten;  // destroyed after the lock is released
  const std::lock_guard lock(adapters::constant_plans_mutex());
  forgotten = entries.extract(data);
}

void free_unused_filters() {
  Entries unused;  // destroyed after the lock is released
  const std::lock_guard lock(adapters::constant_plans_mutex());
  for (auto next = entries.begin(); next != entries.end();) {
    if (const auto entry = next++; entry->second.owner.expired()) unused.insert(entries.extract(entry));
  }
}

}  // namespace kernels::paddle
