#include "conv/dense/filter_sum.hpp"

#include <atomic>
#include <limits>
#include <numeric>

namespace kernels::cpu::dense {
namespace {

// Boxes are summed in a tree with this many branches at each node, which keeps sums of any length accurate.
constexpr int64_t kBranches = 32;

int64_t count_blocks(const WeightPanels& panels, int64_t rows, int64_t panel_count) {
  return panels.group_blocks() * ceil_div(panels.rows(), rows) * ceil_div(panels.count(), panel_count);
}

}  // namespace

FilterSum::FilterSum(const Layer& layer, const WeightPanels& panels, int64_t planes,
                     const std::vector<Grid>& grids, int64_t row_granule, const BoxCosts& box_costs)
    : gemm_(gemm_config(layer.dtype, layer.paired)),
      panels_(panels),
      adder_(BlockCopier::adding(gemm_.dtype)),
      planes_(planes) {
  const int64_t threads = layer.threads;
  const std::vector<int64_t> panel_counts = candidate_parts(panels.count());
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t rows : candidate_parts(panels.rows(), row_granule)) {
    for (const int64_t panel_count : panel_counts) {
      const double vectors = static_cast<double>(panels.vectors()) * panel_count / panels.count();
      const int64_t blocks = count_blocks(panels, rows, panel_count);
      for (const Grid& grid : grids) {
        const BoxCost box = box_costs(grid, rows, vectors);
        const double cycles =
            tuning::kTaskCycles + box.cycles * (layer.paired ? 1 : panels.sparse_penalty(panel_count));
        const double cold = (box.packed_vectors + planes * rows * vectors) * tuning::kColdScratchCycles;
        const int64_t boxes = grid.size();
        for (const int64_t wanted :
             {int64_t{1}, std::max<int64_t>(1, threads / blocks),
              threads / static_cast<int64_t>(std::gcd<uint64_t, uint64_t>(threads, blocks))}) {
          const int64_t shares = std::min(wanted, boxes);
          const double task_cycles = cycles * ceil_div(boxes, shares);
          const double sums = shares == 1 ? 0 : shares * blocks * planes * rows * vectors;
          const int64_t gatherers = std::min(threads, blocks * panel_count * rows);
          const double total = task_cycles * ceil_div(blocks * shares, threads) +
                               tuning::kRoundTripCycles * sums / gatherers + cold;
          if (total < least) {
            least = total;
            blocking_ = {grid, rows, panel_count, shares, task_cycles};
          }
        }
      }
    }
  }
  blocks_ = count_blocks(panels, blocking_.rows, blocking_.panels);
  panel_bytes_ = gemm_.bytes(planes * blocking_.rows * panels.nr());
  block_bytes_ = round_up(blocking_.panels * panel_bytes_, 128);
  loop_ = {layer.threads, blocks_ * blocking_.shares, tuning::kCostPerCycle * blocking_.task_cycles};
  const int64_t all_panels = blocks_ * blocking_.panels;
  gathered_rows_ = {blocking_.rows, ceil_div(blocking_.rows, threads / std::gcd(threads, all_panels))};
  gather_loop_ = {layer.threads, all_panels * gathered_rows_.count(),
                  2.0 * blocking_.shares * panel_bytes_ / gathered_rows_.count()};
  sums_at_ = worker_.reserve(blocking_.shares == 1 ? block_bytes_ : 0);
  branches_at_ = worker_.bytes();
  for (int64_t boxes = ceil_div(blocking_.grid.size(), blocking_.shares); boxes > kBranches;
       boxes = ceil_div(boxes, kBranches)) {
    worker_.reserve(block_bytes_);
  }
}

void FilterSum::report() {
  workspace_bytes =
      loop_.workers() * worker_.bytes() + (blocking_.shares > 1 ? loop_.items() * block_bytes_ : 0);
  detail = describe(blocking_.grid, blocking_.panels * panels_.nr()) + " and " +
           std::to_string(blocking_.rows) + " rows, in " + std::to_string(blocking_.shares) + " shares";
}

FilterSum::FilterBlock FilterSum::block_at(int64_t index) const {
  const Range panels = Tiling{panels_.count(), blocking_.panels}.take(index);
  const Range rows = Tiling{panels_.rows(), blocking_.rows}.take(index);
  return {index, rows, panels};
}

void FilterSum::add(const std::byte* from, std::byte* to, const FilterBlock& block, int64_t panel,
                    Range rows) const {
  const int64_t width = panels_.nr(), plane = block.rows.size() * width;
  const int64_t first = gemm_.bytes((rows.begin - block.rows.begin) * width);
  adder_(
      from + first, to + first,
      {{{panels_.vectors(panel) * gemm_.lanes, 1, 1}, {rows.size(), width, width}, {planes_, plane, plane}}});
}

void FilterSum::sum_boxes(const Run& run, const FilterBlock& block, Range boxes, std::byte* sums,
                          std::byte* spare, std::byte* own) const {
  if (boxes.size() <= kBranches) {
    for (int64_t i = 0; i < boxes.size(); ++i) {
      accumulate(run, block, boxes.begin + i, i == 0, sums, own);
    }
    return;
  }
  const Tiling branches{boxes.size(), std::max(kBranches, ceil_div(boxes.size(), kBranches))};
  for (int64_t branch = 0; branch < branches.count(); ++branch) {
    sum_boxes(run, block, branches[branch].moved(boxes.begin), branch == 0 ? sums : spare,
              spare + block_bytes_, own);
    for (int64_t i = 0; branch > 0 && i < block.panels.size(); ++i) {
      add(spare + i * panel_bytes_, sums + i * panel_bytes_, block, block.panels.begin + i, block.rows);
    }
  }
}

// Adds up the shares of some rows of one panel, pairwise, and delivers them.
bool FilterSum::gather(const Run& run, int64_t item) const {
  const Range some = gathered_rows_.take(item);
  const int64_t index = item / blocking_.panels, i = item % blocking_.panels;
  const FilterBlock block = block_at(index);
  const Range rows = some.moved(block.rows.begin).within(block.rows);
  if (i >= block.panels.size() || rows.empty()) return true;
  const auto sums_of = [&](int64_t share) {
    return run.workspace<std::byte>() + (share * blocks_ + index) * block_bytes_ + i * panel_bytes_;
  };
  for (int64_t gap = 1; gap < blocking_.shares; gap *= 2) {
    for (int64_t share = 0; share + gap < blocking_.shares; share += 2 * gap) {
      add(sums_of(share + gap), sums_of(share), block, block.panels.begin + i, rows);
    }
  }
  return deliver(run, block, block.panels.begin + i, rows, sums_of(0));
}

bool FilterSum::try_run(const Run& run) const {
  auto* workspace = run.workspace<std::byte>();
  const bool shared = blocking_.shares > 1;
  std::byte* workers = workspace + (shared ? loop_.items() * block_bytes_ : 0);
  std::atomic<bool> delivered = true;
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    std::byte* own = workers + worker * worker_.bytes();
    open(own);
    for (int64_t task = begin; task < end; ++task) {
      const FilterBlock block = block_at(task % blocks_);
      std::byte* sums = shared ? workspace + task * block_bytes_ : own + sums_at_;
      sum_boxes(run, block, share_of(blocking_.grid.size(), blocking_.shares, task / blocks_), sums,
                own + branches_at_, own);
      for (int64_t i = 0; !shared && i < block.panels.size(); ++i) {
        if (!deliver(run, block, block.panels.begin + i, block.rows, sums + i * panel_bytes_))
          delivered = false;
      }
    }
  });
  if (!shared) return delivered;
  gather_loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t item = begin; item < end; ++item) {
      if (!gather(run, item)) delivered = false;
    }
  });
  return delivered;
}

}  // namespace kernels::cpu::dense
