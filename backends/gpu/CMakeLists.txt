if(NOT KERNELS_GPU)
  message(STATUS "The GPU plugin is skipped: it needs the CUDA toolkit and KERNELS_GPU=ON")
  return()
endif()

find_package(CUDAToolkit REQUIRED)
if(CUDAToolkit_VERSION VERSION_LESS 12)
  message(STATUS "The GPU plugin is skipped: it needs CUDA 12 or later, and found ${CUDAToolkit_VERSION}")
  return()
endif()

# Only cuDNN's headers are needed here. The plugin opens the library when it runs.
find_package(Python3 QUIET COMPONENTS Interpreter)
find_path(KERNELS_CUDNN_INCLUDE_DIR cudnn_graph.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} "${Python3_SITELIB}/nvidia/cudnn/include"
  DOC "The folder of cuDNN 9's headers")
if(NOT KERNELS_CUDNN_INCLUDE_DIR)
  message(STATUS "The GPU plugin is skipped: it needs cuDNN 9's headers. Name their folder in KERNELS_CUDNN_INCLUDE_DIR")
  return()
endif()

set(KERNELS_GPU_CODE "sm_80,sm_90,compute_80" CACHE STRING "The machine code and PTX of the GPU plugin, as nvcc's -code")
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}" CACHE FILEPATH "The CUDA compiler")
endif()
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
# CMake knows these flags only from 3.25.2 on.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

add_library(kernels_gpu_headers INTERFACE)
target_include_directories(kernels_gpu_headers INTERFACE . "${PROJECT_SOURCE_DIR}/plugins/gpu")
target_include_directories(kernels_gpu_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS} "${KERNELS_CUDNN_INCLUDE_DIR}")
target_link_libraries(kernels_gpu_headers INTERFACE kernels::plugin)

# These are plain C++ that nvcc compiles as CUDA. The tests compile them again, for the host.
set(functors
  program/elementwise.cpp program/one_function.cpp program/reduce_program.cpp program/reduction.cpp program/convert.cpp
  softmax/softmax.cpp resample/resample.cpp resample/resample_grad.cpp norm/rows.cpp norm/rows_grad.cpp copy/pad.cpp
  conv/depthwise.cpp conv/depthwise_filter_grad.cpp conv/direct.cpp conv/direct_filter_grad.cpp
  conv/bias_grad.cpp conv/epilogue.cpp common/partial_sums.cpp
  pool/pool_tiles.cpp pool/pool_grad_tiles.cpp pool/pool.cpp pool/pool_grad.cpp pool/fractional.cpp pool/indexing.cpp
  copy/unfold.cpp copy/fold.cpp copy/strided_copy.cpp copy/strided_scatter.cpp
  norm/normalize.cpp norm/normalize_grad.cpp sweep/plan.cpp
  common/strands.cpp program/code.cpp program/kernel.cpp program/streams.cpp)
list(TRANSFORM functors PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set_source_files_properties(${functors} PROPERTIES LANGUAGE CUDA)

add_library(kernels_gpu_functors OBJECT ${functors})
target_link_libraries(kernels_gpu_functors PRIVATE kernels_gpu_headers)
set(launcher sh "${CMAKE_CURRENT_SOURCE_DIR}/keep_report.sh" ${CMAKE_CUDA_COMPILER_LAUNCHER})
set_target_properties(kernels_gpu_functors PROPERTIES UNITY_BUILD OFF CUDA_STANDARD 20 CUDA_COMPILER_LAUNCHER "${launcher}")
# One PTX is assembled for every card, which halves the compile time; the functors use nothing newer than sm_80 has.
target_compile_options(kernels_gpu_functors PRIVATE
  "--generate-code=arch=compute_80,code=[${KERNELS_GPU_CODE}]"
  -Xfatbin=-compress-all
  --expt-relaxed-constexpr
  -Xcompiler=-O2,-fno-strict-aliasing
  --resource-usage)

add_library(kernels_gpu_host_code OBJECT common/device.cpp common/libraries.cpp cublas/library.cpp cublas/product.cpp
  cudnn/convolution.cpp cudnn/engines.cpp cudnn/graph.cpp cudnn/library.cpp cudnn/plan.cpp cudnn/session.cpp)
target_link_libraries(kernels_gpu_host_code PRIVATE kernels_gpu_headers)
target_compile_definitions(kernels_gpu_host_code PRIVATE KERNELS_GPU_CODE="${KERNELS_GPU_CODE}")

add_library(kernels_backend_gpu STATIC $<TARGET_OBJECTS:kernels_gpu_functors> $<TARGET_OBJECTS:kernels_gpu_host_code>)
target_link_libraries(kernels_backend_gpu PUBLIC kernels_gpu_headers CUDA::cudart_static ${CMAKE_DL_LIBS})
set_target_properties(kernels_backend_gpu PROPERTIES LINKER_LANGUAGE CXX)
