if(NOT TARGET kernels_cpu)
  return()
endif()

kernels_add_plugin(idle idle_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
add_executable(dispatch_cost dispatch_cost.cpp)
target_link_libraries(dispatch_cost PRIVATE kernels::kernels)
set_target_properties(dispatch_cost PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
add_dependencies(dispatch_cost kernels_idle kernels_cpu)

# The counts depend on the compiler, so they are no part of `make test`.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME "dispatch cost"
  COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/count_instructions.py"
          $<TARGET_FILE:dispatch_cost> $<TARGET_FILE:kernels_idle>)
set_tests_properties("dispatch cost" PROPERTIES SKIP_RETURN_CODE 77 LABELS slow)
if(KERNELS_SANITIZE)
  set_tests_properties("dispatch cost" PROPERTIES DISABLED ON)
endif()
