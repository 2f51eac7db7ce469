// Memory for one tensor or workspace of a run, with guards on both sides, on the host or on a device.
#pragma once

#include "conformance/numbers.hpp"

namespace kernels::conformance {

// Guard bytes catch a stray write. To catch a stray read too, host memory can lie against a page that faults.
enum class Placement { guarded, before_fault, after_fault };

struct Site {
  const Runtime& runtime;
  DLDevice device;
  void* stream;
  Placement placement;
  std::byte filler;  // of guards, gaps, outputs and workspace
};

class Buffer {
 public:
  // Holds `contents`, `misalignment` bytes past a multiple of 256 if the placement leaves the choice.
  Buffer(const Site& site, const Bytes& contents, size_t misalignment);

  KernelsBuffer start() const { return {memory_.dlpack().data, memory_.dlpack().byte_offset + lead_}; }
  // The contents as they are now. Throws a Finding if a guard has changed.
  Bytes read(const std::string& name) const;
  // Replaces the contents with the filler.
  void overwrite() const;

 private:
  Site site_;
  Tensor memory_;
  size_t lead_ = 0;
  size_t size_;
};

// A fault of the kernel under test.
class Finding : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace kernels::conformance
