// A task computes one tile of C, a block of the inner axis at a time. The block of B stays in the
// second-level cache while groups of A's rows pass by it.
#include <optional>

#include "gemm/packed_weights.hpp"
#include "matmul/kernels.hpp"
#include "matmul/plan.hpp"
#include "microkernels/thin_product.hpp"
#include "tile/summing_loop.hpp"

namespace kernels::cpu::matmul {
namespace {

struct Tile {
  int64_t matrix;
  Range rows, columns;
};

// Where the sums of a tile go, in the compute type.
struct Totals {
  std::byte* data;
  int64_t by_row, by_column;
};

struct Scratch {
  std::byte* a;       // a group of packed rows
  std::byte* b;       // a block of packed panels
  std::byte* edge;    // the results of a panel that ends within a vector
  std::byte* totals;  // a tile for each further level
};

template <class Real>
class TiledProduct final : public Kernel {
 public:
  explicit TiledProduct(const Problem& problem)
      : plan_(problem),
        gemm_(gemm_config(problem.dtype(), plan_.paired)),
        kr_(plan_.paired ? 2 : 1),
        tensor_bytes_(size_of(problem.dtype())),
        a_pitch_(plan_.packs_a ? skewed(plan_.depth.size / kr_, sizeof(Real)) : plan_.a.by_row),
        packer_(problem.dtype(), plan_.paired),
        storer_(BlockCopier::copying(gemm_.dtype, problem.dtype())),
        adder_(BlockCopier::adding(gemm_.dtype)),
        copier_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)),
        thin_((plan_.method == Method::dots ? dot_products : scaled_rows)(problem.dtype())),
        loop_(problem.threads(), loop_shape()) {
    if (plan_.panels.constant() != nullptr) kept_.emplace(problem, plan_.panels, problem.threads());
    for (int64_t step = 0; plan_.method == Method::panels && step < plan_.depth.size / kr_; ++step)
      steps_.push_back({step * (plan_.packs_a ? 1 : plan_.a.by_column),
                        step * (plan_.packs_b || kept_ ? plan_.panels.nr() : plan_.b.by_row)});
    workspace_bytes = loop_.workspace_bytes();
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets);
    keeps_filter = kept_.has_value();
    detail = plan_.description();
  }

  void run(const Run& run) const override {
    const auto result = [&](const Tile& tile) {
      return run.output<std::byte>(0) + offset(plan_.c, tile.matrix, tile.rows, tile.columns);
    };
    const auto start = [&](Arena arena) {
      return [&, scratch = scratch_in(arena)](int64_t chunk, Range blocks, Real* sums) {
        const Tile tile = tile_of(chunk);
        if (plan_.is_staged)
          return sum_blocks(run, tile, blocks, {reinterpret_cast<std::byte*>(sums), plan_.columns.size, 1},
                            scratch);
        sum_blocks(run, tile, {0, plan_.depth.count()}, {result(tile), plan_.c.by_row, plan_.c.by_column},
                   scratch);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t chunk, Range rows, const Real* sums) {
      Tile tile = tile_of(chunk);
      tile.rows = rows.moved(tile.rows.begin).within(tile.rows);
      storer_(sums + rows.begin * plan_.columns.size, result(tile),
              {{{tile.columns.size(), 1, plan_.c.by_column},
                {tile.rows.size(), plan_.columns.size, plan_.c.by_row}}});
    });
  }

 private:
  typename SummingLoop<Real>::Shape loop_shape() const {
    Arena arena;
    scratch_in(arena);
    return {.chunks = plan_.batch * plan_.rows.count() * plan_.columns.count(),
            .chunk_steps = plan_.is_staged ? plan_.depth.count() : 1,
            .cost = plan_.cost,
            .sums = plan_.is_staged ? plan_.rows.size : 0,
            .sum_width = plan_.columns.size,
            .scratch_bytes = arena.bytes()};
  }

  Scratch scratch_in(Arena& arena) const {
    const auto take = [&](int64_t count) { return arena.take<std::byte>(gemm_.bytes(count)); };
    const int64_t rows = std::min(plan_.rows.size, plan_.group_rows), nr = plan_.panels.nr();
    return {take(plan_.packs_a ? rows * a_pitch_ : 0),
            take(plan_.packs_b ? round_up(plan_.columns.size, nr) * plan_.depth.size / kr_ : 0),
            take(plan_.method == Method::panels ? rows * nr : 0), take(plan_.levels * plan_.tile_elements())};
  }

  Tile tile_of(int64_t chunk) const {
    const Range columns = plan_.columns.take(chunk), rows = plan_.rows.take(chunk);
    return {chunk, rows, columns};
  }

  // The bytes from the start of a tensor to that of a part of one of its matrices.
  int64_t offset(Plan::Strides strides, int64_t matrix, Range rows, Range columns) const {
    return (matrix * strides.batch + rows.begin * strides.by_row + columns.begin * strides.by_column) *
           tensor_bytes_;
  }
  const std::byte* factor(const Run& run, bool is_left) const {
    return run.input<std::byte>(is_left == plan_.exchanges ? 1 : 0);
  }

  // Overwrites the totals with the sum over some blocks.
  void sum_blocks(const Run& run, const Tile& tile, Range blocks, Totals totals, Scratch scratch) const {
    if (blocks.size() <= Plan::kMostBlocks) {
      for (int64_t block = blocks.begin; block < blocks.end; ++block)
        multiply_block(run, tile, plan_.depth[block], totals, block > blocks.begin, scratch);
      return;
    }
    const Totals spare{scratch.totals, plan_.columns.size, 1};
    scratch.totals += gemm_.bytes(plan_.tile_elements());
    const Tiling parts{blocks.size(), ceil_div(blocks.size(), Plan::kMostBlocks)};
    for (int64_t part = 0; part < parts.count(); ++part) {
      sum_blocks(run, tile, parts[part].moved(blocks.begin), part == 0 ? totals : spare, scratch);
      if (part > 0)
        adder_(
            spare.data, totals.data,
            {{{tile.columns.size(), 1, totals.by_column}, {tile.rows.size(), spare.by_row, totals.by_row}}});
    }
  }

  // Some rows of a tile, for one block.
  struct Group {
    Tile tile;
    Range depth;
    const std::byte* a;
    Totals totals;
    bool adds;
  };

  void multiply_block(const Run& run, const Tile& tile, Range depth, Totals totals, bool adds,
                      const Scratch& scratch) const {
    const Tiling groups{tile.rows.size(), plan_.group_rows};
    for (int64_t i = 0; i < groups.count(); ++i) {
      const Range rows = groups[i].moved(tile.rows.begin);
      const std::byte* a = factor(run, true) + offset(plan_.a, tile.matrix, rows, depth);
      if (plan_.packs_a)
        packer_(std::exchange(a, scratch.a), scratch.a,
                {{{depth.size(), plan_.a.by_column, 1}, {rows.size(), plan_.a.by_row, a_pitch_}}});
      if (plan_.method == Method::panels) {
        multiply_panels(run, {{tile.matrix, rows, tile.columns}, depth, a, totals, adds}, i == 0, scratch);
      } else {
        thin_({a, factor(run, false) + offset(plan_.b, tile.matrix, depth, tile.columns), totals.data,
               rows.size(), tile.columns.size(), depth.size(), a_pitch_,
               plan_.method == Method::dots ? plan_.b.by_column : plan_.b.by_row, totals.by_row,
               totals.by_column, adds});
      }
      totals.data += gemm_.bytes(rows.size() * totals.by_row);
    }
  }

  // The first group of a tile packs each panel just before it is needed.
  void multiply_panels(const Run& run, const Group& group, bool is_first, const Scratch& scratch) const {
    const WeightPanels& panels = plan_.panels;
    const Range columns = group.tile.columns, steps{group.depth.begin / kr_, group.depth.end / kr_};
    const int64_t nr = panels.nr(), matrix = plan_.b.batch == 0 ? 0 : group.tile.matrix;
    std::array<Offsets, tuning::kProductRows> rows;
    const auto rows_with = [&](int64_t pitch) {
      for (int64_t row = 0; row < group.tile.rows.size(); ++row) rows[row] = {row * a_pitch_, row * pitch};
      return std::span(rows).first(group.tile.rows.size());
    };
    Gemm gemm{.a = group.a,
              .start = group.adds ? nullptr : kZeros.data(),
              .rows = rows_with(group.totals.by_row),
              .steps = std::span(steps_).first(steps.size()),
              .b_streams = kept_ && is_first};
    for (int64_t column = columns.begin; column < columns.end; column += nr) {
      const int64_t width = std::min(nr, columns.end - column);
      gemm.vectors = ceil_div(width, gemm_.lanes);
      std::byte* const packed = scratch.b + gemm_.bytes((column - columns.begin) * steps.size());
      gemm.b = kept_           ? kept_->panel(kept_->get(nullptr, nullptr), matrix, column / nr) +
                                     gemm_.bytes(steps.begin * nr)
               : plan_.packs_b ? packed
                               : factor(run, false) + offset(plan_.b, matrix, group.depth, {column});
      if (plan_.packs_b && is_first)
        panels.pack(factor(run, false), matrix, column / nr, steps, steps.size(), packed);
      std::byte* const results = group.totals.data + gemm_.bytes(column - columns.begin);
      gemm.c = results;
      if (width % gemm_.lanes != 0)
        std::tie(gemm.c, gemm.start, gemm.rows) = std::tuple(scratch.edge, kZeros.data(), rows_with(nr));
      gemm_.multiply(gemm);
      if (gemm.c != results)
        (group.adds ? adder_ : copier_)(gemm.c, results,
                                        {{{width, 1, 1}, {group.tile.rows.size(), nr, group.totals.by_row}}});
    }
  }

  Plan plan_;
  GemmConfig gemm_;
  int64_t kr_;
  int64_t tensor_bytes_;
  int64_t a_pitch_;  // between the rows that a microkernel reads
  Packer packer_;
  BlockCopier storer_, adder_, copier_;
  ThinLoop thin_;
  SummingLoop<Real> loop_;
  std::optional<PackedWeights> kept_;
  std::vector<Offsets> steps_;
};

}  // namespace
}  // namespace kernels::cpu::matmul

kernels::cpu::KernelPtr kernels::cpu::make_matrix_product(const Problem& problem) {
  if (problem.dtype() == DType::float64) return std::make_unique<matmul::TiledProduct<double>>(problem);
  return std::make_unique<matmul::TiledProduct<float>>(problem);
}
