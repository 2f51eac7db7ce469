// The tasks of a forward pass or an input gradient. Each computes a run of panels for one box and one bundle.
#pragma once

#include "dense/panels.hpp"

namespace kernels::cpu::dense {

struct Task {
  Region region;
  int64_t bundle;
  Range panels;
  Channels source;
  Channels target;
};

struct Tasks {
  const Grid& grid;
  const Panels& panels;
  int64_t run_length;

  int64_t size() const { return panels.bundles() * grid.size() * ceil_div(panels.count(), run_length); }

  Task operator[](int64_t index) const {
    const int64_t bundle = index % panels.bundles(), rest = index / panels.bundles();
    const Range run = part(rest / grid.size(), run_length, panels.count());
    return {grid[rest % grid.size()], bundle, run, panels.row_channels(bundle, {0, panels.rows()}),
            panels.column_channels(bundle, run)};
  }
};

}  // namespace kernels::cpu::dense
