set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(relay MODULE relay.c)
add_library(no_entry MODULE dependency.c)
add_library(dependency SHARED dependency.c)
add_library(needy MODULE relay.c)
foreach(library relay no_entry dependency needy)
  target_link_libraries(${library} PRIVATE kernels::plugin)
endforeach()
# No file has the name under which `needy` knows its dependency.
set_target_properties(dependency PROPERTIES NO_SONAME ON LINK_OPTIONS "LINKER:-soname,libabsent.so")
target_link_options(needy PRIVATE "LINKER:--no-as-needed")
target_link_libraries(needy PRIVATE dependency)

kernels_add_test(plugins_test
  SOURCES support.cpp mock_device.cpp files_test.cpp tables_test.cpp selection_test.cpp device_test.cpp
    graph_test.cpp lowering_test.cpp rules_test.cpp services_test.cpp
  LIBRARIES kernels::kernels Threads::Threads ${CMAKE_DL_LIBS}
  PLUGINS cpu reference global_average swiglu)
add_dependencies(plugins_test relay no_entry needy)
target_compile_options(plugins_test PRIVATE -O0)
target_compile_definitions(plugins_test PRIVATE
  RELAY_FILE="$<TARGET_FILE:relay>" NO_ENTRY_FILE="$<TARGET_FILE:no_entry>" NEEDY_FILE="$<TARGET_FILE:needy>")
if(KERNELS_EXAMPLES AND KERNELS_CPU)
  target_sources(plugins_test PRIVATE examples_test.cpp)
  target_compile_definitions(plugins_test PRIVATE
    C_EXAMPLE_FILE="$<TARGET_FILE:kernels_global_average>" OP_EXAMPLE_FILE="$<TARGET_FILE:kernels_swiglu>")
endif()

find_package(OpenCL QUIET)
if(OpenCL_FOUND)
  # For the linter and the hosts' tests. The script below builds it as a user does.
  set(opencl "${PROJECT_SOURCE_DIR}/plugins/opencl")
  include("${opencl}/source.cmake")
  kernels_add_plugin(opencl "${opencl}/plugin.cpp" "${opencl}/describe.cpp" "${opencl}/device.cpp" "${CMAKE_CURRENT_BINARY_DIR}/source.cpp"
    LIBRARIES OpenCL::OpenCL NO_INSTALL OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/opencl")
  if(TARGET python)
    add_dependencies(python kernels_opencl)
  endif()
endif()

function(add_script_test name)
  add_test(NAME "plugins: ${name}" COMMAND "${CMAKE_COMMAND}" -E env
    "SOURCE=${PROJECT_SOURCE_DIR}" "BUILD=${PROJECT_BINARY_DIR}" "LIBDIR=${CMAKE_INSTALL_LIBDIR}"
    "CMAKE=${CMAKE_COMMAND}" "CC=${CMAKE_C_COMPILER}" "CXX=${CMAKE_CXX_COMPILER}" "DLPACK=${dlpack_INCLUDE_DIR}"
    "HAS_OPENCL=$<BOOL:${OpenCL_FOUND}>" bash "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" ${name})
  set_tests_properties("plugins: ${name}" PROPERTIES LABELS plugins SKIP_RETURN_CODE 77 ${ARGN})
endfunction()

add_script_test(abi_layout)
add_script_test(debug_log)
# Sanitizers add symbols of their own, and would examine the OpenCL driver.
if(NOT KERNELS_SANITIZE)
  add_script_test(exported_symbols)
  if(KERNELS_TOOLS AND KERNELS_CPU)
    add_script_test(kernelctl_names_refusals)
    add_script_test(c_example_with_clang)
    add_script_test(op_example)
    add_script_test(opencl)
    add_script_test(opencl_at_length LABELS slow)
  endif()
endif()

if(TARGET python AND TARGET kernels_swiglu)
  add_dependencies(python kernels_swiglu)
endif()
