#include "tile/prefetch_queue.hpp"

namespace kernels::cpu {

void PrefetchQueue::add(const std::byte* first, Block block, int64_t element_bytes) {
  for (BlockAxis& axis : block) {
    if (axis.count <= 0) return;
    axis.to = axis.from *= element_bytes;
  }
  merge_axes(block);
  // Gaps of less than a cache line are fetched too.
  int64_t bytes = element_bytes;
  size_t inner = 0;
  for (; inner + 3 < block.size() && block[inner].count > 1 && block[inner].to < bytes + kCacheLine;
       ++inner) {
    bytes += (block[inner].count - 1) * block[inner].to;
  }
  if (bytes < tuning::kLeastPrefetchedRunBytes) return;
  const BlockAxis runs = block[inner], middle = block[inner + 1], outer = block[inner + 2];
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < middle.count && count_ < std::ssize(series_); ++j) {
      add(first + i * outer.to + j * middle.to, bytes, runs.count, runs.to);
    }
  }
}

}  // namespace kernels::cpu
