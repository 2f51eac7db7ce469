// A pool to lend that shows any reliance on the order of tasks.
#pragma once

#include <kernels/types.h>

namespace kernels::conformance {

// Runs the tasks on the calling thread, from the last to the first.
inline constexpr KernelsThreadPool kBackwardPool{
    nullptr, [](void* /*context*/, size_t tasks, KernelsTask task, void* argument) {
      while (tasks > 0) task(argument, --tasks);
    }};

}  // namespace kernels::conformance
