// Sums or maxima along the middle axis of positions that are numbered as [outer, terms, inner]. If that gives
// too few blocks, the terms are cut into parts, and a second launch finishes. The problem alone fixes the
// order, so results repeat bit for bit.
#pragma once

#include <memory>
#include <optional>

#include "common/strands.hpp"
#include "program/code.hpp"
#include "program/streams.hpp"

namespace kernels::gpu {

class AxisReduction {
 public:
  struct Request {
    DType dtype;
    Code code{};                  // without steps, stream i holds the terms of sum i
    std::vector<Stream> streams;  // as the code numbers them
    std::vector<Stream> sums;     // their positions are [outer, inner]
    int64_t outer, terms, inner;
    bool takes_maximum = false;
    double divisor = 1;
  };

  // One launch. The streams end with those that it writes its sums to, whose positions are [parts, outer,
  // inner].
  struct Stage {
    Request request;
    Strands strands;
    int64_t parts;
    bool is_general;
  };

  AxisReduction(Request request, size_t workspace_limit);
  // The request that adds up the rows of a dense [sums, rows, columns] tensor.
  static Request of_rows(DType dtype, int64_t rows, int64_t columns, std::vector<Stream> sums);

  size_t workspace_bytes() const { return first_.request.sums.size() * partial_bytes_; }
  // `data` has the memory of the streams, and then that of the sums.
  void operator()(const Queue& queue, std::span<const void* const> data, void* workspace) const;

 private:
  Stage first_;
  size_t partial_bytes_ = 0;  // of one sum
  std::unique_ptr<AxisReduction> finish_;
};

// A stage whose request has steps.
void reduce_program(const Queue& queue, const AxisReduction::Stage& stage, std::span<const void* const> data);

}  // namespace kernels::gpu
