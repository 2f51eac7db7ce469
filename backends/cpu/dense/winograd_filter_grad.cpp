// The filter gradient by Winograd's F(2x2, 3x3) run backwards: sums over tiles in each plane, transformed
// once.
#include "dense/filter_sum.hpp"
#include "dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {
namespace {

class WinogradFilterGrad final : public FilterSum {
 public:
  WinogradFilterGrad(const Layer& layer, const TileLattice& lattice)
      : FilterSum(layer, Panels(layer, Columns::channels, false), kPlanes * layer.axes[0].kernel,
                  lattice.grids(), arithmetic_for(layer.dtype).lanes, box_cycles(layer, lattice)),
        transforms_(transforms_for(arithmetic_.dtype)),
        lattice_(lattice),
        depth_(layer.axes[0].kernel),
        input_(layer, layer.in_image(), lattice.stencil.source, tiling_.grid, tiling_.rows, Access::vectors),
        out_grad_(layer, layer.out_image(), lattice.stencil.target, tiling_.grid,
                  panels_.column_channels(0, {0, tiling_.panels}).count, Access::vectors) {
    const Box input_tiles = lattice.source_tiles(tiling_.grid.box), tiles = lattice.tiles(tiling_.grid.box);
    left_strides_ =
        dense_strides(input_tiles, spread(round_up(tiling_.rows, arithmetic_.lanes), arithmetic_));
    right_strides_ = dense_strides(tiles, spread(tiling_.panels * panels_.width(), arithmetic_));
    left_plane_ = spread(input_tiles[0] * left_strides_[0], arithmetic_);
    right_plane_ = spread(tiles[0] * right_strides_[0], arithmetic_);
    input_at_ = worker_.take(input_.buffer_bytes());
    out_grad_at_ = worker_.take(out_grad_.buffer_bytes());
    left_at_ = worker_.take(arithmetic_.bytes(kPlanes * left_plane_));
    right_at_ = worker_.take(arithmetic_.bytes(kPlanes * right_plane_));
    list_at_ = worker_.take(volume(input_tiles) * sizeof(Offsets));
    rows_at_ = worker_.take(depth_ * tiling_.rows * sizeof(Offsets));
    state_bytes = sizeof *this;
    report();
  }

 private:
  static BoxCycles box_cycles(const Layer& layer, const TileLattice& lattice) {
    const Arithmetic arithmetic = arithmetic_for(layer.dtype);
    return [=, &layer, &lattice](const Box& box, int64_t rows, double vectors) {
      const double row_vectors = ceil_div(rows, arithmetic.lanes), tiles = volume(lattice.tiles(box));
      const double staged = held(lattice.stencil.source, box) * (row_vectors + 1) + 4 * tiles * (vectors + 1);
      const double transformed = volume(lattice.source_tiles(box)) * row_vectors + tiles * vectors;
      const double sums = layer.axes[0].kernel * rows * vectors;
      return staged * kMoveCycles +
             (transformed * kTransformCycles +
              kPlanes * (tiles + 6) * (sums + 2 * vectors) * kMultiplyAddCycles) *
                 spill_factor(kPlanes * (transformed + sums) * arithmetic.bytes(arithmetic.lanes));
    };
  }

  void open(std::byte* own) const override {
    input_.open(own + input_at_);
    out_grad_.open(own + out_grad_at_);
  }

  void accumulate(const Run& run, const FilterBlock& block, const Region& region, bool fresh, std::byte* sums,
                  std::byte* own) const override {
    auto* list = reinterpret_cast<Offsets*>(own + list_at_);
    const Channels columns = panels_.column_channels(block.bundle, block.panels);
    const Box tiles = lattice_.tiles(region.count);
    transforms_.source(
        lattice_.list(lattice_.source_tiles(region.count), input_, left_strides_, left_plane_,
                      ceil_div(block.rows.count, arithmetic_.lanes), list),
        input_.load(run.input(0), region, panels_.row_channels(block.bundle, block.rows), own + input_at_),
        own + left_at_);
    transforms_.out_grad(lattice_.list(tiles, out_grad_, right_strides_, right_plane_,
                                       ceil_div(columns.count, arithmetic_.lanes), list),
                         out_grad_.load(run.input(1), region, columns, own + out_grad_at_), own + right_at_);

    const auto steps = list_positions(tiles, {}, left_strides_, right_strides_, list);
    const Box filter_rows{1, 1, depth_, block.rows.count};
    const auto rows = list_positions(filter_rows, {}, {0, 0, left_strides_[kDepth], 1},
                                     dense_strides(filter_rows, panels_.width()),
                                     reinterpret_cast<Offsets*>(own + rows_at_));
    for (int64_t plane = 0; plane < kPlanes; ++plane) {
      for (int64_t panel = 0; panel < block.panels.count; ++panel) {
        arithmetic_.multiply(
            {.left = own + left_at_ + arithmetic_.bytes(plane * left_plane_),
             .right = own + right_at_ + arithmetic_.bytes(plane * right_plane_ + panel * panels_.width()),
             .out =
                 sums + panel * panel_bytes_ + arithmetic_.bytes(plane * std::ssize(rows) * panels_.width()),
             .start = fresh ? kZeros.data() : nullptr,
             .rows = rows,
             .steps = steps,
             .vectors = panels_.vectors(block.panels.first + panel)});
      }
    }
  }

  bool deliver(const Run& run, const FilterBlock& block, int64_t panel,
               const std::byte* sums) const override {
    alignas(64) std::array<std::byte, kTapBufferBytes> taps;
    const int64_t width = panels_.width(), most = kTapBufferBytes / arithmetic_.bytes(panels_.taps() * width);
    bool finite = true;
    for (int64_t i = 0; i < ceil_div(block.rows.count, most); ++i) {
      const Range rows = part(i, most, block.rows.count);
      const int64_t tap = rows.count * width;
      for (int64_t depth = 0; depth < depth_; ++depth) {
        for (int64_t row = 0; row < rows.count; ++row) {
          const Offsets corner{9 * depth * tap + row * width,
                               (depth * block.rows.count + rows.first + row) * width};
          finite &= transforms_.filter_grad(
              {{&corner, 1}, 3 * tap, tap, depth_ * block.rows.count * width, panels_.vectors(panel)}, sums,
              nullptr, taps.data());
        }
      }
      panels_.unpack(taps.data(), block.bundle, panel, {block.rows.first + rows.first, rows.count},
                     run.output(0));
    }
    return finite;
  }

  Transforms transforms_;
  TileLattice lattice_;
  int64_t depth_;
  Stage input_, out_grad_;
  Box left_strides_, right_strides_;
  int64_t left_plane_, right_plane_;
  int64_t input_at_, out_grad_at_, left_at_, right_at_, list_at_, rows_at_;
};

}  // namespace

KernelPtr make_winograd_filter_grad(const Layer& layer) {
  return std::make_unique<WithFallback<WinogradFilterGrad>>(
      std::make_unique<WinogradFilterGrad>(layer, TileLattice(layer)),
      make_direct_filter_grad(layer, Columns::channels, false));
}

}  // namespace kernels::cpu::dense
