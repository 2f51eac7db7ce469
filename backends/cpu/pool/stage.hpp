// A stage reduces the windows of a whole tensor with one microkernel. This is its plan: the vectorised axis,
// and the pieces that workers share.
#pragma once

#include <optional>

#include "microkernels/pool_config.hpp"
#include "pool/batch.hpp"
#include "pool/windows.hpp"

namespace kernels::cpu {

struct StageSpec {
  PoolReducer reducer;
  DType source;
  DType result;  // or of the mask, for the reducers that read one
  Batch batch;
  Windows windows;
  std::optional<Windows> divisors = {};  // of an average; without them it is a sum
  double tap_exponent = 1;
  double sum_exponent = 1;
};

enum class VectorisedAxis { channels, row, window };

class Stage {
 public:
  Stage(const StageSpec& spec, int threads);

  // Reduces some images, which are at most as many as it was planned for. `drawn` has the fractional windows.
  // With `again`, the workspace is as the last run left it, so its tables are used again.
  void run(const PoolOperands& operands, Range images, void* workspace, const Windows& drawn = {},
           bool again = false) const;
  size_t workspace_bytes() const { return loop_.workspace_bytes(scratch_bytes); }
  // In the unit of the threads' costs.
  double cost() const;
  // Roughly the cycles for one image.
  static double image_cycles(const StageSpec& spec);
  // The images that a worker should take together.
  int64_t image_group() const { return axis == VectorisedAxis::channels ? 1 : kPlanesAtOnce; }
  const char* method() const;

  StageSpec spec;
  PoolConfig config;
  VectorisedAxis axis;
  Tiling columns;
  size_t scratch_bytes;  // of a worker

 private:
  void cut_rows(int threads);
  Dims grid() const;
  Range channel_block(int64_t number) const;

  int64_t channel_blocks_ = 1;
  ParallelLoop loop_;
};

}  // namespace kernels::cpu
