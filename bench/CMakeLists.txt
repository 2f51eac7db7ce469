find_package(OpenMP REQUIRED COMPONENTS CXX)

add_library(bench_floor MODULE floor.cpp)
target_link_libraries(bench_floor PRIVATE OpenMP::OpenMP_CXX)
target_compile_options(bench_floor PRIVATE -O2 -ffp-contract=fast)
set_target_properties(bench_floor PROPERTIES PREFIX "" LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
add_dependencies(python bench_floor)
