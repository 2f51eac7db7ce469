// The aten ops that we take. Each translates a call into one of ours, or declines it where PyTorch would
// give another result or an error.
#pragma once

#include "adapters/common/call.hpp"
#include "adapters/pytorch/original.hpp"

namespace kernels::pytorch {

using adapters::attr;
using adapters::AttrList;
using adapters::kAbsent;
using adapters::Views;
using Results = std::array<Tensor, kMostResults>;

// What the process asked for.
struct Settings {
  KernelsRuntime* runtime;
  bool allow_winograd;
  DTypeSet onednn_dtypes;  // those that PyTorch convolves with its own oneDNN on this CPU
};

// A call of one of our ops with PyTorch's thread count, switches and stream.
class Call {
 public:
  Call(const Settings& settings, const char* op, const Views& inputs, AttrList attrs);

  // That of the first output. `wanted` has a bit for each output that will be given.
  Ints output_shape(uint32_t wanted = 1) {
    call_.plan(wanted);
    return call_.output(0).shape;
  }
  void run(const Views& outputs);

 private:
  DLDevice device_;
  KernelsOptions options_;
  adapters::Call call_;
};

int thread_count();
extern const KernelsThreadPool kThreadPool;

// The dispatch keys for which an op is taken.
enum Devices { kCpu = 1, kCuda = 2, kBoth = kCpu | kCuda };

struct Op {
  const char* name;  // with its overload
  Signature signature;
  Results (*compute)(const Settings&, const Arguments&);
  Devices devices = kBoth;
  const char* counted_as = name;
};

std::span<const Op> convolution_ops();
std::span<const Op> pooling_ops();
std::span<const Op> patch_ops();
std::span<const Op> norm_ops();

}  // namespace kernels::pytorch
