#include "cudnn/engines.hpp"

namespace kernels::gpu::cudnn {

Engines::Engines(Session& session, const KernelsHost& host, Request request, std::optional<Plan> first)
    : session_(session), host_(host), request_(std::move(request)) {
  if (first) current_ = std::make_shared<const Choice>(Choice{std::move(first), {}});
}

std::shared_ptr<const Engines::Choice> Engines::choose(std::vector<std::string> failed_engines) const {
  Request request = request_;
  request.failed_engines = failed_engines;
  return std::make_shared<const Choice>(Choice{try_plan(session_, request), std::move(failed_engines)});
}

void Engines::run(const std::function<void(const Plan&)>& execute,
                  const std::function<void()>& last_resort) const {
  // The scope comes first: it refuses a forked child, which may have inherited the mutex locked.
  const DeviceScope scope(session_.device());
  std::unique_lock lock(mutex_);
  if (!current_) current_ = choose({});
  std::shared_ptr<const Choice> choice = current_;
  lock.unlock();

  std::string first_failure;
  while (choice->plan) {
    try {
      execute(*choice->plan);
      break;
    } catch (const Error& error) {
      if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
      if (first_failure.empty()) first_failure = choice->plan->engine + " failed (" + error.what() + ")";
    }
    std::vector<std::string> failed = choice->failed_engines;
    failed.push_back(choice->plan->engine);
    choice = choose(std::move(failed));
  }
  if (!choice->plan) last_resort();
  if (first_failure.empty()) return;

  lock.lock();
  current_ = choice;
  lock.unlock();
  const std::string note =
      first_failure + "; the plan now uses " + (choice->plan ? choice->plan->engine : "a slower kernel");
  host_.log(host_.context, KERNELS_LOG_WARNING, note.c_str());
}

}  // namespace kernels::gpu::cudnn
