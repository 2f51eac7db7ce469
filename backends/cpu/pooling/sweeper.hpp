// One worker's part of a sweep: it builds a tile's tables, stages the tile if need be, and calls the reducer.
#pragma once

#include "pooling/sweep.hpp"

namespace kernels::cpu {

class Sweeper {
 public:
  static size_t scratch_bytes(const Sweep& sweep) { return Sweeper(sweep, sweep.windows, nullptr).used_; }

  // `windows` are the sweep's, drawn if they are fractional.
  Sweeper(const Sweep& sweep, const Windows& windows, std::byte* scratch);

  // Reduces a region of one block of channels. Of `data`, the sources are whole tensors; the others point at
  // the region's first target and have the pitches `target`. Masks count from `first_position`.
  void reduce(const Region& region, const Operands& data, const Pitches& target, int64_t first_position = 0);

 private:
  template <class T>
  T* take(int64_t count);
  void reduce_tile(const Region& region, const Operands& data, const Pitches& target, int64_t first_position);
  void reduce_staged(int64_t channels, const Pitches& target);
  bool update_axis(size_t axis, Range targets);
  void build_rows(const Pitches& source, const Pitches& target);
  void build_groups(int64_t channels, const Pitches& source, const Pitches& target);
  template <class Number>
  void build_lanes();
  Group& open_group(const Reach& window);
  bool same_shape(const Group& group, const Reach& window) const;
  bool weighted() const { return sweep_.reduction == Reduction::average_grad; }

  const Sweep& sweep_;
  const Windows& windows_;
  std::byte* scratch_;
  size_t used_ = 0;

  Tile tile_{};
  Box targets_{};  // what the tables are for
  Box sources_{};
  int64_t grouped_channels_ = 0;
  std::array<Reach*, 3> reaches_{};
  std::array<Real*, 3> weights_{};
  Row* rows_ = nullptr;
  Line* lines_ = nullptr;
  Group* groups_ = nullptr;
  size_t group_count_ = 0;
  int32_t* lane_sources_ = nullptr;
  void* lane_weights_ = nullptr;
  Operands staged_;
};

// Runs a whole sweep on several threads.
class ParallelSweep {
 public:
  ParallelSweep(const Sweep& sweep, int threads);

  const Sweep& sweep() const { return sweep_; }
  size_t workspace_bytes() const;
  void run(const Operands& tensors, void* workspace, float random_u = 0) const;

 private:
  Sweep sweep_;
  ParallelLoop loop_;
  size_t scratch_bytes_;
};

}  // namespace kernels::cpu
