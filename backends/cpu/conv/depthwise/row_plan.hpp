// Cuts a job into bands of one plane, for vectors that run along its rows.
#pragma once

#include <vector>

#include "conv/depthwise/job.hpp"

namespace kernels::cpu::depthwise {

// How an image's row is packed. With a stride of 2 it is split into two phases, its even and its odd pixels,
// so that each tap reads whole vectors. Zeros before and after each phase are the padding.
struct PackedRow {
  int64_t pixels;
  int64_t phases;
  int64_t margin;  // before each phase
  int64_t phase_pitch;

  int64_t pitch() const { return phases * phase_pitch; }
  int64_t place_of(int64_t pixel) const { return pixel % phases * phase_pitch + margin + pixel / phases; }

  // Calls visit(block, its place in the packed rows) for the blocks that make up some rows of one plane.
  template <class Visit>
  void for_each_block(int64_t sample, int64_t channel, Range rows, const Visit& visit) const {
    const ImageBlock::Axis down{rows.size(), kHeight, 1, pitch()};
    const Dims first{sample, 0, rows.begin, 0};
    if (phases == 1) return visit({first, channel, {{{pixels, kWidth, 1, 1}, down}}}, margin);
    visit({first, channel, {{{pixels / 2, kWidth, 2, 1}, {2, kWidth, 1, phase_pitch}, down}}}, margin);
    if (pixels % 2 != 0) visit({{sample, 0, rows.begin, pixels - 1}, channel, {down}}, margin + pixels / 2);
  }
};

// A chunk is one channel, and its tiles are the bands of each sample.
struct RowPlan {
  static bool suits(const Job& job);

  explicit RowPlan(const Job& whole);

  // Of a band of `count` rows, and its source.
  int64_t band_bytes(int64_t count) const;
  static SourceForm source_form() { return {}; }
  static int64_t strided_row_bytes() { return 0; }  // its loops run along the rows
  std::string describe() const;

  Job job;
  PackedRow source, target;
  int64_t rows;  // the most in a band
  int64_t source_rows;
  int64_t bands;
  bool result_in_place;
  // Where in a source row each column of the filter starts to read, for one phase of the target after
  // another.
  std::vector<RowPair> pairs;
  size_t first_phase_pairs;

  static constexpr int64_t blocks = 1;  // of weights: a channel's are the same in every lane
  int64_t chunks;
  int64_t chunk_tiles;
};

KernelPtr make_kernel(const RowPlan& plan);

}  // namespace kernels::cpu::depthwise
