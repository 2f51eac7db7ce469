if(NOT TARGET kernels_gpu OR NOT TARGET kernels_conformance)
  return()
endif()

set(plugins "${PROJECT_BINARY_DIR}/tests/plugins/gpu")

add_library(gpu_shared_cases OBJECT shared_cases.cpp)
target_link_libraries(gpu_shared_cases PUBLIC kernels_conformance Catch2::Catch2)
target_include_directories(gpu_shared_cases PRIVATE ..)
target_compile_options(gpu_shared_cases PRIVATE -O1)

# Only this plugin is instrumented. The program that loads it brings the sanitizers' runtime.
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
get_target_property(bodies kernels_gpu_bodies SOURCES)
kernels_add_plugin(gpu_on_host host_plugin.cpp ${bodies}
  LIBRARIES kernels_gpu_headers NO_INSTALL OUTPUT_DIRECTORY "${plugins}")
target_compile_options(kernels_gpu_on_host PRIVATE ${sanitizers} -O1 -fno-strict-aliasing)
target_link_options(kernels_gpu_on_host PRIVATE ${sanitizers})
# Convolution takes nearly all of the run time, and most of that in checks of its local arrays. Their bounds stay checked.
set(convolutions ${bodies})
list(FILTER convolutions INCLUDE REGEX "/direct_[a-z_]+.cpp$")
set_source_files_properties(${convolutions} PROPERTIES COMPILE_OPTIONS
  "-O2;-fpeel-loops;--param=asan-stack=0;-fno-sanitize-address-use-after-scope;-fno-sanitize=pointer-overflow,object-size")

kernels_add_test(gpu_host_test SOURCES host_test.cpp ../operators/contract_cases.cpp ../operators/support.cpp
  LIBRARIES gpu_shared_cases kernels_gpu_headers PLUGINS reference gpu_on_host)
target_compile_definitions(gpu_host_test PRIVATE HOST_PLUGIN="$<TARGET_FILE:kernels_gpu_on_host>")
target_link_options(gpu_host_test PRIVATE ${sanitizers})

kernels_add_plugin(gpu_planning planning_plugin.cpp LIBRARIES kernels_backend_gpu NO_INSTALL OUTPUT_DIRECTORY "${plugins}")
set(planning_plugin PLANNING_PLUGIN="$<TARGET_FILE:kernels_gpu_planning>")

kernels_add_test(gpu_planning_test SOURCES planning_test.cpp
  LIBRARIES kernels_conformance kernels_backend_gpu PLUGINS reference gpu_planning)
target_compile_definitions(gpu_planning_test PRIVATE ${planning_plugin})

kernels_add_test(gpu_loading_test SOURCES loading_test.cpp
  LIBRARIES kernels::kernels ${CMAKE_DL_LIBS} PLUGINS reference gpu gpu_planning)
target_compile_definitions(gpu_loading_test PRIVATE
  ${planning_plugin} BODIES_DIRECTORY="$<TARGET_PROPERTY:kernels_gpu_bodies,BINARY_DIR>")

find_package(CUDAToolkit REQUIRED)
kernels_add_test(gpu_device_test SOURCES device_test.cpp
  LIBRARIES gpu_shared_cases CUDA::cudart_static PLUGINS reference gpu)
