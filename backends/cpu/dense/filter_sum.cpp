#include "dense/filter_sum.hpp"

#include <atomic>
#include <limits>
#include <numeric>

namespace kernels::cpu::dense {
namespace {

// Boxes are summed in rounds of this many, which keeps sums of millions of terms accurate.
constexpr int64_t kRound = 128;

int64_t count_blocks(const Panels& panels, int64_t rows, int64_t panel_count) {
  return panels.bundles() * ceil_div(panels.rows(), rows) * ceil_div(panels.count(), panel_count);
}

}  // namespace

FilterSum::FilterSum(const Layer& layer, const Panels& panels, int64_t planes, const std::vector<Grid>& grids,
                     int64_t row_granule, const BoxCycles& box_cycles)
    : arithmetic_(arithmetic_for(layer.dtype)),
      panels_(panels),
      adder_(Mover::adding(arithmetic_.dtype)),
      planes_(planes) {
  const int64_t threads = layer.threads;
  const std::vector<int64_t> panel_counts = candidate_parts(panels.count());
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t rows : candidate_parts(panels.rows(), row_granule)) {
    for (const int64_t panel_count : panel_counts) {
      const double vectors = static_cast<double>(panels.vectors()) * panel_count / panels.count();
      const int64_t blocks = count_blocks(panels, rows, panel_count);
      for (const Grid& grid : grids) {
        const double cycles = kTaskCycles + box_cycles(grid, rows, vectors);
        const int64_t boxes = grid.size();
        for (const int64_t wanted :
             {int64_t{1}, std::max<int64_t>(1, threads / blocks),
              threads / static_cast<int64_t>(std::gcd<uint64_t, uint64_t>(threads, blocks))}) {
          const int64_t shares = std::min(wanted, boxes);
          const double task_cycles = cycles * ceil_div(boxes, shares);
          const double gathering =
              shares == 1 ? 0 : 2 * kMoveCycles * shares * planes * rows * vectors / panel_count;
          const double total = task_cycles * ceil_div(blocks * shares, threads) +
                               gathering * ceil_div(blocks * panel_count, threads);
          if (total < least) {
            least = total;
            tiling_ = {grid, rows, panel_count, shares, task_cycles};
          }
        }
      }
    }
  }
  blocks_ = count_blocks(panels, tiling_.rows, tiling_.panels);
  panel_bytes_ = arithmetic_.bytes(planes * tiling_.rows * panels.width());
  block_bytes_ = round_up(tiling_.panels * panel_bytes_, 128);
  loop_ = {layer.threads, blocks_ * tiling_.shares, loop_cost(tiling_.task_cycles)};
  gather_loop_ = {layer.threads, blocks_ * tiling_.panels, 2.0 * tiling_.shares * panel_bytes_};
  sums_at_ = worker_.take(tiling_.shares == 1 ? block_bytes_ : 0);
  round_at_ = worker_.take(ceil_div(tiling_.grid.size(), tiling_.shares) > kRound ? block_bytes_ : 0);
}

void FilterSum::report() {
  workspace_bytes = loop_.workers() * worker_.bytes + (tiling_.shares > 1 ? loop_.items() * block_bytes_ : 0);
  detail = describe(tiling_.grid, tiling_.panels * panels_.width()) + " and " + std::to_string(tiling_.rows) +
           " rows, in " + std::to_string(tiling_.shares) + " shares";
}

FilterSum::FilterBlock FilterSum::block_at(int64_t index) const {
  const int64_t row_blocks = ceil_div(panels_.rows(), tiling_.rows);
  const int64_t panel_blocks = ceil_div(panels_.count(), tiling_.panels);
  return {index / panel_blocks / row_blocks,
          part(index / panel_blocks % row_blocks, tiling_.rows, panels_.rows()),
          part(index % panel_blocks, tiling_.panels, panels_.count())};
}

void FilterSum::add(const std::byte* from, std::byte* to, int64_t panel, const FilterBlock& block) const {
  adder_(from, to,
         {{{panels_.vectors(panel) * arithmetic_.lanes, 1, 1},
           {planes_ * block.rows.count, panels_.width(), panels_.width()}}});
}

void FilterSum::sum_share(const Run& run, const FilterBlock& block, int64_t share, std::byte* sums,
                          std::byte* own) const {
  const int64_t boxes = tiling_.grid.size();
  const auto start_of = [&](int64_t i) {
    return boxes / tiling_.shares * i + std::min(i, boxes % tiling_.shares);
  };
  const int64_t begin = start_of(share), end = start_of(share + 1);
  for (int64_t first = begin; first < end; first += kRound) {
    std::byte* round = first == begin ? sums : own + round_at_;
    for (int64_t box = first; box < std::min(end, first + kRound); ++box) {
      accumulate(run, block, tiling_.grid[box], box == first, round, own);
    }
    for (int64_t i = 0; first != begin && i < block.panels.count; ++i) {
      add(round + i * panel_bytes_, sums + i * panel_bytes_, block.panels.first + i, block);
    }
  }
}

bool FilterSum::try_run(const Run& run) const {
  auto* workspace = run.workspace<std::byte>();
  const bool shared = tiling_.shares > 1;
  std::byte* workers = workspace + (shared ? loop_.items() * block_bytes_ : 0);
  std::atomic<bool> delivered = true;
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    std::byte* own = workers + worker * worker_.bytes;
    open(own);
    for (int64_t task = begin; task < end; ++task) {
      const FilterBlock block = block_at(task % blocks_);
      std::byte* sums = shared ? workspace + task * block_bytes_ : own + sums_at_;
      sum_share(run, block, task / blocks_, sums, own);
      for (int64_t i = 0; !shared && i < block.panels.count; ++i) {
        if (!deliver(run, block, block.panels.first + i, sums + i * panel_bytes_)) delivered = false;
      }
    }
  });
  if (!shared) return delivered;
  gather_loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t item = begin; item < end; ++item) {
      const int64_t index = item / tiling_.panels, i = item % tiling_.panels;
      const FilterBlock block = block_at(index);
      if (i >= block.panels.count) continue;
      std::byte* sums = workspace + index * block_bytes_ + i * panel_bytes_;
      for (int64_t share = 1; share < tiling_.shares; ++share) {
        add(sums + share * blocks_ * block_bytes_, sums, block.panels.first + i, block);
      }
      if (!deliver(run, block, block.panels.first + i, sums)) delivered = false;
    }
  });
  return delivered;
}

}  // namespace kernels::cpu::dense
