if(NOT KERNELS_CPU OR NOT TARGET kernels::kernels)
  return()
endif()

kernels_add_test(cpu_dense_test
  SOURCES accuracy_test.cpp algorithms_test.cpp corners_test.cpp onednn_test.cpp selection_test.cpp support.cpp threads_test.cpp
  LIBRARIES kernels::kernels hwy::hwy nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX Threads::Threads)
target_compile_definitions(cpu_dense_test PRIVATE KERNELS_BENCH_DIRECTORY="${PROJECT_SOURCE_DIR}/bench")

# Both variables are read once per process.
if(NOT KERNELS_HWY_SINGLE_TARGET)
  add_test(NAME "cpu_dense_test: on the baseline instruction set" COMMAND cpu_dense_test "[algorithms]")
  set_tests_properties("cpu_dense_test: on the baseline instruction set" PROPERTIES ENVIRONMENT KERNELS_MAX_CPU_ISA=baseline)
endif()
add_test(NAME "cpu_dense_test: under an OpenMP thread limit" COMMAND cpu_dense_test "[threads]")
set_tests_properties("cpu_dense_test: under an OpenMP thread limit" PROPERTIES ENVIRONMENT OMP_THREAD_LIMIT=2 TIMEOUT 120)

add_executable(bench_batch_one EXCLUDE_FROM_ALL bench_batch_one.cpp)
target_link_libraries(bench_batch_one PRIVATE kernels::kernels DNNL::dnnl)
add_dependencies(bench_batch_one kernels_cpu)
