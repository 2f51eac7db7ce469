// The floor of a call: the time of its arithmetic at the CPU's peak, or of a copy that moves as many bytes.
#pragma once

#include <functional>

#include "call.hpp"

namespace kernelctl {

// What no kernel can avoid. Winograd's algorithm alone does fewer multiplications.
struct Work {
  double flops = 0;  // of convolutions and matrix products; other ops are bound by memory
  double bytes = 0;  // read and written
};

Work work_of(const KernelsSchema& schema, const Call& call, const std::vector<kernels::Tensor>& outputs);

// The FLOPs per second of this many of this machine's cores.
double peak_flops(kernels::DType dtype, int threads);

// The median seconds of the runs that follow a first one, for about `budget` seconds. A first run that takes
// longer than that is the only one.
double median_seconds(const std::function<void()>& run, double budget);

// The seconds of a copy on the device, which reads and writes `bytes` in all.
double copy_seconds(const kernels::Runtime& runtime, DLDevice device, double bytes, double budget);

}  // namespace kernelctl
