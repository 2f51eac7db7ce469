#include "conv/depthwise/depthwise.hpp"

#include "conv/depthwise/channel_plan.hpp"
#include "conv/depthwise/row_plan.hpp"

namespace kernels::cpu {

KernelPtr make_depthwise(const Problem& problem) {
  const depthwise::Job job(problem);
  if (depthwise::RowPlan::suits(job)) return make_kernel(depthwise::RowPlan(job));
  return make_kernel(depthwise::ChannelPlan(job));
}

}  // namespace kernels::cpu
