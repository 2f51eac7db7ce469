target_sources(kernels_backend_cpu PRIVATE
  band.cpp bands.cpp global.cpp index.cpp kernels.cpp max_grad.cpp maxima.cpp norms.cpp pixel_sums.cpp
  square.cpp square_reduce.cpp square_spread.cpp sums.cpp sweep.cpp sweeper.cpp tables.cpp windows.cpp)
