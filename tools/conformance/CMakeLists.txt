add_library(kernels_conformance STATIC
  buffer.cpp case.cpp checker.cpp dirty_memory.cpp draw_convolution.cpp draw_custom.cpp draw_normalization.cpp draw_pooling.cpp
  draw_rearrangement.cpp draw_strict.cpp finite_differences.cpp generator.cpp inputs.cpp numbers.cpp
  oracle.cpp outliers.cpp plugin_tables.cpp sketch.cpp suite.cpp trial.cpp)
target_link_libraries(kernels_conformance PUBLIC kernels::kernels PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(kernels_conformance PUBLIC "${PROJECT_SOURCE_DIR}/tools")
