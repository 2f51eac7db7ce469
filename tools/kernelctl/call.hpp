// The call that `explain` and `bench` build from words such as 8,3,224,224 and strides=2.
#pragma once

#include "queries.hpp"

namespace kernelctl {

struct Call {
  std::vector<kernels::Tensor> inputs;  // without data
  kernels::Attrs attrs;
  bool is_channels_last = false;  // its `data_format` says so
};

Call parse_call(const kernels::Runtime& runtime, const Query& query);

// A tensor like one of a call's, with numbers from 0.5 to 1.5, or with zeros if it holds integers. These are
// valid as variances and as indices, and no kernel can skip any work for them.
kernels::Tensor filled(const kernels::Runtime& runtime, const kernels::Tensor& like, DLDevice device);

}  // namespace kernelctl
