// The tasks of a forward pass or an input gradient. Each computes a run of panels for one box and one group
// block.
#pragma once

#include <functional>

#include "conv/dense/weight_panels.hpp"

namespace kernels::cpu::dense {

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

// The cheapest by a cost model. With `all_panels`, each task has them all.
Blocking choose_blocking(const Layer& layer, const Dims& positions, int64_t most_positions,
                         const WeightPanels& panels, bool all_panels,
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

}  // namespace kernels::cpu::dense
