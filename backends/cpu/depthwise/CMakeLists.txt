target_sources(kernels_backend_cpu PRIVATE channel_tiling.cpp depthwise.cpp job.cpp mapping.cpp row_tiling.cpp)
