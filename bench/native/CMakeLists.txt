# The benchmarks that call the C++ API. Each is built on request.

add_library(bench_cases STATIC cases.cpp)
target_include_directories(bench_cases PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(bench_cases PUBLIC kernels::kernels nlohmann_json::nlohmann_json PRIVATE kernels_highway_headers)
target_compile_definitions(bench_cases PUBLIC KERNELS_BENCH_DIRECTORY="${PROJECT_SOURCE_DIR}/bench")

if(KERNELS_TOOLS)
  add_executable(bench_scaling scaling.cpp)
  target_link_libraries(bench_scaling PRIVATE bench_cases CLI11::CLI11)
  add_dependencies(bench_scaling kernels_cpu)

  find_package(OpenMP REQUIRED COMPONENTS CXX)
  add_executable(bench_graph graph.cpp networks.cpp)
  target_link_libraries(bench_graph PRIVATE kernels::kernels CLI11::CLI11 OpenMP::OpenMP_CXX)
  add_dependencies(bench_graph kernels_cpu)
endif()

if(KERNELS_ONEDNN)
  add_executable(bench_batch_one batch_one.cpp)
  target_link_libraries(bench_batch_one PRIVATE kernels::kernels DNNL::dnnl)
  add_dependencies(bench_batch_one kernels_cpu kernels_onednn)
endif()
