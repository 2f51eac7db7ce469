// The kernels of elementwise work, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include "program/one_function.hpp"
#include "program/reduction.hpp"

namespace kernels::gpu {

// A program that takes no sums. Its streams are those of the code, and then the result's.
class Map {
 public:
  Map(DType dtype, Code code, std::vector<Stream> streams, int64_t positions);
  void operator()(const Queue& queue, std::span<const void* const> data) const;

 private:
  DType dtype_;
  Code code_;
  std::vector<Stream> streams_;
  int64_t positions_;
  bool is_general_;
  std::optional<OneFunction> one_function_;
};

// The passes elementwise, reduce and reduce_program, on any views.
class ProgramKernel {
 public:
  explicit ProgramKernel(const Problem& problem);

  size_t workspace_bytes() const { return reduction_ ? reduction_->workspace_bytes() : 0; }
  void run(const Run& run) const;

 private:
  // The numbers of the tensors that the streams belong to.
  std::vector<size_t> inputs_, outputs_;
  std::optional<Map> map_;
  std::optional<AxisReduction> reduction_;
};

struct Convert {
  explicit Convert(const Problem& /*problem*/) {}
  static void run(const Run& run);
};

}  // namespace kernels::gpu
