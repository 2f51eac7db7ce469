# A caller and a plugin built on 1.0/, the released headers of ABI 1.0. Never edit those.
add_library(abi_1_0_headers INTERFACE)
target_include_directories(abi_1_0_headers INTERFACE 1.0)
target_link_libraries(abi_1_0_headers INTERFACE dlpack::dlpack)

add_library(abi_1_0_plugin MODULE plugin.c)
target_link_libraries(abi_1_0_plugin PRIVATE abi_1_0_headers)
set_target_properties(abi_1_0_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

# The library by its file, since its target would bring today's headers.
add_executable(abi_1_0_caller caller.c)
target_link_libraries(abi_1_0_caller PRIVATE abi_1_0_headers "$<TARGET_FILE:kernels>")
set_target_properties(abi_1_0_caller PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin" BUILD_RPATH "$<TARGET_FILE_DIR:kernels>")
add_dependencies(abi_1_0_caller kernels abi_1_0_plugin)

if(KERNELS_CPU)
  add_dependencies(abi_1_0_caller kernels_cpu)
  add_test(NAME "abi: a caller and a plugin built for 1.0" COMMAND abi_1_0_caller "$<TARGET_FILE:abi_1_0_plugin>")
endif()
