// conv_forward, conv_input_grad and conv_filter_grad on cuDNN.
#pragma once

#include <functional>

#include "cudnn/plan.hpp"
#include "passes.hpp"

namespace kernels::gpu::cudnn {

// cuDNN's fast engines need pointers aligned to 16 bytes, and a run may bring any. So the filter can pass
// through the workspace, and for the images there is a second plan or, failing that, the direct kernel.
class Convolution {
 public:
  explicit Convolution(const Problem& problem)
      : Convolution(problem, Session::of(problem.raw().device.device_id)) {}
  Convolution(const Problem& problem, Session& session);

  size_t workspace_bytes() const { return workspace_bytes_; }
  size_t state_bytes() const;
  std::string detail() const;
  void run(const Run& run) const;

 private:
  void plan_for_unaligned_images(const Problem& problem, Request request);

  Session& session_;
  Direction direction_;
  int64_t slices_ = 1;  // of the batch, each one call of cuDNN
  int64_t input_slice_bytes_;
  int64_t output_slice_bytes_;
  bool reorders_filter_;
  size_t staging_bytes_ = 0;  // for the filter, at the start of the workspace
  std::optional<StridedCopy> staging_;
  std::optional<Plan> aligned_;
  std::optional<Plan> unaligned_;
  std::function<void(const Run&)> direct_;
  size_t workspace_bytes_;
};

}  // namespace kernels::gpu::cudnn
