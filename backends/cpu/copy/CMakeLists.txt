target_sources(kernels_backend_cpu PRIVATE kernels.cpp rows.cpp strided.cpp transpose.cpp)
