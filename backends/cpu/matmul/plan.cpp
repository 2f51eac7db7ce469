#include "matmul/plan.hpp"

#include <limits>

namespace kernels::cpu::matmul {
namespace {

using plugin::MatrixProduct;

Plan::Strides transposed(Plan::Strides strides) { return {strides.batch, strides.by_column, strides.by_row}; }

const void* constant_of(const DLTensor& tensor) {
  return tensor.data == nullptr ? nullptr : kernels_address({tensor.data, tensor.byte_offset});
}

// For an A of m rows, and a B of n columns with these strides.
Method method_for(int64_t m, int64_t n, int64_t k, Plan::Strides b, DType dtype) {
  if (b.by_row == 1 && (k > 1 || n == 1)) {
    const int64_t most = 1 + k / (tuning::kDotVectorsPerRow * gemm_config(dtype).lanes);
    return m <= std::min(tuning::kMostDotRows, most) ? Method::dots : Method::panels;
  }
  const bool is_short = k <= tuning::kThinStreams && b.by_column == 1;
  return m <= tuning::kMostScaledRows || is_short ? Method::rows : Method::panels;
}

bool is_thin_when_exchanged(const MatrixProduct& product, DType dtype) {
  return product.n < product.m && product.n <= tuning::kMostDotRows &&
         method_for(product.n, product.m, product.k, transposed(product.a), dtype) != Method::panels;
}

// Packing costs nothing where B is constant.
Method unexchanged_method(const plugin::Problem& problem, const MatrixProduct& product) {
  const bool is_free = constant_of(problem.input(1)) != nullptr && product.m >= tuning::kLeastBusyRows &&
                       product.k > tuning::kThinStreams;
  return is_free ? Method::panels : method_for(product.m, product.n, product.k, product.b, problem.dtype());
}

}  // namespace

Plan::Plan(const plugin::Problem& problem) : Plan(problem, MatrixProduct(problem)) {}

Plan::Plan(const plugin::Problem& problem, const MatrixProduct& product)
    : exchanges(is_thin_when_exchanged(product, problem.dtype())),
      batch(product.batch),
      a(exchanges ? transposed(product.b) : product.a),
      b(exchanges ? transposed(product.a) : product.b),
      c{product.m * product.n, exchanges ? 1 : product.n, exchanges ? product.n : 1},
      method(exchanges ? method_for(product.n, product.m, product.k, b, problem.dtype())
                       : unexchanged_method(problem, product)),
      paired(method == Method::panels && problem.dtype() == DType::bfloat16 && product.k % 2 == 0 &&
             has_paired_gemm()),
      panels({.dtype = problem.dtype(),
              .groups = {b.batch == 0 ? 1 : batch, b.batch},
              .rows = {product.k, b.by_row},
              .columns = {product.n, b.by_column},
              .kr = paired ? 2 : 1,
              .constant = method == Method::panels ? constant_of(problem.input(1)) : nullptr},
             Columns::channels),
      rows{exchanges ? product.n : product.m},
      columns{exchanges ? product.m : product.n} {
  const GemmConfig& gemm = panels.gemm();
  // A dot product spreads its terms over the lanes, so its block may be as many times longer.
  const int64_t granule = method == Method::dots ? gemm.lanes : paired ? 2 : 1;
  // A block of scaled rows adds to its results eight times.
  const int64_t steps = method == Method::rows ? 8 * tuning::kThinStreams
                        : paired               ? kLongestGemmSum / 2
                                               : tuning::kProductDepth;
  depth = {product.k, granule * Tiling::even(ceil_div(product.k, granule), steps).size};
  for (int64_t blocks = depth.count(); blocks > kMostBlocks; blocks = ceil_div(blocks, kMostBlocks)) ++levels;

  const double products = 1.0 * batch * product.m * product.n * product.k;
  cost = products * (tuning::kMultiplyAddCost + 1.0 * size_of(problem.dtype()) / rows.extent) +
         1.0 * batch * (tuning::kProductCost + gemm.bytes(product.m * product.n));
  const int threads = ParallelLoop(problem.threads(), INT32_MAX, cost / INT32_MAX).workers();
  const int64_t width = method == Method::panels ? panels.nr() : kCacheLine;
  const int64_t pieces =
      batch * ceil_div(rows.extent, tuning::kProductRows) * ceil_div(columns.extent, width);
  // Threads share the inner axis if the result is too small to share, or if that gives each whole rows of B.
  const bool shares_depth =
      threads > 1 && depth.count() >= tuning::kTilesPerThread * threads &&
      (pieces < tuning::kTilesPerThread * threads || (method == Method::rows && batch < threads));
  is_staged = shares_depth || problem.dtype() != gemm.dtype || (method == Method::rows && c.by_column != 1);

  const int64_t resident = static_cast<int64_t>(tuning::resident_bytes()) / gemm.element_bytes;
  group_rows = method == Method::rows ? tuning::kMostScaledRows : tuning::kProductRows;
  const int64_t most_columns =
      method == Method::panels ? resident / ceil_div(depth.size, paired ? 2 : 1)
                               : tuning::thin_tile_bytes() / gemm.bytes(std::min(rows.extent, group_rows));
  const int64_t most_rows =
      is_staged || levels > 0
          ? std::max(tuning::kProductRows, resident / std::clamp<int64_t>(most_columns, 1, columns.extent))
          : rows.extent;
  cut_tiles(shares_depth ? 1 : threads, most_rows, most_columns, width);

  // Small matrices whose rows spread over the sets of the cache are read where they lie.
  const bool stays_cached =
      b.by_row * depth.size <= resident && gemm.bytes(b.by_row) % (2 * tuning::kConflictingStrideBytes) != 0;
  const bool is_plain = problem.dtype() == gemm.dtype;
  packs_a =
      !is_plain || (a.by_column != 1 && product.k > 1 &&
                    !(method == Method::panels && gemm.bytes(a.by_column) < tuning::kConflictingStrideBytes));
  packs_b = method == Method::panels && panels.constant() == nullptr &&
            !(is_plain && b.by_column == 1 && product.n % gemm.lanes == 0 && stays_cached);
}

// Takes the numbers of tiles along both axes with which the busiest thread has the least to do.
void Plan::cut_tiles(int threads, int64_t most_rows, int64_t most_columns, int64_t granule) {
  const int64_t m = rows.extent, n = columns.extent;
  const int64_t granules = ceil_div(n, granule), least_rows = ceil_div(m, most_rows);
  const int64_t least_columns = ceil_div(granules, std::max<int64_t>(1, most_columns / granule));
  const int64_t row_choices = method == Method::panels || m > group_rows ? threads : 1;
  double least = std::numeric_limits<double>::infinity();
  for (int64_t across = least_columns; across < least_columns + threads && across <= granules; ++across) {
    const Tiling own_columns{n, std::min(n, granule * ceil_div(granules, across))};
    for (int64_t down = least_rows; down < least_rows + row_choices && down <= m; ++down) {
      const Tiling own_rows{m, ceil_div(m, down)};
      const int64_t tiles = batch * own_rows.count() * own_columns.count();
      const double work = ceil_div(tiles, threads) * (own_rows.size + tuning::kPackingRows) *
                          (own_columns.size + tuning::kReadingColumns);
      if (work < least) std::tie(least, rows, columns) = std::tuple(work, own_rows, own_columns);
    }
  }
}

std::string Plan::description() const {
  constexpr std::array kNames{"packed panels", "dot products", "scaled rows"};
  return kNames[static_cast<size_t>(method)] + std::string(", in tiles of ") + std::to_string(rows.size) +
         " by " + std::to_string(columns.size) + " by " + std::to_string(depth.size);
}

}  // namespace kernels::cpu::matmul
