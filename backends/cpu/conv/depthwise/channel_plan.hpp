// Cuts a job into tiles whose data stays in cache, for vectors that run across channels.
#pragma once

#include "conv/depthwise/job.hpp"

namespace kernels::cpu::depthwise {

// Some rows of one slice of the result, for the channels of one chunk.
struct Tile {
  int64_t sample;
  Range columns;
  Range band;
  int64_t slice;
  Range rows;
};

// A block is one vector of channels, and a chunk is some blocks. Tiles are ordered by chunk, sample, columns,
// band of rows, slice and rows, so that each finds most of its source rows where the last one left them.
struct ChannelPlan {
  // Declines a window whose tiles would be too large.
  explicit ChannelPlan(const Job& whole);

  Range channels_of(int64_t chunk) const;
  // The first channel of a block, in a chunk of `count`. In a tensor, a last block that is not full overlaps
  // the one before it.
  int64_t block_start(int64_t block, int64_t count) const {
    return source_in_place || target_in_place ? std::min(block * job.lanes, count - job.lanes)
                                              : block * job.lanes;
  }
  // Some channels of a tile in an image, and where they lie in the packed form, which is channels last.
  ImageBlock block_of(const Tile& tile, Range channels) const {
    return {{tile.sample, tile.slice, tile.rows.begin, tile.columns.begin},
            channels.begin,
            {{{channels.size(), kChannel, 1, 1},
              {tile.columns.size(), kWidth, 1, pixel},
              {tile.rows.size(), kHeight, 1, tile.columns.size() * pixel}}}};
  }
  SourceForm source_form() const { return {source_in_place && job.dtype == DType::bfloat16, job.group}; }
  // Of the packed rows that the microkernels step down, if any.
  int64_t strided_row_bytes() const;
  // `index` counts within a chunk.
  Tile tile(int64_t index) const;
  void advance(Tile& tile) const;
  std::string describe() const;

  Job job;
  // Channels-last tensors of the compute type or of bfloat16 can be used where they lie. All else is packed.
  bool source_in_place;
  bool target_in_place;
  std::optional<Clamp> clamp;  // an epilogue that the microkernels apply, to targets in place
  bool has_twins;              // see Operands
  int64_t pixel;               // the distance between packed pixels

  // The most that a tile or band has of each.
  int64_t blocks;
  int64_t columns;
  int64_t band_rows;
  int64_t rows;

  // The packed source is a ring of slices, each a ring of rows.
  int64_t ring_slices;
  int64_t ring_rows;
  int64_t ring_columns;

  int64_t chunks;
  int64_t chunk_tiles;
};

KernelPtr make_kernel(const ChannelPlan& plan);

}  // namespace kernels::cpu::depthwise
