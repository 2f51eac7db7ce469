target_sources(kernels_backend_cpu PRIVATE fold.cpp unfold.cpp)
