if(NOT KERNELS_CPU)
  return()
endif()

kernels_add_test(cpu_common_test
  SOURCES default_threads_test.cpp float_mode_test.cpp parallel_test.cpp simd_test.cpp
  LIBRARIES kernels_cpu_common PLUGINS)
target_include_directories(cpu_common_test PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
