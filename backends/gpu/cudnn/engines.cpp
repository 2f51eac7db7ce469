#include "cudnn/engines.hpp"

namespace kernels::gpu::cudnn {

Engines::Engines(Session& session, Request request)
    : session_(session),
      request_(std::move(request)),
      first_(std::make_shared<const Plan>(make_plan(session, request_))),
      current_(std::make_shared<const Choice>(Choice{first_, {}})) {}

std::shared_ptr<const Engines::Choice> Engines::after(const Choice& failed, size_t workspace_bytes) const {
  Request request = request_;
  request.workspace_limit = workspace_bytes;
  request.failed_engines = failed.failed_engines;
  request.failed_engines.push_back(failed.plan->engine);
  Choice next{nullptr, request.failed_engines};
  try {
    next.plan = std::make_shared<const Plan>(make_plan(session_, request));
  } catch (const Error& error) {
    if (error.status() != KERNELS_DECLINED) throw;
  }
  return std::make_shared<const Choice>(std::move(next));
}

void Engines::run(const std::function<void(const Plan&)>& execute, const std::function<void()>& last_resort,
                  size_t workspace_bytes, const KernelsHost& host) const {
  const DeviceScope scope(
      session_.device());  // refuses a forked child, which may have inherited the mutex locked
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Choice> choice = current_;
  lock.unlock();

  std::string first_failure;
  for (; choice->plan; choice = after(*choice, workspace_bytes)) {
    try {
      execute(*choice->plan);
      break;
    } catch (const Error& error) {
      if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
      if (first_failure.empty()) first_failure = choice->plan->engine + " failed (" + error.what() + ")";
    }
  }
  if (!choice->plan) last_resort();
  if (first_failure.empty()) return;

  lock.lock();
  current_ = choice;
  lock.unlock();
  const std::string note =
      first_failure + "; the plan now uses " + (choice->plan ? choice->plan->engine : "gpu.direct");
  host.log(host.context, KERNELS_LOG_WARNING, note.c_str());
}

}  // namespace kernels::gpu::cudnn
