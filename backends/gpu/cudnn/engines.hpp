// The engines that serve one request, in turn. cuDNN can plan an engine that then fails to execute.
#pragma once

#include <functional>

#include "cudnn/plan.hpp"

namespace kernels::gpu::cudnn {

class Engines {
 public:
  // Plans the first engine. Throws KERNELS_DECLINED if there is none.
  Engines(Session& session, Request request);

  const Plan& first() const { return *first_; }

  // Calls execute(plan) with the engine in use. If that fails, tries the next ones that fit in
  // `workspace_bytes`, and then calls last_resort(). Whichever works serves the later runs. If none does, the
  // fault was not the engine's, and nothing changes.
  void run(const std::function<void(const Plan&)>& execute, const std::function<void()>& last_resort,
           size_t workspace_bytes, const KernelsHost& host) const;

 private:
  struct Choice {
    std::shared_ptr<const Plan> plan;  // null for the last resort
    std::vector<std::string> failed_engines;
  };

  std::shared_ptr<const Choice> after(const Choice& failed, size_t workspace_bytes) const;

  Session& session_;
  Request request_;
  std::shared_ptr<const Plan> first_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Choice> current_;
};

}  // namespace kernels::gpu::cudnn
