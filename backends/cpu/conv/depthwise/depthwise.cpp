#include "conv/depthwise/depthwise.hpp"

#include "conv/depthwise/channel_plan.hpp"
#include "conv/depthwise/row_plan.hpp"

namespace kernels::cpu {
namespace {

depthwise::Job checked_job(const Problem& problem, Objection& objection) {
  depthwise::Job job(problem, objection);
  if (!objection) {
    objection.prefer(job.channels > 1 || depthwise::RowPlan::suits(job),
                     "a single channel would be packed to a whole vector");
  }
  return job;
}

}  // namespace

Offer make_depthwise(const Problem& problem) {
  Objection objection(problem);
  const depthwise::Job job = checked_job(problem, objection);
  if (objection) return objection;
  if (depthwise::RowPlan::suits(job)) return make_kernel(depthwise::RowPlan(job));
  return make_kernel(depthwise::ChannelPlan(job));
}

std::optional<double> depthwise_cycles(const Problem& problem) {
  Objection objection(problem);
  const depthwise::Job job = checked_job(problem, objection);
  if (objection) return std::nullopt;
  const double terms =
      1.0 * (job.roles.adjoint ? job.source_plane() : job.target_plane()) * job.weights() / job.multiplier;
  const double pixels = job.source_plane() + job.target_plane();
  if (depthwise::RowPlan::suits(job))
    return (terms * tuning::kDepthwiseTermCycles + pixels * tuning::kMoveCycles) * job.batch * job.channels /
           job.lanes;
  // Targets share a strip only if they lie a dilation apart. A tile has few columns, and packs all between
  // their taps.
  const int64_t columns = std::min(job.width.targets(), tuning::kMostTileColumns);
  const double strips =
      std::clamp(1.0 * depthwise::kStrip * job.width.period() / columns, 1.0, 1.0 * depthwise::kStrip);
  const double repeats =
      1.0 * job.width.most_needed(columns) * job.width.targets() / columns / job.width.sources();
  return (terms * tuning::kDepthwiseTermCycles * strips +
          pixels * std::max(1.0, repeats) * tuning::kThinPixelCycles) *
         job.batch * ceil_div(job.channels, job.lanes);
}

}  // namespace kernels::cpu
