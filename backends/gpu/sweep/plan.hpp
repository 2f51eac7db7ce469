// A sweep sums over each channel of an image, turns the sums into a few numbers for each set of channels, and
// applies those to the image. The norms and the bias's gradient are sweeps. This file plans one, and
// sweep.hpp runs it.
#pragma once

#include "common/channel_shape.hpp"

namespace kernels::gpu {

inline constexpr int kSweepThreads = 256;

// Two sums over some elements. A job says of what.
struct Moments {
  double first;
  double second;
};

// What is applied to the elements of a set.
template <class Number>
struct SetFactors {
  Number mean;
  Number rest;  // of the mean, which Number cannot hold with it
  Number inverse;
  Number by_mean;  // how much of the gradient flows back through the mean, and through the variance
  Number by_variance;
};

struct SweepNeeds {
  bool set_sums;       // over each group of channels in one sample
  bool channel_sums;   // over each channel in all samples
  bool keeps_factors;  // in the workspace, for a second sweep
};

// A block has `width` neighbouring strands of one sample, and one of `parts` equal ranges of their packs.
// `sharers` threads take the packs of a strand in turn.
struct SweepTiling {
  int64_t lanes;
  int64_t width;
  int64_t sharers;
  int64_t parts;
};

// Where a block has whole sets, one launch does everything, and reads the image from memory once. Otherwise
// one launch leaves each part's sums in the workspace, a second adds those up, and a third applies the
// factors.
class SweepPlan {
 public:
  SweepPlan(const Problem& problem, const ChannelShape& image, int64_t group_count, SweepNeeds wanted);

  size_t workspace_bytes() const { return factors_bytes() + partials_bytes(); }
  std::string detail() const { return has_whole_sets ? "whole sets" : ""; }

  // The workspace holds SetFactors for each set, and then Moments as [samples, parts, channels].
  size_t factors_bytes() const;
  size_t partials_bytes() const;
  int64_t set_count() const { return shape.samples * groups; }
  int64_t group_channels() const { return shape.channels / groups; }
  int64_t tiles() const { return ceil_divide(shape.strands(tiling.lanes), tiling.width); }
  int64_t blocks() const { return shape.samples * tiles() * tiling.parts; }
  int64_t packs_per_part() const { return ceil_divide(shape.strand_packs(tiling.lanes), tiling.parts); }

  DType dtype;
  ChannelShape shape;
  int64_t groups;
  SweepNeeds needs;
  SweepTiling tiling{};
  bool has_whole_sets = false;
  bool narrow;  // a thread has 32-bit indices, and sums in the element's own precision

 private:
  int64_t packs_per_thread() const { return ceil_divide(packs_per_part(), tiling.sharers); }
  int64_t sharers_along_run() const;
  bool try_whole_sets();
  void split(size_t workspace_limit);
};

}  // namespace kernels::gpu
