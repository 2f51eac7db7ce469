set(KERNELS_HWY_SINGLE_TARGET OFF CACHE STRING
  "Compile the CPU kernels for one instruction set: baseline, avx2, avx512, or ON for avx2 on x86-64")

# Each folder adds its sources and libraries to kernels_backend_cpu. Includes start at this folder.
add_library(kernels_cpu_common STATIC
  common/cpu_quota.cpp common/float_mode.cpp common/fork.cpp common/isa.cpp common/parallel.cpp)
target_include_directories(kernels_cpu_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/core/include")
target_link_libraries(kernels_cpu_common PUBLIC dlpack::dlpack hwy::hwy OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(kernels_cpu_common PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")
# A multiply and an add fuse only where the source says so.
target_compile_options(kernels_cpu_common PUBLIC -ffp-contract=off)

string(TOLOWER "${KERNELS_HWY_SINGLE_TARGET}" single_target)
if(single_target)
  target_compile_definitions(kernels_cpu_common PUBLIC HWY_COMPILE_ONLY_STATIC)
  if(single_target STREQUAL "avx512")
    target_compile_definitions(kernels_cpu_common PUBLIC HWY_BASELINE_TARGETS=HWY_AVX3)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT single_target STREQUAL "baseline")
    target_compile_definitions(kernels_cpu_common PUBLIC HWY_BASELINE_TARGETS=HWY_AVX2)
  endif()
endif()

add_library(kernels_backend_cpu STATIC common/kernel.cpp)
target_link_libraries(kernels_backend_cpu PUBLIC kernels_cpu_common)

foreach(folder copy dense depthwise elementwise onednn patches pooling)
  file(GLOB present CONFIGURE_DEPENDS "${folder}/CMakeLists.txt")
  if(present)
    add_subdirectory(${folder})
  endif()
endforeach()
