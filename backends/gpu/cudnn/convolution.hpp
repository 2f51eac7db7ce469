// conv_forward, conv_input_grad and conv_filter_grad on cuDNN.
#pragma once

#include "conv/conv.hpp"
#include "cudnn/engines.hpp"

namespace kernels::gpu::cudnn {

// cuDNN's fast engines need pointers aligned to 16 bytes, and a run may bring any. So the filter can pass
// through the workspace, and for the images there is a second plan or, failing that, the direct kernel.
class Convolution {
 public:
  Convolution(const Problem& problem, size_t workspace_limit);

  size_t workspace_bytes() const { return workspace_bytes_; }
  size_t state_bytes() const;
  bool keeps_filter() const { return constant_filter_.has_value(); }
  std::string detail() const;
  void operator()(Operands operands) const;

 private:
  void plan_filter(const Problem& problem, const plugin::Convolution& convolution, size_t workspace_limit);
  void plan_for_unaligned_images(Request request);
  void plan_last_resort(const Problem& problem, size_t workspace_limit);

  Session& session_;
  const KernelsHost& host_;
  Direction direction_;
  int64_t slices_ = 1;  // of the batch, each one call of cuDNN
  int64_t input_slice_bytes_;
  int64_t output_slice_bytes_;
  bool reorders_filter_;
  std::optional<PackedFilter> constant_filter_;  // in cuDNN's order
  size_t staging_bytes_ = 0;                     // for any other filter, at the start of the workspace
  std::optional<StridedCopy> staging_;
  std::optional<Engines> aligned_;
  std::optional<Engines> unaligned_;
  std::function<void(const Operands&)> direct_;
  size_t workspace_bytes_;
};

}  // namespace kernels::gpu::cudnn
