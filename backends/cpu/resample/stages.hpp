// The loops that apply a map along one axis of a tile.
#pragma once

#include <memory>

#include "resample/axis_map.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// Maps `count` slabs, in each of which a position of the axis is a run of `run` elements.
struct Slabs {
  const std::byte* from;
  std::byte* to;
  int64_t count;
  int64_t from_pitch, to_pitch;  // between slabs, in elements
  int64_t from_step, to_step;    // between positions
  int64_t run;
  int64_t first_source;  // the position at `from`
  Range positions;       // of the result, the first of which is at `to`
};

class AxisStage {
 public:
  virtual ~AxisStage() = default;
  virtual void apply(const Slabs& slabs) const = 0;
  virtual size_t bytes() const = 0;
  // Whether this position of the result is one source as it lies in memory.
  virtual bool copies(int64_t /*position*/) const { return false; }
};

// Adds up whole runs. Each of the dtypes is the tensors' or its compute type.
std::unique_ptr<AxisStage> make_run_stage(AxisMap map, DType from, DType to);

// For runs that are shorter than a vector, which it moves between lanes. It takes all positions of dense
// slabs of the compute type. Null if a position has too many terms.
std::unique_ptr<AxisStage> make_lane_stage(const AxisMap& map, int64_t run, DType compute_type);

}  // namespace kernels::cpu
