if(NOT KERNELS_CPU OR NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(embedding_test
  SOURCES lent_pool_test.cpp shared_filter_test.cpp views_test.cpp
  LIBRARIES reliability_samples)
