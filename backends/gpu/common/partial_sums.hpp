// The second stage of a reduction. Its order is fixed by the problem alone, so results repeat bit for bit.
#pragma once

#include "common/launch.hpp"

namespace kernels::gpu {

// The first stage leaves `parts` rows of [per_channel, channels] sums in the workspace, in float32 or, for
// float64, in that; this adds them into a [channels, per_channel] output. With one part, the first stage
// writes the output itself.
class PartialSums {
 public:
  // Each part is shared by `threads_per_part` threads, and one of those would add `terms` terms if it had no
  // other parts beside it.
  PartialSums(DType dtype, int64_t channels, int64_t per_channel, int64_t threads_per_part, int64_t terms,
              size_t workspace_limit);
  int64_t parts() const { return parts_; }
  size_t workspace_bytes() const { return parts_ > 1 ? parts_ * row_bytes_ : 0; }
  void finish(const Queue& queue, void* partials, void* out) const;

 private:
  DType dtype_;
  int64_t channels_;
  int64_t per_channel_;
  size_t row_bytes_;
  int64_t parts_;
};

}  // namespace kernels::gpu
