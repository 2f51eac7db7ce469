// How a normalisation is cut up. A *chunk* is some whole sets: neighbouring groups, of one sample or of all.
// It is summed, and then mapped, a tile at a time. Where chunks are few, workers share the tiles of each in
// *parts*.
#pragma once

#include <kernels/passes.hpp>

#include "microkernels/norm_loops.hpp"
#include "tile/image.hpp"
#include "tile/range.hpp"

namespace kernels::cpu::norm {

struct Chunk {
  int64_t sample;  // of the statistics
  Range groups;
};

// The tiles of any chunk, for summing or for mapping.
struct Walk {
  int64_t columns_per_group;
  int64_t length;          // of a column in one row
  int64_t row_blocks = 1;  // of a segment
  int64_t pieces = 1;      // of that length
};

// One of the images of a run.
struct Image {
  const void* data = nullptr;
  ImageView view = {};
};

// The images that a tile is cut from, and the distance at which it prefetches the first two.
struct Images {
  Image x, y_grad, out;
  int64_t ahead;
  float scale = 1;  // as in a NormTile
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
  // The capacity of the per-channel arrays.
  int64_t most_columns() const {
    return round_up(chunk_groups.size * group_channels() * repeats, kNormColumnGranule);
  }
  Range tiles_of(const Walk& walk, int64_t part) const {
    return share_of(segments * walk.row_blocks * walk.pieces, parts, part);
  }
  NormTile tile(const Walk& walk, const Chunk& chunk, int64_t index, const Images& images) const;
  // The cost of a chunk, in the unit of the threads' costs.
  double cost() const;
  std::string describe() const;

  bool gradient;
  bool planes;
  int64_t element_bytes;
  // Pixels of few channels make one line, so that a channel has this many columns, `channels` apart.
  int64_t repeats = 1;
  // The rows of a chunk are evenly spaced within a *segment*, which is all of them, or else those of one
  // sample.
  int64_t segments = 1;
  int64_t rows;  // of a segment
  Tiling chunk_groups;
  int64_t parts = 1;
  Walk summing, mapping;
  bool bypasses_cache;
  int64_t summing_ahead, mapping_ahead, out_ahead;  // the distances of prefetches, in elements

 private:
  void cut_lines(int threads, bool pixels_touch);
  // The distance between samples, or in lines of several pixels a sample, between those.
  int64_t row_stride(const ImageView& image) const {
    return planes || plane == 1 ? image.strides[kBatch] : image.pixel_stride();
  }
  void cut_planes(int threads);
  Walk walk_of(int64_t columns_per_group, int64_t length) const;
};

}  // namespace kernels::cpu::norm
