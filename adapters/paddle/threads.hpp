// Paddle's own OpenMP threads, as a pool. Its runtime is Intel's and ours is GNU's, and two sets of threads
// would spin against each other.
#pragma once

#include <kernels/types.h>

namespace kernels::paddle {

// Finds the OpenMP runtime of a loaded library. Without one, calls run on the calling thread.
void find_threads(const char* library);

// Paddle's setting for the calling thread.
int thread_count();
const KernelsThreadPool& thread_pool();

}  // namespace kernels::paddle
