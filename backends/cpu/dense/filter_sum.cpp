#include "dense/filter_sum.hpp"

#include <atomic>
#include <limits>
#include <numeric>

namespace kernels::cpu::dense {
namespace {

// Boxes are summed in a tree with this many branches at each node, which keeps sums of any length accurate.
constexpr int64_t kBranches = 32;

int64_t count_blocks(const Panels& panels, int64_t rows, int64_t panel_count) {
  return panels.bundles() * ceil_div(panels.rows(), rows) * ceil_div(panels.count(), panel_count);
}

}  // namespace

FilterSum::FilterSum(const Layer& layer, const Panels& panels, int64_t planes, const std::vector<Grid>& grids,
                     int64_t row_granule, const BoxCycles& box_cycles)
    : arithmetic_(arithmetic_for(layer.dtype, layer.paired)),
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
  branches_at_ = worker_.bytes;
  for (int64_t boxes = ceil_div(tiling_.grid.size(), tiling_.shares); boxes > kBranches;
       boxes = ceil_div(boxes, kBranches)) {
    worker_.take(block_bytes_);
  }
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

void FilterSum::sum_boxes(const Run& run, const FilterBlock& block, Range boxes, std::byte* sums,
                          std::byte* spare, std::byte* own) const {
  if (boxes.count <= kBranches) {
    for (int64_t i = 0; i < boxes.count; ++i) {
      accumulate(run, block, tiling_.grid[boxes.first + i], i == 0, sums, own);
    }
    return;
  }
  const int64_t size = std::max(kBranches, ceil_div(boxes.count, kBranches));
  for (int64_t branch = 0; branch < ceil_div(boxes.count, size); ++branch) {
    const Range some = part(branch, size, boxes.count);
    sum_boxes(run, block, {boxes.first + some.first, some.count}, branch == 0 ? sums : spare,
              spare + block_bytes_, own);
    for (int64_t i = 0; branch > 0 && i < block.panels.count; ++i) {
      add(spare + i * panel_bytes_, sums + i * panel_bytes_, block.panels.first + i, block);
    }
  }
}

Range FilterSum::boxes_of(int64_t share) const {
  const int64_t each = tiling_.grid.size() / tiling_.shares, more = tiling_.grid.size() % tiling_.shares;
  return {each * share + std::min(share, more), each + (share < more ? 1 : 0)};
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
      sum_boxes(run, block, boxes_of(task / blocks_), sums, own + branches_at_, own);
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
      const auto sums_of = [&](int64_t share) { return sums + share * blocks_ * block_bytes_; };
      for (int64_t gap = 1; gap < tiling_.shares; gap *= 2) {
        for (int64_t share = 0; share + gap < tiling_.shares; share += 2 * gap) {
          add(sums_of(share + gap), sums_of(share), block.panels.first + i, block);
        }
      }
      if (!deliver(run, block, block.panels.first + i, sums)) delivered = false;
    }
  });
  return delivered;
}

}  // namespace kernels::cpu::dense
