#include "platform/kernel.hpp"

namespace kernels::cpu {

Kernel::~Kernel() = default;

}  // namespace kernels::cpu
