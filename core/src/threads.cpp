#include "core/src/threads.hpp"

namespace kernels::core {

void Team::reset(const Context& context, const Backend& backend, Threads threads) {
  backend_ = &backend;
  threads_ = threads;
  if (threads.count == 1) return;
  if (threads.lent) {
    needs_pool = context.thread_pool() == nullptr;
    if (!needs_pool) pool_ = *context.thread_pool();
  } else if (backend.parallel_for != nullptr) {
    pool_ = {this, [](void* team, size_t tasks, KernelsTask task, void* argument) {
               const auto& self = *static_cast<const Team*>(team);
               self.backend_->parallel_for(self.threads_.count, tasks, task, argument);
             }};
  }
}

const KernelsThreadPool* Team::pool_for_planning(const KernelsThreadPool* given) const {
  if (given != nullptr) checked_pool(given, threads_.lent);
  return given != nullptr && threads_.count > 1 ? given : &pool_;
}

const KernelsThreadPool* Team::pool_for_run(const KernelsThreadPool* given) const {
  if (given == nullptr && needs_pool) {
    ops::refuse("the plan was made for ", threads_.count,
                " lent threads, but neither the run's options nor the runtime's have a thread_pool");
  }
  return pool_for_planning(given);
}

}  // namespace kernels::core
