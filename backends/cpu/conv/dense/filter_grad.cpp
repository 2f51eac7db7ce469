// The filter gradient as an implicit matrix product, whose steps are the positions of a box. A paired product
// cuts the box in two, and each of its steps takes a position of either half.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/filter_sum.hpp"
#include "conv/dense/packed_source.hpp"
#include "conv/finite.hpp"

namespace kernels::cpu::dense {
namespace {

// The outermost axis among those that cut a box most evenly.
size_t axis_to_halve(const Dims& box) {
  const auto share = [](int64_t count) { return static_cast<double>(ceil_div(count, 2)) / count; };
  return std::ranges::min_element(box, {}, share) - box.begin();
}

// The positions of a box that are the steps of its product.
Dims steps_of(const Layer& layer, Dims box) {
  if (layer.paired) {
    int64_t& count = box[axis_to_halve(box)];
    count = ceil_div(count, 2);
  }
  return box;
}

class DirectFilterGrad final : public FilterSum {
 public:
  DirectFilterGrad(const Layer& layer, const TapMap& tap_map, Columns columns, bool transposed)
      : FilterSum(
            layer, WeightPanels(layer.weights(transposed), columns), layer.taps(),
            candidate_grids(tap_map.positions, tuning::kMostBoxSteps * (layer.paired ? 2 : 1), layer.threads),
            tuning::kPackedRowsAtOnce, box_costs(layer, tap_map, columns, transposed)),
        transposed_(transposed),
        paired_(layer.paired),
        prefetches_(layer.exceeds_cache()),
        halved_axis_(axis_to_halve(blocking_.grid.box)),
        half_grid_{blocking_.grid.positions, steps_of(layer, blocking_.grid.box)},
        left_(layer, transposed ? 1 : 0,
              {transposed ? tap_map.target : tap_map.source, half_grid_, blocking_.rows,
               columns == Columns::lanewise ? Access::lanewise : Access::planes, Steps::across_pixels}),
        right_(layer, transposed ? 0 : 1,
               {transposed ? tap_map.source : tap_map.target, half_grid_,
                panels_.column_channels(0, {0, blocking_.panels}).channels.size(),
                columns == Columns::lanewise ? Access::lanewise : Access::vectors, Steps::across_pixels}),
        products_(panels_, layer.paired, {panels_.nr(), panel_bytes_ / gemm_.element_bytes, 0}) {
    for (const TapMap::Tap& d : tap_map.taps[kDepth]) {
      for (const TapMap::Tap& h : tap_map.taps[kHeight]) {
        for (const TapMap::Tap& w : tap_map.taps[kWidth]) {
          taps_.push_back((transposed ? right_ : left_).offset({0, d.source, h.source, w.source}));
        }
      }
    }
    left_at_ = worker_.reserve(left_.buffer_bytes());
    right_at_ = worker_.reserve(right_.buffer_bytes());
    steps_at_ = worker_.reserve(volume(half_grid_.box) * sizeof(Offsets));
    products_at_ = worker_.reserve(products_.buffer_bytes(std::ssize(taps_) * blocking_.rows));
    rows_at_ = worker_.reserve(taps_.size() * blocking_.rows * sizeof(Offsets));
    state_bytes =
        sizeof *this + taps_.capacity() * sizeof(int64_t) + left_.state_bytes() + right_.state_bytes();
    report();
  }

 private:
  static BoxCosts box_costs(const Layer& layer, const TapMap& tap_map, Columns columns, bool transposed) {
    const GemmConfig gemm = gemm_config(layer.dtype);
    const double vector_bytes = gemm.bytes(gemm.lanes);
    const double row_lanes = columns == Columns::lanewise ? 1 : gemm.lanes;
    return [=, &layer, &tap_map](const Grid& grid, int64_t rows, double vectors) {
      const Dims box = steps_of(layer, grid.box);
      const double inputs = held(tap_map.source, box), outputs = volume(box);
      // Less than a cache line of each pixel costs as much as all of it.
      const double row_vectors = rows / row_lanes + 1;
      const double operands = transposed ? outputs * row_vectors + inputs * (vectors + 1)
                                         : inputs * row_vectors + outputs * (vectors + 1);
      // Sums that outgrow the cache cost little, as they are read once for a whole box.
      const double sums = layer.taps() * rows * vectors;
      const double cycles =
          operands * (layer.paired ? 2 : 1) * move_cycles(layer.layout, grid) +
          (outputs + tuning::kStepsOfABoxSum) * (sums + tuning::kFilterGradStartingRows * vectors) *
              tuning::kMultiplyAddCycles *
              tuning::spill_factor((operands + sums * tuning::kCachedSumsShare) * vector_bytes) *
              tuning::scratch_penalty((operands + sums) * vector_bytes);
      return BoxCost{cycles, operands};
    };
  }

  void open(std::byte* own) const override {
    left_.open(own + left_at_);
    right_.open(own + right_at_);
  }

  void accumulate(const Run& run, const FilterBlock& block, int64_t box, bool fresh, std::byte* sums,
                  std::byte* own) const override {
    const Region region = blocking_.grid[box];
    Region first = region, second = region;
    const Channels row_channels = panels_.row_channels(block.group_block, block.rows);
    const Channels column_channels = panels_.column_channels(block.group_block, block.panels);
    if (paired_) {
      first.count[halved_axis_] = ceil_div(region.count[halved_axis_], 2);
      second.origin[halved_axis_] += first.count[halved_axis_];
      second.count[halved_axis_] -= first.count[halved_axis_];
    }
    const auto load = [&](const PackedSource& image, const Channels& channels, std::byte* buffer) {
      const std::byte* loaded = image.pack(run, first, channels, buffer);
      if (paired_) image.pack_partners(run, second, channels, buffer);
      return loaded;
    };
    const std::byte* left = load(left_, row_channels, own + left_at_);
    const std::byte* right = load(right_, column_channels, own + right_at_);
    const auto steps = list_positions(first.count, {}, left_.position_strides(), right_.position_strides(),
                                      reinterpret_cast<Offsets*>(own + steps_at_));
    const std::span rows(reinterpret_cast<Offsets*>(own + rows_at_), taps_.size() * block.rows.size());
    // The rows of a tile share cache lines: they are taps if channels are first, and channels if not.
    const bool taps_inner = !transposed_ && left_.channel_stride() > gemm_.lanes;
    for (int64_t tap = 0, i = 0; fresh && tap < std::ssize(taps_); ++tap) {
      for (int64_t row = 0; row < block.rows.size(); ++row, ++i) {
        rows[taps_inner ? row * std::ssize(taps_) + tap : i] = {
            (transposed_ ? 0 : taps_[tap]) + row * left_.channel_stride(), i * panels_.nr()};
      }
    }
    PrefetchQueue queue;
    if (prefetches_ && box + 1 < blocking_.grid.size()) {
      const Region next = blocking_.grid[box + 1];
      left_.prefetch(queue, run, next, row_channels);
      right_.prefetch(queue, run, next, column_channels);
      queue.start(std::ssize(rows) * std::ssize(steps) * panels_.vectors(block.panels));
    }
    // Taps that shift B need a product each.
    const size_t products = transposed_ ? taps_.size() : 1, product_rows = rows.size() / products;
    const bool is_even = steps.back().other == (std::ssize(steps) - 1) * right_.position_strides()[kWidth];
    const Neighbours channels = left_.neighbours(Neighbours::Axis::rows, is_even ? block.rows.size() : 1);
    for (int64_t panel = 0; panel < block.panels.size(); panel += products_.at_once()) {
      const Range some =
          Range{panel, panel + products_.at_once()}.moved(block.panels.begin).within(block.panels);
      for (size_t i = 0; i < products; ++i) {
        products_.multiply({.a = left,
                            .b = right + gemm_.bytes(panel * panels_.nr() + (transposed_ ? taps_[i] : 0)),
                            .c = sums + panel * panel_bytes_,
                            .start = fresh ? kZeros.data() : nullptr,
                            .rows = rows.subspan(i * product_rows, product_rows),
                            .steps = steps,
                            .prefetch = prefetches_ ? &queue : nullptr},
                           some, channels, own + products_at_);
      }
    }
  }

  bool deliver(const Run& run, const FilterBlock& block, int64_t panel, Range rows,
               const std::byte* sums) const override {
    panels_.unpack(sums + gemm_.bytes((rows.begin - block.rows.begin) * panels_.nr()), block.rows.size(),
                   block.group_block, panel, rows, run.output(0));
    return true;
  }

  bool transposed_, paired_, prefetches_;
  size_t halved_axis_;
  Grid half_grid_;
  PackedSource left_, right_;
  PanelProducts products_;
  std::vector<int64_t> taps_;  // offsets into the packed input
  int64_t left_at_, right_at_, steps_at_, products_at_, rows_at_;
};

}  // namespace

KernelPtr make_direct_filter_grad(const Layer& layer, Columns columns, bool transposed) {
  const auto make = [=](const Layer& own) {
    return std::make_unique<DirectFilterGrad>(own, TapMap(own), columns, transposed);
  };
  return multiplies_padding(layer) ? repairing(layer, make, Detection::by_scanning) : make(layer);
}

}  // namespace kernels::cpu::dense
