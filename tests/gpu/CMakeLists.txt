if(NOT TARGET kernels_gpu OR NOT TARGET kernels_conformance)
  return()
endif()
find_package(CUDAToolkit REQUIRED)
set(plugins "${PROJECT_BINARY_DIR}/tests/plugins/gpu")

# Sources that several of the programs below link.
function(add_cases name)
  add_library(${name} OBJECT ${ARGN})
  target_link_libraries(${name} PUBLIC kernels_conformance kernels_gpu_headers Catch2::Catch2)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  target_compile_options(${name} PRIVATE -O1)
endfunction()
add_cases(gpu_subject subject.cpp)
add_cases(gpu_kernel_cases program_cases.cpp shared_cases.cpp tile_cases.cpp)
add_cases(gpu_device_cases device_test.cpp)

# ---- On a card ----

kernels_add_test(gpu_device_test SOURCES card_subject.cpp
  LIBRARIES gpu_subject gpu_kernel_cases gpu_device_cases CUDA::cudart_static PLUGINS reference gpu)

kernels_add_test(gpu_loading_test SOURCES loading_test.cpp
  LIBRARIES kernels::kernels ${CMAKE_DL_LIBS} PLUGINS reference gpu)
target_compile_definitions(gpu_loading_test PRIVATE FUNCTORS_DIRECTORY="$<TARGET_PROPERTY:kernels_gpu_functors,BINARY_DIR>")

find_program(KERNELS_CUOBJDUMP cuobjdump HINTS "${CUDAToolkit_BIN_DIR}")
if(NOT KERNELS_CUOBJDUMP AND KERNELS_FETCH_DEPENDENCIES)
  kernels_fetch(disassembler OPTIONAL "cuda-cuobjdump ==13.0.85 *_0" "cuda-nvdisasm ==13.0.85 *_0")
  find_program(KERNELS_CUOBJDUMP cuobjdump HINTS "${disassembler}/bin")
endif()
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(budget_test "gpu_instruction_budget: the hot kernels keep to their budgets")
add_test(NAME "${budget_test}" COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/instruction_budget.py"
  "${KERNELS_CUOBJDUMP}" "$<TARGET_OBJECTS:kernels_gpu_functors>" COMMAND_EXPAND_LISTS)
set_tests_properties("${budget_test}" PROPERTIES SKIP_RETURN_CODE 77)

# ---- On the host. Only the functors are instrumented; the programs bring the sanitizers' runtime. ----

set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
get_target_property(functors kernels_gpu_functors SOURCES)
add_library(gpu_host_functors OBJECT ${functors})
target_link_libraries(gpu_host_functors PUBLIC kernels_gpu_headers)
target_compile_options(gpu_host_functors PRIVATE ${sanitizers} -O1 -fno-strict-aliasing)
# Convolution, pooling and programs take nearly all of the time, to compile and to run, and most of that in checks of their
# local arrays and pointers. The arrays' bounds stay checked.
list(FILTER functors INCLUDE REGEX "/(direct|depthwise|pool|elementwise|reduc|softmax|rows|resample|convert)[a-z_]*.cpp$")
set_property(SOURCE ${functors} APPEND PROPERTY COMPILE_OPTIONS
  --param=asan-stack=0 -fno-sanitize-address-use-after-scope -fno-sanitize=pointer-overflow,object-size,null)
list(FILTER functors INCLUDE REGEX "/direct[a-z_]*.cpp$")
set_property(SOURCE ${functors} APPEND PROPERTY COMPILE_OPTIONS -O2 -fpeel-loops)

kernels_add_plugin(gpu_on_host host_plugin.cpp LIBRARIES gpu_host_functors NO_INSTALL OUTPUT_DIRECTORY "${plugins}")
target_compile_options(kernels_gpu_on_host PRIVATE -O1)
target_link_options(kernels_gpu_on_host PRIVATE ${sanitizers})

kernels_add_test(gpu_host_test SOURCES host_test.cpp ../operators/contract_cases.cpp ../operators/support.cpp
  LIBRARIES gpu_subject gpu_kernel_cases kernels_sanitizer_defaults PLUGINS reference gpu_on_host)
target_compile_definitions(gpu_host_test PRIVATE HOST_PLUGIN="$<TARGET_FILE:kernels_gpu_on_host>")
target_link_options(gpu_host_test PRIVATE ${sanitizers})

# ---- On the stand-in for CUDA: the plugin's own host code, with those functors ----

add_library(cuda_stand_in SHARED stand_in/cublas.cpp stand_in/cudnn.cpp stand_in/loader.cpp stand_in/runtime.cpp)
target_link_libraries(cuda_stand_in PUBLIC kernels_gpu_headers ${CMAKE_DL_LIBS} PRIVATE CUDA::cublasLt)
target_include_directories(cuda_stand_in PRIVATE "${PROJECT_SOURCE_DIR}/tests")
find_library(KERNELS_CUDA_STUB cuda PATHS "${CUDAToolkit_LIBRARY_DIR}/stubs" NO_DEFAULT_PATH REQUIRED)
target_compile_definitions(cuda_stand_in PRIVATE DRIVER_STUB="${KERNELS_CUDA_STUB}")
set_target_properties(cuda_stand_in PROPERTIES CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY "${plugins}")

kernels_add_plugin(gpu_stand_in $<TARGET_OBJECTS:kernels_gpu_entry> $<TARGET_OBJECTS:kernels_gpu_host_code>
  LIBRARIES gpu_host_functors cuda_stand_in NO_INSTALL OUTPUT_DIRECTORY "${plugins}")
target_link_options(kernels_gpu_stand_in PRIVATE ${sanitizers} "LINKER:--wrap=dlopen,--wrap=dlsym")

add_cases(gpu_stand_in_subject stand_in/subject.cpp)
target_link_libraries(gpu_stand_in_subject PUBLIC cuda_stand_in kernels_sanitizer_defaults)
target_link_options(gpu_stand_in_subject INTERFACE ${sanitizers})
target_compile_definitions(gpu_stand_in_subject PRIVATE
  REFERENCE_PLUGIN="$<TARGET_FILE:kernels_reference>" STAND_IN_PLUGIN="$<TARGET_FILE:kernels_gpu_stand_in>")

kernels_add_test(gpu_stand_in_test SOURCES stand_in/faults_test.cpp stand_in/planning_test.cpp
  LIBRARIES gpu_subject gpu_stand_in_subject gpu_device_cases PLUGINS reference gpu_stand_in)

kernels_add_test(gpu_probe_test SOURCES stand_in/probe_test.cpp
  LIBRARIES gpu_subject gpu_stand_in_subject PLUGINS reference gpu_stand_in)
target_compile_definitions(gpu_probe_test PRIVATE KERNELS_GPU_CODE="${KERNELS_GPU_CODE}")
