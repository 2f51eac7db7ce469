#include "conv/depthwise/row_tiling.hpp"

namespace kernels::cpu::depthwise {
namespace {

constexpr int64_t kBandBytes = 48 << 10;
// A strided job mostly copies, which is faster in tiles that stay in the first-level cache.
constexpr int64_t kStridedBandBytes = 16 << 10;
constexpr int64_t kLeastWidth = 32;
// These bound a band of one strip.
constexpr int64_t kMostWidth = 4096;
constexpr int64_t kMostSpan = 64;
constexpr int64_t kMostPeriod = 8;

}  // namespace

bool RowTiling::suits(const Job& job, int64_t lanes) {
  const plugin::Axis& across = job.width.axis();
  const plugin::Axis& down = job.height.axis();
  // Short rows cost more to stage than to transpose, unless there are too few channels to fill a vector.
  const int64_t least_width = job.channels < lanes ? lanes : std::max(lanes, kLeastWidth);
  return job.layout == Layout::NCHW && job.depth.is_point() && across.stride <= 2 &&
         across.out >= least_width && across.in >= least_width * across.stride &&
         std::max(across.in, across.out) <= kMostWidth &&
         std::max({across.span(), across.pad_before, across.pad_after, down.span(), down.pad_before,
                   down.pad_after}) <= kMostSpan &&
         job.height.period() <= kMostPeriod && down.stride <= kMostPeriod &&
         job.height.targets() >= (kStrip - 1) * job.height.period();
}

RowTiling::RowTiling(const Job& job, int64_t lanes, int64_t element_bytes, int threads) {
  const plugin::Axis& axis = job.width.axis();
  const bool adjoint = job.roles.adjoint;
  const int64_t height = job.height.targets();

  target = {.pixels = job.width.targets(), .phases = adjoint ? axis.stride : 1};
  target.phase_pitch = round_up(ceil_div(target.pixels, target.phases), lanes);

  // The taps of the first target reach at most this far to either side of the first source.
  const int64_t before = adjoint ? axis.span() - 1 - axis.pad_before : axis.pad_before;
  const int64_t after = axis.span() - 1 - before;
  source = {.pixels = job.width.sources(), .phases = adjoint ? 1 : axis.stride};
  source.margin = std::max<int64_t>(0, ceil_div(before, axis.stride));
  source.phase_pitch = round_up(
      source.margin + std::max(ceil_div(source.pixels, source.phases),
                               target.phase_pitch + std::max<int64_t>(0, ceil_div(after, axis.stride))),
      lanes);

  phase_pairs.resize(target.phases);
  for (int64_t phase = 0; phase < target.phases; ++phase) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t shift = tap * axis.dilation - axis.pad_before;
      const int64_t position = source.margin * axis.stride + (adjoint ? phase - shift : shift);
      if (adjoint && position % axis.stride != 0) continue;
      phase_pairs[phase].push_back({position % axis.stride * source.phase_pitch + position / axis.stride,
                                    tap * job.height.taps() * lanes});
    }
  }

  result_in_place = target.phases == 1 && static_cast<int64_t>(size_of(job.dtype)) == element_bytes &&
                    parts_of_sum(job.height.sweeps_per_target(), axis.kernel) == 1;

  // Bands are whole strips.
  const int64_t unit = kStrip * job.height.period();
  const auto band_bytes = [&](int64_t count) {
    return (job.height.most_needed(count) * source.pitch() + count * target.pitch()) * element_bytes;
  };
  const int64_t most_bytes = axis.stride > 1 ? kStridedBandBytes : kBandBytes;
  rows = unit;
  while (rows < height && band_bytes(std::min(rows + unit, height)) <= most_bytes &&
         job.batch * job.channels * ceil_div(height, rows + unit) >= threads) {
    rows += unit;
  }
  bands = ceil_div(height, rows);
  rows = std::min(height, round_up(ceil_div(height, bands), unit));
  source_rows = job.height.most_needed(rows);

  chunk_steps = job.batch * bands;
  loop = ParallelLoop(threads, job.channels * chunk_steps, job.cost() / (job.channels * chunk_steps));
}

std::string RowTiling::describe() const {
  return "vectors along rows, " + std::to_string(loop.items()) + " steps of " + std::to_string(rows) +
         " rows, threads: " + std::to_string(loop.workers());
}

}  // namespace kernels::cpu::depthwise
