// The filter gradient by Winograd's algorithms run backwards: sums over tiles in each plane, transformed
// once.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/filter_sum.hpp"
#include "conv/dense/packed_source.hpp"
#include "conv/dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {
namespace {

class WinogradFilterGrad final : public FilterSum {
 public:
  WinogradFilterGrad(const Layer& layer, const TileLattice& lattice)
      : FilterSum(layer, WeightPanels(layer.weights(), Columns::channels),
                  lattice.planes() * layer.axes[0].kernel, lattice.grids(layer.threads),
                  gemm_config(layer.dtype).lanes, box_costs(layer, lattice)),
        lattice_(lattice),
        depths_(layer.axes[0].kernel),
        input_(layer, 0, {lattice.tap_map.source, blocking_.grid, blocking_.rows, Access::vectors}),
        out_grad_(layer, 1,
                  {lattice.tap_map.target, blocking_.grid,
                   panels_.column_channels(0, {0, blocking_.panels}).channels.size(), Access::vectors}) {
    int64_t left = 0, right = 0;
    for (const Piece& piece : lattice.pieces) {
      left = std::max(left, piece.planes * left_planes(piece).plane_stride);
      right = std::max(right, piece.planes * right_planes(piece).plane_stride);
    }
    input_at_ = worker_.reserve(input_.buffer_bytes());
    out_grad_at_ = worker_.reserve(out_grad_.buffer_bytes());
    left_at_ = worker_.reserve(gemm_.bytes(left));
    right_at_ = worker_.reserve(gemm_.bytes(right));
    list_at_ = worker_.reserve(volume(lattice.source_tiles({}, blocking_.grid.box)) * sizeof(Offsets));
    rows_at_ = worker_.reserve(depths_ * blocking_.rows * sizeof(Offsets));
    state_bytes =
        sizeof *this + lattice.pieces.size() * sizeof(Piece) + input_.state_bytes() + out_grad_.state_bytes();
    report();
    detail = lattice_.describe() + detail;
  }

 private:
  static BoxCosts box_costs(const Layer& layer, const TileLattice& lattice) {
    const GemmConfig gemm = gemm_config(layer.dtype);
    const double vector_bytes = gemm.bytes(gemm.lanes), planes = lattice.planes(),
                 pieces = lattice.pieces.size();
    return [=, &layer, &lattice](const Grid& grid, int64_t rows, double vectors) {
      const Dims& box = grid.box;
      const TileLattice::Rows tiles = lattice.rows(box);
      const double row_vectors = ceil_div(rows, gemm.lanes);
      const double packed =
          held(lattice.tap_map.source, box) * (row_vectors + 1) + volume(box) * (vectors + 1);
      const double transformed = tiles.source * row_vectors + tiles.target * vectors;
      const double sums = layer.axes[0].kernel * rows * vectors;
      // All of a box's data is read once, and each plane many times.
      const double spill =
          tuning::spill_factor((transformed / pieces + planes * sums * tuning::kCachedSumsShare) *
                               vector_bytes) *
          tuning::spill_factor(transformed / planes * vector_bytes / tuning::kPlaneCacheShare) *
          tuning::scratch_penalty((packed + transformed / pieces + planes * sums) * vector_bytes);
      const double cycles =
          pieces * tuning::kTaskCycles + packed * move_cycles(layer.layout, grid) +
          (transformed * tuning::kTransformCycles + (tiles.target + tuning::kStepsOfABoxSum * planes) *
                                                        (sums + tuning::kFilterGradStartingRows * vectors) *
                                                        tuning::kMultiplyAddCycles) *
              spill;
      return BoxCost{cycles, packed + transformed / pieces};
    };
  }

  Planes left_planes(const Piece& piece) const {
    return {lattice_.source_tiles(piece, blocking_.grid.box), blocking_.rows, gemm_};
  }
  Planes right_planes(const Piece& piece) const {
    return {lattice_.tiles(piece, blocking_.grid.box), blocking_.panels * panels_.nr(), gemm_};
  }

  void open(std::byte* own) const override {
    input_.open(own + input_at_);
    out_grad_.open(own + out_grad_at_);
  }

  void accumulate(const Run& run, const FilterBlock& block, int64_t box, bool fresh, std::byte* sums,
                  std::byte* own) const override {
    const Region region = blocking_.grid[box];
    auto* list = reinterpret_cast<Offsets*>(own + list_at_);
    const Channels columns = panels_.column_channels(block.group_block, block.panels);
    const std::byte* input =
        input_.pack(run, region, panels_.row_channels(block.group_block, block.rows), own + input_at_);
    const std::byte* out_grad = out_grad_.pack(run, region, columns, own + out_grad_at_);
    Dims transformed_for{};
    for (const Piece& piece : lattice_.pieces) {
      const Planes left = left_planes(piece), right = right_planes(piece);
      const Dims tiles = lattice_.tiles(piece, region.count);
      if (std::exchange(transformed_for, piece.taps) != piece.taps) {
        piece.transforms.out_grad(lattice_.list(piece, tiles, out_grad_, right,
                                                ceil_div(columns.channels.size(), gemm_.lanes), list),
                                  out_grad, own + right_at_);
      }
      piece.transforms.source(lattice_.list(piece, lattice_.source_tiles(piece, region.count), input_, left,
                                            ceil_div(block.rows.size(), gemm_.lanes), list),
                              input + gemm_.bytes(input_.offset(piece.source)), own + left_at_);

      const auto steps = list_positions(tiles, {}, left.strides, right.strides, list);
      const Dims filter_rows{1, 1, depths_, block.rows.size()};
      const auto rows = list_positions(filter_rows, {}, {0, 0, left.strides[kDepth], 1},
                                       dense_strides(filter_rows, panels_.nr()),
                                       reinterpret_cast<Offsets*>(own + rows_at_));
      for (int64_t plane = 0; plane < piece.planes; ++plane) {
        for (int64_t panel = 0; panel < block.panels.size(); ++panel) {
          gemm_.multiply(
              {.a = own + left_at_ + gemm_.bytes(plane * left.plane_stride),
               .b = own + right_at_ + gemm_.bytes(plane * right.plane_stride + panel * panels_.nr()),
               .c = sums + panel * panel_bytes_ +
                    gemm_.bytes((piece.first_plane + plane) * std::ssize(rows) * panels_.nr()),
               .start = fresh ? kZeros.data() : nullptr,
               .rows = rows,
               .steps = steps,
               .vectors = panels_.vectors(block.panels.begin + panel)});
        }
      }
    }
  }

  bool deliver(const Run& run, const FilterBlock& block, int64_t panel, Range all_rows,
               const std::byte* sums) const override {
    alignas(64) TapBuffer taps;
    const int64_t width = panels_.nr(), most = std::ssize(taps) / gemm_.bytes(panels_.taps() * width);
    const int64_t plane = depths_ * block.rows.size() * width;
    bool finite = true;
    for (int64_t first = all_rows.begin; first < all_rows.end; first += most) {
      const Range rows = Range{first, first + most}.within(all_rows);
      const int64_t tap = rows.size() * width;
      for (const Piece& piece : lattice_.pieces) {
        for (int64_t depth = 0; depth < depths_; ++depth) {
          for (int64_t row = 0; row < rows.size(); ++row) {
            const Offsets corner{(depth * panels_.taps() / depths_ + piece.first_tap) * tap + row * width,
                                 piece.first_plane * plane +
                                     (depth * block.rows.size() + first - block.rows.begin + row) * width};
            finite &= piece.transforms.filter_grad({{&corner, 1},
                                                    piece.tap_strides[kHeight] * tap,
                                                    piece.tap_strides[kWidth] * tap,
                                                    plane,
                                                    panels_.vectors(panel)},
                                                   sums, kZeros.data(), taps.data());
          }
        }
      }
      panels_.unpack(taps.data(), rows.size(), block.group_block, panel, rows, run.output(0));
    }
    return finite;
  }

  TileLattice lattice_;
  int64_t depths_;
  PackedSource input_, out_grad_;
  int64_t input_at_, out_grad_at_, left_at_, right_at_, list_at_, rows_at_;
};

}  // namespace

KernelPtr make_winograd_filter_grad(const Layer& layer, int side) {
  const auto make = [=](const Layer& own) {
    return std::make_unique<WinogradFilterGrad>(own, TileLattice(own, side));
  };
  return repairing(layer, make, Detection::by_kernel);
}

}  // namespace kernels::cpu::dense
