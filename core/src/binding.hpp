// The checks that every run makes of its tensors. They allocate nothing unless they fail.
#pragma once

#include "core/src/request.hpp"

namespace kernels::core {

class Bindings {
 public:
  // `slots_used` says which tensors the steps touch; the others need no data.
  void reset(const Request& request, const Backend& backend, uint32_t slots_used);

  // Puts each tensor's buffer in its slot. Refuses tensors that are not the plan's, and an output or a
  // workspace that meets another argument.
  void bind(std::span<const DLTensor* const> inputs, std::span<const DLTensor* const> outputs,
            KernelsBuffer workspace, size_t workspace_bytes, KernelsBuffer* slots) const;

  const DLTensor* output(size_t index) const;

 private:
  struct Binding {
    const char* name;
    ops::Value value;
    DLTensor descriptor;
    ops::ByteRange range;
    uint64_t alignment_mask;
    bool needs_data;
  };

  // Where a tensor lies: within the address space, or within one handle of a device.
  struct Extent {
    const void* handle;
    uint64_t begin;
    uint64_t end;
  };

  static bool is_identical(const DLTensor& expected, const DLTensor& given);
  static void check_equivalent(const Binding& binding, const DLTensor& given);
  Extent extent_of(KernelsBuffer buffer, ops::ByteRange range) const;
  [[noreturn]] void refuse_presence(uint32_t given) const;

  const ops::Op* op_ = nullptr;
  std::vector<Binding> bindings_;  // the inputs, then the outputs
  size_t first_output_ = 0;
  uint32_t present_ = 0;  // by slot
  bool has_addresses_ = true;
};

}  // namespace kernels::core
