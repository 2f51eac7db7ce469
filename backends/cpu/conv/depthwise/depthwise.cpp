#include "conv/depthwise/depthwise.hpp"

#include "conv/depthwise/channel_plan.hpp"
#include "conv/depthwise/row_plan.hpp"

namespace kernels::cpu {

Offer make_depthwise(const Problem& problem) {
  Objection objection(problem);
  const depthwise::Job job(problem, objection);
  if (objection) return objection;
  if (depthwise::RowPlan::suits(job)) return make_kernel(depthwise::RowPlan(job));
  return make_kernel(depthwise::ChannelPlan(job));
}

}  // namespace kernels::cpu
