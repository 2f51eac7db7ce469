// Cuts a job into steps whose data stays in cache, for vectors that run across channels.
#pragma once

#include "conv/depthwise/job.hpp"
#include "platform/parallel.hpp"

namespace kernels::cpu::depthwise {

// Some rows of one slice of the result, for the channels of one chunk.
struct Step {
  int64_t sample;
  Range columns;
  Range band;
  int64_t slice;
  Range rows;
};

// A block is one vector of channels, and a chunk is some blocks. Steps are ordered by chunk, sample, columns,
// band of rows, slice and rows, so that each finds most of its source rows where the last one left them.
struct ChannelTiling {
  // Declines a window whose tiles would be too large.
  ChannelTiling(const Job& job, int64_t lanes, int64_t element_bytes, int threads);

  Range channels_of(int64_t chunk, const Job& job) const;
  // `index` counts within a chunk.
  Step step(int64_t index, const Job& job) const;
  void advance(Step& step, const Job& job) const;
  std::string describe() const;

  int64_t lanes;
  // Channels-last tensors of the compute type can be used where they lie. All else is staged in tiles.
  bool source_in_place;
  bool target_in_place;

  // The most that a step or band has of each.
  int64_t blocks;
  int64_t columns;
  int64_t band_rows;
  int64_t rows;

  // The staged source is a ring of slices, each a ring of rows.
  int64_t ring_slices;
  int64_t ring_rows;
  int64_t ring_columns;

  int64_t chunks;
  int64_t chunk_steps;
  ParallelLoop loop;  // over all steps
};

}  // namespace kernels::cpu::depthwise
