add_library(reliability_samples STATIC samples.cpp)
target_link_libraries(reliability_samples PUBLIC kernels::kernels kernels_conformance Threads::Threads)

# Plugins to load while other threads are calling.
set(late_plugins)
foreach(priority 1 2 3)
  kernels_add_plugin(late_${priority} late_plugin.c NO_INSTALL OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/late")
  target_compile_definitions(kernels_late_${priority} PRIVATE PRIORITY=${priority})
  list(APPEND late_plugins late_${priority})
endforeach()

# Apart from the rest, because it is all that the ThreadSanitizer build needs.
kernels_add_test(sharing_test SOURCES sharing_test.cpp LIBRARIES reliability_samples PLUGINS reference cpu ${late_plugins})
target_compile_definitions(sharing_test PRIVATE LATE_PLUGINS="${CMAKE_CURRENT_BINARY_DIR}/late")

if(NOT KERNELS_CPU)
  return()
endif()
kernels_add_test(reliability_test
  SOURCES guest_test.cpp long_sums_test.cpp memory_test.cpp size_test.cpp
  LIBRARIES reliability_samples OpenMP::OpenMP_CXX)

# A sanitizer's library must be the first to be loaded.
if(NOT KERNELS_SANITIZE)
  foreach(runtime llvm intel)
    foreach(way preloaded renamed)
      add_test(NAME "openmp: ${runtime}, ${way}" COMMAND
        bash "${CMAKE_CURRENT_SOURCE_DIR}/other_openmp.sh" ${runtime} ${way} $<TARGET_FILE:reliability_test> "[openmp]")
      set_tests_properties("openmp: ${runtime}, ${way}" PROPERTIES
        ENVIRONMENT "CXX=${CMAKE_CXX_COMPILER}" LABELS reliability_test SKIP_RETURN_CODE 77 TIMEOUT 600)
    endforeach()
  endforeach()
endif()

# It replaces operator new, as the sanitizers do.
if(NOT KERNELS_SANITIZE)
  kernels_add_test(out_of_memory_test SOURCES out_of_memory_test.cpp LIBRARIES reliability_samples ${CMAKE_DL_LIBS})
endif()
