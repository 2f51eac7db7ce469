// A filter as the right operand of products, or its gradient as their result. Its columns are cut into panels
// of a few vectors, each laid out [tap][row][column].
#pragma once

#include "conv/dense/packed_image.hpp"

namespace kernels::cpu::dense {

// What the columns of a product are.
enum class Columns {
  channels,  // of one group
  lanewise,  // the channels of a block of groups, one group to a lane
  folded,    // the channels of one group, each with its taps along the width
  runs,      // the taps along the width, each with the channels of one group
};

class WeightPanels {
 public:
  // Rows are the filter's input channels and columns its output channels, unless `transposed`. Where
  // the layer pairs channels, a row holds two.
  WeightPanels(const Layer& layer, Columns columns, bool transposed);

  Columns columns() const { return columns_; }
  // A group block is the groups that one product serves.
  int64_t group_blocks() const { return ceil_div(groups_, groups_per_block_); }
  int64_t taps() const { return taps_.count; }
  int64_t rows() const { return paired_ ? ceil_div(rows_.count, 2) : rows_.count; }
  int64_t count() const { return ceil_div(vectors_, panel_vectors_); }
  int64_t width() const { return panel_vectors_ * gemm_.lanes; }
  int64_t vectors() const { return vectors_; }
  int64_t vectors(int64_t panel) const { return Tiling{vectors_, panel_vectors_}[panel].size(); }
  int64_t vectors(Range panels) const {
    return std::min(vectors_, panels.end * panel_vectors_) - panels.begin * panel_vectors_;
  }
  int64_t panel_elements() const { return taps() * rows() * width(); }

  int64_t column_offset(int64_t column) const {
    return column / width() * panel_elements() + column % width();
  }

  // All that the packed bytes depend on, apart from the filter.
  std::string form() const;

  Channels row_channels(int64_t group_block, Range rows) const;
  Channels column_channels(int64_t group_block, Range panels) const;

  // The rows in about so many parts that can be packed apart.
  Tiling row_parts(int64_t parts) const;
  // Both move some rows of a panel. `packed` points to the first, and each tap has `tap_rows` rows there.
  void pack(const void* filter, int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
            std::byte* packed) const;
  void unpack(const std::byte* packed, int64_t tap_rows, int64_t group_block, int64_t panel, Range rows,
              void* filter) const;
  // Lays out a bias, or zeros without one, as the columns of some panels.
  void pack_bias(const void* bias, int64_t group_block, Range panels, std::byte* packed) const;

 private:
  struct Extent {
    int64_t count;
    int64_t stride;
  };

  Range groups_of(int64_t group_block) const { return Tiling{groups_, groups_per_block_}[group_block]; }
  Range columns_of(int64_t panel) const {
    return Tiling{channels_.count * within_channel_.count, width()}[panel];
  }
  template <class Visit>
  void for_each_run(int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
                    const Visit& visit) const;

  GemmConfig gemm_;
  int64_t filter_bytes_;
  bool transposed_, paired_;
  Packer packer_;
  BlockCopier bias_packer_, unpacker_;
  Columns columns_;
  int64_t groups_, group_stride_, groups_per_block_;
  Extent taps_, rows_, channels_;
  Extent within_channel_{1, 0};  // the columns of one channel
  int64_t vectors_, panel_vectors_;
};

}  // namespace kernels::cpu::dense
