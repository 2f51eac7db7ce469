#include "conv/dense/tasks.hpp"

#include <limits>

#include "conv/dense/algorithms.hpp"

namespace kernels::cpu::dense {

Blocking choose_blocking(const Layer& layer, const Dims& positions, int64_t most_positions,
                         const WeightPanels& panels, bool all_panels,
                         const std::function<BoxWork(const Dims& box)>& work_of) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const double vector_bytes = gemm.bytes(gemm.lanes);
  const double steps = panels.taps() * panels.rows();
  const double panel_bytes = gemm.bytes(panels.panel_elements());
  Blocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : candidate_grids(positions, most_positions, layer.threads)) {
    const BoxWork work = work_of(grid.box);
    const bool packs_in_task =
        layer.constant_filter == nullptr && grid.size() <= 2 && panel_bytes <= tuning::resident_bytes();
    for (const int64_t count : candidate_parts(panels.count())) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      const double moved = work.source_vectors + vectors * work.targets;
      const double tile_bytes = moved * vector_bytes;
      const double cycles = tuning::kTaskCycles + moved * move_cycles(layer, grid) +
                            (packs_in_task ? steps * vectors : 0) * tuning::kMoveCycles +
                            work.multiply_adds * vectors * tuning::kMultiplyAddCycles *
                                tuning::spill_factor(tile_bytes) *
                                scratch_limit(tile_bytes + (packs_in_task ? panel_bytes : 0));
      const int64_t tasks = panels.group_blocks() * grid.size() * ceil_div(panels.count(), count);
      const bool packs_first = layer.constant_filter == nullptr && !packs_in_task;
      const double packing =
          packs_first ? 2 * tuning::kMoveCycles * steps * panels.vectors() * panels.group_blocks() : 0;
      const double total = cycles * ceil_div(tasks, layer.threads) + packing / layer.threads +
                           moved * tuning::kColdScratchCycles;
      if (total < least) {
        least = total;
        best = {grid, count, packs_in_task, cycles};
      }
      if (all_panels) break;
    }
  }
  return best;
}

}  // namespace kernels::cpu::dense
