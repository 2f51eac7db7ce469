find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(bench_floor MODULE floor.cpp)
target_link_libraries(bench_floor PRIVATE kernels_multiply_add OpenMP::OpenMP_CXX)
set_target_properties(bench_floor PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
add_dependencies(python bench_floor)
