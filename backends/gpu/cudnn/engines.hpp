// The engines that serve one request, in turn. cuDNN can plan an engine that then fails to execute.
#pragma once

#include <functional>

#include "cudnn/plan.hpp"

namespace kernels::gpu::cudnn {

class Engines {
 public:
  // Without a `first` plan, the first run makes one.
  Engines(Session& session, const KernelsHost& host, Request request, std::optional<Plan> first = {});

  // Calls execute(plan) with the engine in use. If that fails, tries the next ones that fit the request's
  // workspace, and then calls last_resort(). Whichever works serves the later runs. If none does, the fault
  // was not the engine's, and nothing changes.
  void run(const std::function<void(const Plan&)>& execute, const std::function<void()>& last_resort) const;

 private:
  struct Choice {
    std::optional<Plan> plan;  // absent for the last resort
    std::vector<std::string> failed_engines;
  };

  std::shared_ptr<const Choice> choose(std::vector<std::string> failed_engines) const;

  Session& session_;
  const KernelsHost& host_;
  Request request_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<const Choice> current_;
};

}  // namespace kernels::gpu::cudnn
