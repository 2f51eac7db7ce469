// Weights as the B operand of products, or their gradient as the result C. The columns are cut into panels of
// NR, each laid out [tap][row][column].
#pragma once

#include <string>

#include "microkernels/gemm.hpp"
#include "tile/pack.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// Weights as they lie in their tensor: a matrix for each group and each tap. A plain matrix has one of each.
struct Weights {
  struct Axis {
    int64_t count = 1;
    int64_t stride = 0;
  };

  DType dtype;
  Axis groups, taps, rows, columns;
  int64_t taps_along_width = 1;
  int64_t kr = 1;                  // the rows that one step of a product takes; 2 for a paired product
  const void* constant = nullptr;  // their address, if they are the same in every run
};

// Some channels of each of some neighbouring groups.
struct Channels {
  Range groups;
  Range channels;
};

// What the columns of a product are.
enum class Columns {
  channels,  // of one group
  lanewise,  // the channels of a block of groups, one group to a lane
  folded,    // the channels of one group, each with its taps along the width
  runs,      // the taps along the width, each with the channels of one group
};

class WeightPanels {
 public:
  WeightPanels(const Weights& weights, Columns columns);

  const GemmConfig& gemm() const { return gemm_; }
  const void* constant() const { return constant_; }
  Columns columns() const { return columns_; }
  // A group block is the groups that one product serves.
  int64_t group_blocks() const { return ceil_div(groups_, groups_per_block_); }
  int64_t taps() const { return taps_.count; }
  // A row of a panel holds KR rows of the weights.
  int64_t rows() const { return ceil_div(rows_.count, kr_); }
  int64_t count() const { return ceil_div(vectors_, panel_vectors_); }
  int64_t nr() const { return panel_vectors_ * gemm_.lanes; }
  int64_t vectors() const { return vectors_; }
  int64_t vectors(int64_t panel) const { return Tiling{vectors_, panel_vectors_}[panel].size(); }
  int64_t vectors(Range panels) const {
    return std::min(vectors_, panels.end * panel_vectors_) - panels.begin * panel_vectors_;
  }
  // The lanes after the last column, in a panel's last vector.
  int64_t idle_lanes(int64_t panel) const { return vectors(panel) * gemm_.lanes - columns_of(panel).size(); }
  // The panels that a product which skips zeros takes together; 0 if there is no such product.
  int64_t sparse_panels() const { return sparse_panels_; }
  // A factor on the cycles of tasks with runs of this many panels, for what such products would lose.
  double sparse_penalty(int64_t run) const;
  int64_t panel_elements() const { return taps() * rows() * nr(); }

  int64_t column_offset(int64_t column) const { return column / nr() * panel_elements() + column % nr(); }

  // All that the packed bytes depend on, apart from the weights.
  std::string form() const;

  Channels row_channels(int64_t group_block, Range rows) const;
  Channels column_channels(int64_t group_block, Range panels) const;

  // The rows in about this many parts that can be packed apart.
  Tiling row_parts(int64_t parts) const;
  // Both move some rows of a panel. `packed` points to the first, and each tap has `tap_rows` rows there.
  void pack(const void* weights, int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
            std::byte* packed) const;
  void unpack(const std::byte* packed, int64_t tap_rows, int64_t group_block, int64_t panel, Range rows,
              void* weights) const;
  // Lays out a bias, or zeros without one, as the columns of some panels.
  void pack_bias(const void* bias, int64_t group_block, Range panels, std::byte* packed) const;

 private:
  Range groups_of(int64_t group_block) const { return Tiling{groups_, groups_per_block_}[group_block]; }
  Range columns_of(int64_t panel) const {
    return Tiling{channels_.count * within_channel_.count, nr()}[panel];
  }
  template <class Visit>
  void for_each_run(int64_t group_block, int64_t panel, Range rows, int64_t tap_rows,
                    const Visit& visit) const;

  GemmConfig gemm_;
  int64_t weight_bytes_;
  int64_t kr_;
  const void* constant_;
  Packer packer_;
  BlockCopier bias_packer_, unpacker_;
  Columns columns_;
  int64_t groups_, group_stride_, groups_per_block_;
  Weights::Axis taps_, rows_, channels_;
  Weights::Axis within_channel_{1, 0};  // the columns of one channel
  int64_t vectors_, panel_vectors_;
  int64_t sparse_panels_ = 0;
};

}  // namespace kernels::cpu
