#include "adapters/common/constant_plans.hpp"

#include <pthread.h>

#include <algorithm>
#include <span>

namespace kernels::adapters {
namespace {

// All that a plan depends on, as bytes.
std::string key_of(const KernelsCall& call) {
  std::string key = call.op;
  key.reserve(1024);
  const auto add = [&](const auto* values, size_t count = 1) {
    key.append(reinterpret_cast<const char*>(&count), sizeof count);
    if (count > 0) key.append(reinterpret_cast<const char*>(values), count * sizeof *values);
  };
  for (const auto tensors :
       {std::span(call.inputs, call.num_inputs), std::span(call.outputs, call.num_outputs)}) {
    for (const DLTensor* tensor : tensors) {
      key += tensor == nullptr ? '-' : '+';
      if (tensor == nullptr) continue;
      key += reinterpret_cast<uintptr_t>(tensor->data) % (tensor->dtype.bits / 8) == 0 ? 'a' : 'u';
      add(&tensor->dtype);
      add(tensor->shape, tensor->ndim);
      add(tensor->strides, tensor->ndim);
    }
  }
  for (const KernelsAttr& attr : std::span(call.attrs, call.num_attrs)) {
    key.append(attr.name).append(attr.text == nullptr ? "" : attr.text);
    add(&attr.integer);
    add(&attr.real);
    add(attr.ints, attr.count);
  }
  add(&call.wanted);
  add(&call.options->lent_threads);
  add(&call.options->allow_winograd);
  return key;
}

}  // namespace

std::mutex& constant_plans_mutex() {
  static std::mutex mutex;
  return mutex;
}

// Registered as the library loads, before any thread can hold the mutex.
[[gnu::constructor]] static void hold_the_mutex_across_forks() {
  const auto unlock = [] { constant_plans_mutex().unlock(); };
  pthread_atfork([] { constant_plans_mutex().lock(); }, unlock, unlock);
}

KernelsStatus ConstantPlans::find(KernelsRuntime* runtime, const KernelsCall& call, Plan& plan) {
  std::string key = key_of(call);
  decltype(plans_) dropped;  // destroyed after the lock is released, since that runs plugins' code
  std::unique_lock lock(constant_plans_mutex());
  if (const auto found = std::ranges::find(plans_, key, &decltype(plans_)::value_type::first);
      found != plans_.end()) {
    plans_.splice(plans_.begin(), plans_, found);
    plan = found->second;
    return KERNELS_OK;
  }
  if (!filter_) {
    KernelsSharedFilter* made = nullptr;
    if (const KernelsStatus status = kernels_shared_filter_create(call.inputs[1], &made)) return status;
    filter_.reset(made, kernels_shared_filter_destroy);
  }
  KernelsOptions options = *call.options;
  options.shared_filter = filter_.get();
  lock.unlock();

  KernelsCall sharing = call;
  sharing.options = &options;
  KernelsPlan* made = nullptr;
  if (const KernelsStatus status = kernels_prepare(runtime, &sharing, &made)) return status;
  plan.reset(made, kernels_plan_destroy);
  lock.lock();
  plans_.emplace_front(std::move(key), plan);
  if (plans_.size() > kMostPlans) dropped.splice(dropped.end(), plans_, std::prev(plans_.end()));
  return KERNELS_OK;
}

}  // namespace kernels::adapters
