#include "adapters/pytorch/fingerprint.hpp"

#include <xxhash.h>

#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {

uint64_t fingerprint(std::span<const std::span<const std::byte>> blocks) {
  // A task hashes about this many bytes: a piece of a large block, or several small blocks.
  constexpr size_t kTaskBytes = size_t{1} << 17U;
  struct Job {
    std::vector<std::span<const std::byte>> pieces;
    std::vector<size_t> starts;  // of each task among the pieces, and then their end
    std::vector<uint64_t> hashes;
  } job;
  size_t room = 0;
  for (std::span<const std::byte> block : blocks) {
    while (!block.empty()) {
      if (room == 0) job.starts.push_back(job.pieces.size());
      room = room == 0 ? kTaskBytes : room;
      const size_t bytes = job.pieces.emplace_back(block.first(std::min(block.size(), room))).size();
      std::tie(block, room) = std::pair(block.subspan(bytes), room - bytes);
    }
  }
  job.starts.push_back(job.pieces.size());
  job.hashes.resize(job.pieces.size());
  const KernelsTask hash_pieces = [](void* shared, size_t task) {
    auto& [pieces, starts, hashes] = *static_cast<Job*>(shared);
    for (size_t i = starts[task]; i < starts[task + 1]; ++i)
      hashes[i] = XXH3_64bits(pieces[i].data(), pieces[i].size());
  };
  kThreadPool.parallel_for(kThreadPool.context, job.starts.size() - 1, hash_pieces, &job);
  return XXH3_64bits(job.hashes.data(), job.hashes.size() * sizeof(uint64_t));
}

}  // namespace kernels::pytorch
