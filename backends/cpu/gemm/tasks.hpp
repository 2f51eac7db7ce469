// Cuts a product into the tasks that threads share. Each computes a run of panels for one box and one group
// block.
#pragma once

#include <functional>

#include "gemm/grid.hpp"
#include "gemm/weight_panels.hpp"

namespace kernels::cpu {

// The cycles that it takes to move one vector of a box between a tensor and a tile. With channels first, a
// move also transposes, and each run of a plane starts a stream.
inline double move_cycles(Layout layout, const Grid& grid) {
  if (layout == Layout::NHWC) return tuning::kMoveCycles;
  const int64_t run = grid.box[kWidth] * (grid.box[kWidth] == grid.positions[kWidth] ? grid.box[kHeight] : 1);
  return tuning::kMoveCycles * (tuning::kTransposingMoves + tuning::kStreamStartMoves / run);
}

// A task is a box of positions and a run of panels.
struct Blocking {
  Grid grid;
  int64_t panels;
  bool packs_in_task;  // few tasks use each panel, so each packs its own, which then stays in cache
  double task_cycles;
};

// What one box takes. The last two are for each vector of columns.
struct BoxWork {
  double source_vectors;
  double targets;
  double multiply_adds;
};

// What a search for a blocking may choose from.
struct BlockingSearch {
  Dims positions;
  int64_t most_positions;  // of a box
  Layout layout;           // of A and C in their tensors
  int threads;
  bool needs_all_panels;  // in each task
};

// The cheapest blocking, by a cost model.
Blocking choose_blocking(const BlockingSearch& search, const WeightPanels& panels,
                         const std::function<BoxWork(const Dims& box)>& work_of);

struct Task {
  Region region;
  int64_t group_block;
  Range panels;
  Channels source;
  Channels target;
};

struct Tasks {
  const Grid& grid;
  const WeightPanels& panels;
  int64_t run_length;

  int64_t size() const { return panels.group_blocks() * grid.size() * ceil_div(panels.count(), run_length); }

  Task operator[](int64_t index) const {
    const int64_t group_block = index % panels.group_blocks(), rest = index / panels.group_blocks();
    const Range run = Tiling{panels.count(), run_length}[rest / grid.size()];
    return {grid[rest % grid.size()], group_block, run, panels.row_channels(group_block, {0, panels.rows()}),
            panels.column_channels(group_block, run)};
  }
};

}  // namespace kernels::cpu
