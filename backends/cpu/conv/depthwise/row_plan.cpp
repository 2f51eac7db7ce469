#include "conv/depthwise/row_plan.hpp"

namespace kernels::cpu::depthwise {

bool RowPlan::suits(const Job& job) {
  const plugin::Axis& across = job.width;
  const plugin::Axis& down = job.height;
  // Channels that do not fill a vector leave no better choice.
  const bool few_channels = job.channels < job.lanes;
  const int64_t least_width = few_channels ? job.lanes : std::max(job.lanes, tuning::kLeastRowWidth);
  if (job.layout != Layout::NCHW || job.group > 1 || !job.depth.is_point() || across.stride > 2 ||
      across.out < least_width || across.in < least_width * across.stride ||
      std::max(across.in, across.out) > tuning::kMostRowWidth ||
      std::max({across.span(), across.pad_before, across.pad_after, down.span(), down.pad_before,
                down.pad_after}) > tuning::kMostRowSpan ||
      std::max(job.height.period(), down.stride) > tuning::kMostRowPeriod ||
      job.height.targets() < (kStrip - 1) * job.height.period()) {
    return false;
  }
  const RowPlan plan(job);
  return few_channels ||
         plan.band_bytes(plan.rows) * job.microkernel_passes() <= tuning::most_scratch_bytes();
}

RowPlan::RowPlan(const Job& whole) : job(whole), chunks(job.channels) {
  const WindowAxis& axis = job.width;
  const bool adjoint = job.roles.adjoint;
  const int64_t height = job.height.targets();

  target = {.pixels = job.width.targets(), .phases = adjoint ? axis.stride : 1};
  target.phase_pitch = round_up(ceil_div(target.pixels, target.phases), job.lanes);

  // The taps of the first target reach at most this far to either side of the first source.
  const int64_t before = adjoint ? axis.span() - 1 - axis.pad_before : axis.pad_before;
  const int64_t after = axis.span() - 1 - before;
  source = {.pixels = job.width.sources(), .phases = adjoint ? 1 : axis.stride};
  source.margin = std::max<int64_t>(0, ceil_div(before, axis.stride));
  source.phase_pitch = round_up(
      source.margin + std::max(ceil_div(source.pixels, source.phases),
                               target.phase_pitch + std::max<int64_t>(0, ceil_div(after, axis.stride))),
      job.lanes);

  for (int64_t phase = 0; phase < target.phases; ++phase) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t shift = axis.shift(tap);
      const int64_t position = source.margin * axis.stride + (adjoint ? phase - shift : shift);
      if (adjoint && position % axis.stride != 0) continue;
      pairs.push_back(
          {position % axis.stride * source.phase_pitch + position / axis.stride, tap * job.lanes});
    }
    if (phase == 0) first_phase_pairs = pairs.size();
  }

  result_in_place = target.phases == 1 && job.result && job.result->allows_tile_in_place() &&
                    job.element_bytes == job.real_bytes && job.height.parts_of_sum(axis.kernel) == 1;

  // Bands are whole strips.
  const int64_t unit = kStrip * job.height.period();
  const int64_t wanted_tiles = job.threads > 1 ? tuning::kTilesPerThread * job.threads : 1;
  rows = unit;
  while (rows < height &&
         band_bytes(std::min(rows + unit, height)) <= tuning::row_band_bytes(axis.stride > 1) &&
         job.batch * job.channels * ceil_div(height, rows + unit) >= wanted_tiles) {
    rows += unit;
  }
  bands = ceil_div(height, rows);
  rows = std::min(height, round_up(ceil_div(height, bands), unit));
  source_rows = job.height.most_needed(rows);
  chunk_tiles = job.batch * bands;
}

int64_t RowPlan::band_bytes(int64_t count) const {
  return (job.height.most_needed(count) * source.pitch() + count * target.pitch()) * job.real_bytes;
}

std::string RowPlan::describe() const {
  return "vectors along rows, " + std::to_string(chunks * chunk_tiles) + " tiles of " + std::to_string(rows) +
         " rows";
}

}  // namespace kernels::cpu::depthwise
