// Keeps a NaN, an infinity or an overflow from spoiling the results of a fast filter gradient. The kernel
// runs on copies of the inputs in which such values are zeros, and the terms that this leaves out are added
// afterwards. A result that has no such term gets the bits of a clean call.
#pragma once

#include <functional>

#include "conv/layer.hpp"

namespace kernels::cpu::dense {

class Repairable : public Kernel {
 public:
  void run(const Run& run) const override { try_run(run); }
  // Returns false if any result may need its NaNs repaired.
  virtual bool try_run(const Run& run) const = 0;
};

// Who finds out that a result may be spoiled: the kernel's `try_run`, or a scan after it.
enum class Detection { by_kernel, by_scanning };

using MakeRepairable = std::function<std::unique_ptr<Repairable>(const Layer&)>;

KernelPtr repairing(const Layer& layer, const MakeRepairable& make, Detection detection);

}  // namespace kernels::cpu::dense
