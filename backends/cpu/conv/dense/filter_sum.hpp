// The frame of a filter gradient. The filter is cut into blocks and the boxes of positions into shares. A
// task sums one share for one block, and shares are added in a fixed order, so that results repeat.
#pragma once

#include <functional>

#include "conv/dense/filter_repair.hpp"
#include "gemm/tasks.hpp"

namespace kernels::cpu::dense {

class FilterSum : public Repairable {
 public:
  struct Blocking {
    Grid grid;
    int64_t rows;  // of a block
    int64_t panels;
    int64_t shares = 1;
    double task_cycles = 0;
  };

  bool try_run(const Run& run) const override;

 protected:
  struct FilterBlock {
    int64_t group_block;
    Range rows;
    Range panels;
  };

  struct BoxCost {
    double cycles;
    double packed_vectors;
  };
  // What one box takes for one block of this many rows and vectors of columns.
  using BoxCosts = std::function<BoxCost(const Grid& grid, int64_t rows, double vectors)>;

  // Sums are panels [plane][row][column]: a plane is a tap, or what stands for one in a transformed space.
  FilterSum(const Layer& layer, const WeightPanels& panels, int64_t planes, const std::vector<Grid>& grids,
            int64_t row_granule, const BoxCosts& box_costs);

  // Readies a worker's part of the workspace.
  virtual void open(std::byte* own) const = 0;
  // Adds a box's terms to the panels at `sums`, or to zeros if `fresh`.
  virtual void accumulate(const Run& run, const FilterBlock& block, int64_t box, bool fresh, std::byte* sums,
                          std::byte* own) const = 0;
  // Writes some of the block's rows of a finished panel to the filter gradient. Returns false if they may
  // need their NaNs repaired.
  virtual bool deliver(const Run& run, const FilterBlock& block, int64_t panel, Range rows,
                       const std::byte* sums) const = 0;

  // For the constructor of the derived class, once it has taken its parts of `worker_`.
  void report();

  GemmConfig gemm_;
  WeightPanels panels_;
  Blocking blocking_;
  int64_t panel_bytes_;
  Arena worker_;

 private:
  FilterBlock block_at(int64_t index) const;
  // `spare` has room for one block of sums for each level of the tree.
  void sum_boxes(const Run& run, const FilterBlock& block, Range boxes, std::byte* sums, std::byte* spare,
                 std::byte* own) const;
  void add(const std::byte* from, std::byte* to, const FilterBlock& block, int64_t panel, Range rows) const;
  bool gather(const Run& run, int64_t item) const;

  BlockCopier adder_;
  int64_t planes_, blocks_, block_bytes_;
  Tiling gathered_rows_;  // of a block
  ParallelLoop loop_, gather_loop_;
  int64_t sums_at_, branches_at_;
};

}  // namespace kernels::cpu::dense
