// conv_forward, conv_input_grad and conv_filter_grad on cuDNN.
#pragma once

#include "conv/conv.hpp"
#include "cudnn/engines.hpp"

namespace kernels::gpu::cudnn {

// cuDNN's fast engines need pointers aligned to 16 bytes, and a run may bring any. So the filter can pass
// through the workspace, and for the images there is a spare engine or, failing that, the direct kernel.
class Convolution {
 public:
  Convolution(const Problem& problem, size_t workspace_limit);

  size_t workspace_bytes() const { return workspace_bytes_; }
  static size_t state_bytes();
  bool keeps_filter() const { return constant_filter_.has_value(); }
  std::string detail() const;
  // Computes the sums alone.
  void operator()(const Operands& operands) const;
  // See Fused.
  void run_fused(const Operands& operands, const std::function<void()>& otherwise) const;

 private:
  void plan_filter(const Problem& problem, const plugin::Convolution& convolution, size_t workspace_limit);
  void plan_engines(const Problem& problem, Request request);
  void plan_last_resort(const Problem& problem, size_t workspace_limit);
  Pointers pointers_of(const Operands& operands) const;
  bool is_staged(const Pointers& pointers) const;
  bool suits_fast_engines(const Pointers& pointers) const;
  void execute(const Plan& plan, const Queue& queue, const Pointers& pointers) const;

  Session& session_;
  Direction direction_;
  int64_t slices_ = 1;  // of the batch, each one call of cuDNN
  int64_t input_slice_bytes_;
  int64_t output_slice_bytes_;
  bool reorders_filter_;
  std::optional<PackedFilter> constant_filter_;  // in cuDNN's order
  size_t staging_bytes_ = 0;                     // for any other filter, at the start of the workspace
  std::optional<StridedCopy> staging_;
  bool fuses_ = false;  // the usual engines do the whole of a fused pass
  std::optional<StridedCopy> residual_copy_;
  std::string first_engine_;
  std::optional<Engines> usual_;
  std::optional<Engines> spare_;  // for plain sums at any alignment; planned when a run first needs them
  std::function<void(const Operands&)> direct_;
  size_t workspace_bytes_ = 0;
};

}  // namespace kernels::gpu::cudnn
