// How a normalisation is cut up. A *chunk* is some whole sets: neighbouring groups, of one sample or of all.
// It is summed, and then mapped, a tile at a time. Where chunks are few, workers share the tiles of each in
// *parts*.
#pragma once

#include <kernels/passes.hpp>

#include "microkernels/norm_loops.hpp"
#include "tile/range.hpp"

namespace kernels::cpu::norm {

struct Chunk {
  int64_t sample;  // of the statistics
  Range groups;
};

// The tiles of any chunk, for summing or for mapping.
struct Walk {
  int64_t columns_per_group;
  int64_t length;  // of a column in one row
  int64_t row_blocks = 1;
  int64_t pieces = 1;  // of that length

  int64_t tiles() const { return row_blocks * pieces; }
};

struct Plan : plugin::Normalization {
  explicit Plan(const plugin::Problem& problem);

  int64_t chunks() const { return samples() * chunk_groups.count(); }
  Chunk chunk(int64_t index) const {
    const Range some = chunk_groups.take(index);
    return {index, some};
  }
  int64_t columns(const Walk& walk, const Chunk& chunk) const {
    return chunk.groups.size() * walk.columns_per_group * repeats;
  }
  // The room in a table.
  int64_t most_columns() const {
    return round_up(chunk_groups.size * group_channels() * repeats, kNormColumnGranule);
  }
  Range tiles_of(const Walk& walk, int64_t part) const { return share_of(walk.tiles(), parts, part); }
  // A tile of the tensors that `whole` has.
  NormTile tile(const Walk& walk, const Chunk& chunk, int64_t index, const NormTile& whole) const;
  // Of a chunk, in the unit of the threads' costs.
  double cost() const;
  std::string describe() const;

  bool gradient;
  bool planes;
  int64_t element_bytes;
  // Pixels of few channels make one line, so that a channel has so many columns, `channels` apart.
  int64_t repeats = 1;
  int64_t rows;
  Tiling chunk_groups;
  int64_t parts = 1;
  Walk summing, mapping;
  bool bypasses_cache;
  int64_t summing_ahead, mapping_ahead, out_ahead;  // the distances of prefetches, in elements

 private:
  void cut_lines(int threads);
  void cut_planes(int threads);
  Walk walk_of(int64_t columns_per_group, int64_t length) const;
};

}  // namespace kernels::cpu::norm
