target_sources(kernels_backend_cpu PRIVATE
  direct.cpp filter_grad.cpp filter_sum.cpp grid.cpp layer.cpp move.cpp move_simd.cpp panels.cpp
  pointwise.cpp product_simd.cpp repair.cpp selection.cpp stage.cpp terms.cpp
  winograd.cpp winograd_filter_grad.cpp winograd_simd.cpp winograd_tiles.cpp)
