// Copies between views. Both classes are prepared once, and their runs allocate nothing.
#pragma once

#include <span>
#include <vector>

#include "tile/block.hpp"
#include "tile/copy.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// Two views of one shape, with as few axes as describe them, ordered so that the target is written upwards.
class ViewPair {
 public:
  // Strides count elements. No extent is 0.
  ViewPair(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
           std::span<const int64_t> to_strides);

  int64_t elements() const;
  Step offset_of(int64_t element) const;
  // Calls visit(offset, rows) for the elements [begin, end), in order.
  template <class Visit>
  void walk(int64_t begin, int64_t end, const Visit& visit) const;

  std::vector<BlockAxis> axes;  // at least two, innermost first
  Step origin;
};

class StridedCopy {
 public:
  StridedCopy(std::span<const int64_t> shape, std::span<const int64_t> from_strides,
              std::span<const int64_t> to_strides, size_t element_size, int threads);

  void run(const void* from, void* to) const;
  bool transposes() const { return transpose_ != nullptr; }

 private:
  void plan_transposition(std::vector<BlockAxis>::iterator unit_axis, int threads);
  void transpose_tile(const std::byte* from, std::byte* to, int64_t tile) const;

  ViewPair views_;
  int64_t size_;
  MoveRows copy_;
  Transpose transpose_ = nullptr;
  Tiling rows_, columns_, matrices_;  // of a transposition
  ParallelLoop loop_;
};

// Writes all of a dense tensor of `total` elements once: a view of it from the source, and the rest with
// zeros.
class StridedScatter {
 public:
  StridedScatter(ViewPair views, int64_t total, size_t element_size, int threads);

  void run(const void* from, void* to) const;

 private:
  int64_t elements_below(int64_t target_offset) const;

  ViewPair views_;
  int64_t size_;
  MoveRows scatter_;
  ParallelLoop loop_;
};

}  // namespace kernels::cpu
