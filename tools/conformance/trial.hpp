// The tensors of one run of a case, laid out in their views.
#pragma once

#include "conformance/buffer.hpp"
#include "conformance/oracle.hpp"

namespace kernels::conformance {

// One tensor in its own buffer.
class Placed {
 public:
  // With an absent `array`, the elements hold the filler.
  Placed(const Site& site, const Operand& operand, const Array& array);

  const Tensor& tensor() const { return tensor_; }
  bool is_unchanged() const { return is_same(buffer_->read(operand_.name), initial_); }
  // Throws a Finding if anything but the elements has changed.
  Array elements() const;
  void overwrite() const { buffer_->overwrite(); }

 private:
  const Operand& operand_;
  std::vector<int64_t> offsets_;  // in bytes, from the start of the buffer; none for a row-major tensor
  Bytes initial_;
  std::optional<Buffer> buffer_;
  Tensor tensor_;
};

class Trial {
 public:
  // With a constant filter, it shares that of `first`, from which the plan was made.
  Trial(const Site& site, const Case& drawn, const Arrays& inputs, const Trial* first = nullptr);

  const std::vector<Tensor>& inputs() const { return input_tensors_; }
  const std::vector<Tensor>& outputs() const { return output_tensors_; }

  // Lends the run a workspace of garbage, at an odd address.
  void lend_workspace(size_t bytes);
  // Overwrites an input with garbage, and leaves it out of later runs.
  void discard_input(size_t index);
  void run(const Plan& plan, const KernelsThreadPool* pool = nullptr,
           std::span<const KernelsRunAttr> attrs = {}) const;
  // These two throw a Finding if an input, a guard or a gap between elements has changed.
  Arrays results() const;
  void expect_untouched() const;

 private:
  void check_inputs_and_workspace() const;

  Site site_;
  const Case& case_;
  std::vector<std::shared_ptr<const Placed>> inputs_;
  std::vector<std::shared_ptr<const Placed>> outputs_;
  std::shared_ptr<const Placed> discarded_;
  std::vector<Tensor> input_tensors_;
  std::vector<Tensor> output_tensors_;
  std::optional<Buffer> workspace_;
  size_t workspace_bytes_ = 0;
};

}  // namespace kernels::conformance
