add_library(kernels_backend_reference STATIC
  convolution.cpp copies.cpp elementwise.cpp normalization.cpp numbers.cpp patches.cpp pooling.cpp
  reductions.cpp resampling.cpp tensors.cpp windows.cpp)
target_link_libraries(kernels_backend_reference PUBLIC kernels::plugin)
target_include_directories(kernels_backend_reference PUBLIC "${PROJECT_SOURCE_DIR}/backends")
# Fractional windows are defined with every operation rounded as written.
target_compile_options(kernels_backend_reference PRIVATE -ffp-contract=off)
