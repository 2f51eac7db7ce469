#include "gemm/tasks.hpp"

#include <limits>

namespace kernels::cpu {

Blocking choose_blocking(const BlockingSearch& search, const WeightPanels& panels,
                         const std::function<BoxWork(const Dims& box)>& work_of) {
  const GemmConfig& gemm = panels.gemm();
  const double vector_bytes = gemm.bytes(gemm.lanes);
  const double steps = panels.taps() * panels.rows();
  const double panel_bytes = gemm.bytes(panels.panel_elements());
  Blocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : candidate_grids(search.positions, search.most_positions, search.threads)) {
    const BoxWork work = work_of(grid.box);
    const bool packs_in_task = panels.constant() == nullptr &&
                               grid.size() <= tuning::kMostBoxesPackingInTask &&
                               panel_bytes <= tuning::resident_bytes();
    for (const int64_t count : candidate_parts(panels.count())) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      const double moved = work.source_vectors + vectors * work.targets;
      const double tile_bytes = moved * vector_bytes;
      const double cycles = tuning::kTaskCycles + moved * move_cycles(search.layout, grid) +
                            (packs_in_task ? steps * vectors : 0) * tuning::kMoveCycles +
                            work.multiply_adds * vectors * tuning::kMultiplyAddCycles *
                                panels.sparse_penalty(count) * tuning::spill_factor(tile_bytes) *
                                tuning::scratch_penalty(tile_bytes + (packs_in_task ? panel_bytes : 0));
      const int64_t tasks = panels.group_blocks() * grid.size() * ceil_div(panels.count(), count);
      const bool packs_first = panels.constant() == nullptr && !packs_in_task;
      const double packing =
          packs_first ? tuning::kRoundTripCycles * steps * panels.vectors() * panels.group_blocks() : 0;
      const double total = cycles * ceil_div(tasks, search.threads) + packing / search.threads +
                           moved * tuning::kColdScratchCycles;
      if (total < least) {
        least = total;
        best = {grid, count, packs_in_task, cycles};
      }
      if (search.needs_all_panels) break;
    }
  }
  return best;
}

}  // namespace kernels::cpu
