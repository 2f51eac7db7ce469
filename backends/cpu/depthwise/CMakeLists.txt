target_sources(kernels_backend_cpu PRIVATE depthwise.cpp job.cpp mapping.cpp tiling.cpp)
