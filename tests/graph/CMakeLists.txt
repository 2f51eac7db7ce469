if(NOT KERNELS_CPU OR NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(graph_test
  SOURCES random_test.cpp
  LIBRARIES kernels::kernels kernels_conformance Threads::Threads)
