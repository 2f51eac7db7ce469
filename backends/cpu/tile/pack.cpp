#include "tile/pack.hpp"

#include <algorithm>
#include <cstddef>

namespace kernels::cpu {

void BlockCopier::operator()(const void* from, void* to, const Block& given) const {
  Block block;
  size_t used = 0;
  for (const BlockAxis& axis : given) {
    if (axis.count <= 0) return;
    if (axis.count > 1) block[used++] = axis;
  }
  used = merge_axes(std::span(block).first(used));
  if (block[0].from > 1 && block[1].from != 1) {
    // A transposition: the axis that is read in order comes second.
    const auto read = std::ranges::find(block, 1, &BlockAxis::from);
    if (read != block.end()) std::rotate(block.begin() + 1, read, read + 1);
  }
  if (used <= 3) return routine_(from, to, block[0], block[1], block[2]);
  for (int64_t i = 0; i < block[5].count; ++i) {
    for (int64_t j = 0; j < block[4].count; ++j) {
      for (int64_t k = 0; k < block[3].count; ++k) {
        const int64_t source = i * block[5].from + j * block[4].from + k * block[3].from;
        const int64_t target = i * block[5].to + j * block[4].to + k * block[3].to;
        routine_(static_cast<const std::byte*>(from) + source * from_bytes_,
                 static_cast<std::byte*>(to) + target * to_bytes_, block[0], block[1], block[2]);
      }
    }
  }
}

Packer::Packer(DType dtype, bool paired)
    : paired_(paired),
      copier_(BlockCopier::copying(dtype, compute_type(dtype))),
      completer_(BlockCopier::completing_pairs()),
      pair_copier_(BlockCopier::copying(DType::float32, DType::float32)) {}

void Packer::operator()(const void* from, void* to, Block block) const {
  if (!paired_) return copier_(from, to, block);
  const auto* values = static_cast<const uint16_t*>(from);
  const BlockAxis channels = block[0];
  const int64_t half = channels.count / 2;
  if (channels.count % 2 != 0) {
    block[0].count = half + 1;
    copier_(values, to, block);
    block[0].count = half;
    return completer_(values + (half + 1) * channels.from, to, block);
  }
  block[0] = {half, 2 * channels.from, channels.to};
  const auto is_even = [](const BlockAxis& axis) { return axis.count == 1 || axis.from % 2 == 0; };
  if (channels.from == 1 && std::ranges::all_of(block, is_even)) {
    for (BlockAxis& axis : block) axis.from /= 2;
    return pair_copier_(from, to, block);  // the pairs lie in memory as they are needed
  }
  copier_(values + channels.from, to, block);
  completer_(values, to, block);
}

}  // namespace kernels::cpu
