// A layer's input image as a matrix, with a row for each output position. Its columns are the terms of each
// group in the order of the filter's own memory, so products can use the filter, or its gradient, where it
// lies.
#pragma once

#include "conv/layer.hpp"
#include "program/prologue.hpp"

namespace kernels::cpu::dense {

class UnfoldedImage {
 public:
  explicit UnfoldedImage(const Layer& layer);

  // The strided copies that move one group.
  static int64_t blocks_of(const Layer& layer);

  int64_t rows() const { return volume(positions_); }
  int64_t group_columns() const { return group_columns_; }
  // Both count elements of the compute type.
  int64_t pitch() const { return pitch_; }
  int64_t size() const { return rows() * pitch_; }

  // Fills the matrix from the image, with zeros for padding.
  void unfold(const Run& run, const Prologue& image, std::byte* matrix) const;
  // Adds each element that is not padding to its place in an image of the compute type.
  void fold(const std::byte* matrix, std::byte* sums, const ImageView& view) const;

 private:
  template <class Visit>
  void for_each_block(const Visit& visit) const;

  std::array<WindowAxis, 3> axes_;
  Dims positions_;
  DType real_;
  int64_t group_in_, in_stride_, tap_stride_, group_columns_, pitch_, blocks_;
  bool has_padding_;
  Tiling channels_;  // of a group, in the parts that threads share
  ParallelLoop loop_;
};

}  // namespace kernels::cpu::dense
