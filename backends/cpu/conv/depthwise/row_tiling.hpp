// Cuts a job into bands of one plane, for vectors that run along its rows.
#pragma once

#include <vector>

#include "conv/depthwise/job.hpp"
#include "platform/parallel.hpp"

namespace kernels::cpu::depthwise {

// How an image's row lies in a tile. With a stride of 2 it is split into two phases, its even and its odd
// pixels, so that each tap reads whole vectors. Zeros before and after each phase are the padding.
struct RowShape {
  int64_t pixels;
  int64_t phases;
  int64_t margin;  // before each phase
  int64_t phase_pitch;

  int64_t pitch() const { return phases * phase_pitch; }
  int64_t place_of(int64_t pixel) const { return pixel % phases * phase_pitch + margin + pixel / phases; }
};

// A chunk is one channel, and its steps are the bands of each sample.
struct RowTiling {
  static bool suits(const Job& job, int64_t lanes);

  RowTiling(const Job& job, int64_t lanes, int64_t element_bytes, int threads);

  std::string describe() const;

  RowShape source, target;
  int64_t rows;  // the most in a band
  int64_t source_rows;
  int64_t bands;
  bool result_in_place;
  // For each phase of the target, where in a source row its columns of the filter start to read.
  std::vector<std::vector<RowPair>> phase_pairs;

  int64_t chunk_steps;
  ParallelLoop loop;  // over all steps
};

}  // namespace kernels::cpu::depthwise
