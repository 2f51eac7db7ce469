// One worker's part of a sweep: it builds a tile's tables, moves the tile if need be, and calls the reducer.
#pragma once

#include "pooling/sweep.hpp"

namespace kernels::cpu {

// Leaves the address of an absent tensor null.
template <class Data>
Data* advanced(Data* data, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Data>, const std::byte, std::byte>;
  return data == nullptr ? nullptr : static_cast<Byte*>(data) + bytes;
}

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
  void reduce_transposed(const Region& region, const Pitches& target);
  void update_axis(size_t axis, Range targets);
  void build_groups(int64_t channels, const Pitches& source, const Pitches& target);
  Group& open_group(const Reach& window);
  bool same_shape(const Group& group, const Reach& window) const;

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
  Group* groups_;
  size_t group_count_ = 0;
  Operands cached_;  // the transposed tile
};

}  // namespace kernels::cpu
