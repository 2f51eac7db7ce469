// All convolution passes as one job. It walks over a source image once, and gives any of
//
//   result       the source convolved with the filter, plus the bias, and then the epilogue
//   filter_grad  for each tap, the sum of the source times a `partner` that is shaped like the result
//   bias_grad    the sum of the source
#pragma once

#include <optional>

#include "conv/depthwise/mapping.hpp"
#include "platform/arena.hpp"
#include "platform/kernel.hpp"
#include "program/epilogue.hpp"
#include "program/prologue.hpp"

namespace kernels::cpu::depthwise {

inline constexpr size_t kAbsent = KERNELS_MAX_TENSORS;

// The position of each tensor among the pass's inputs or outputs.
struct Roles {
  bool adjoint = false;
  size_t source = kAbsent;
  size_t filter = kAbsent;
  size_t bias = kAbsent;
  size_t partner = kAbsent;
  size_t result = kAbsent;
  size_t filter_grad = kAbsent;
  size_t bias_grad = kAbsent;
};

struct Job {
  // Declines what is neither depthwise nor in narrow groups.
  // After an objection, the job is incomplete.
  Job(const Problem& problem, Objection& objection);

  int64_t taps() const { return depth.taps() * height.taps() * width.taps(); }
  // Those of one channel of the result.
  int64_t weights() const { return group * taps(); }
  int64_t filter_rows() const { return group * depth.taps() * height.taps(); }
  bool has_sums() const { return sums_taps || sums_source; }
  int64_t microkernel_passes() const { return convolves && sums_taps ? 2 : 1; }
  int64_t source_multiplier() const { return roles.adjoint ? multiplier : 1; }
  int64_t target_multiplier() const { return roles.adjoint ? 1 : multiplier; }
  // The elements of one channel of one sample, in the source and in a *target*: the result or the partner.
  int64_t source_plane() const { return depth.sources() * height.sources() * width.sources(); }
  int64_t target_plane() const { return depth.targets() * height.targets() * width.targets(); }
  // Whether the microkernels may work on the targets' own memory, as far as the programs are concerned.
  bool allows_targets_in_place() const {
    return (!partner || partner->is_plain()) && (!result || result->allows_tile_in_place());
  }
  // Negative where the tap reads nothing.
  int64_t source_slice(int64_t slice, int64_t tap) const {
    return depth.source(slice, multiplier > 1 ? multiplier - 1 - tap : tap);
  }
  // In the units of ParallelLoop.
  double cost() const;

  // A block of packed weights, or of their gradients, has a vector for each tap of each member of a group,
  // and then one for each bias.
  int64_t weight_vectors() const { return weights() + multiplier; }
  int64_t weights_block() const { return weight_vectors() * lanes; }
  int64_t bias_offset(int64_t slice = 0) const { return (weights() + slice % multiplier) * lanes; }
  // Fills `count` lanes of a block from the channels `step` apart. Without a bias, its vectors are left
  // alone.
  void pack_weights(const Run& run, int64_t channel, int64_t step, int64_t count, void* block) const;
  // Writes those of the `vectors` that lie in a block of gradients. Their first lanes hold the channels.
  void unpack_gradients(const Run& run, Range channel_range, Range vectors, const void* block) const;

  Roles roles;
  bool convolves;
  bool sums_taps;
  bool sums_source;
  bool prefetches;
  DType dtype;
  Layout layout;
  int threads;
  size_t workspace_limit;
  int64_t element_bytes;  // in the tensors
  int64_t real_bytes;     // in the tiles
  int64_t lanes;
  int64_t batch;
  int64_t channels;  // of the input
  // The channels of a group that has equally many inputs and outputs, and lies within a vector.
  int64_t group;
  // A group's outputs are slices along the depth axis, which is free in two dimensions: one input slice,
  // fully padded, under a window of `multiplier` taps in reverse.
  int64_t multiplier;
  Mapping depth, height, width;
  // The ways into the tiles and out of them. The partner is there with `sums_taps`, and the result with
  // `convolves`.
  std::optional<Prologue> source, partner;
  std::optional<Epilogue> result;

 private:
  // From a filter to `count` lanes of a block. The axes are the lanes of a group, groups, members and taps.
  Block filter_block(Layout order, int64_t step, int64_t count) const;

  BlockCopier pack_, unpack_;
  Layout filter_order_, filter_grad_order_;
};

}  // namespace kernels::cpu::depthwise
