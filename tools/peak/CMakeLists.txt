add_library(kernels_multiply_add STATIC EXCLUDE_FROM_ALL multiply_add.cpp)
target_include_directories(kernels_multiply_add PUBLIC "${PROJECT_SOURCE_DIR}/tools")
target_compile_options(kernels_multiply_add PRIVATE -O2 -ffp-contract=fast)
