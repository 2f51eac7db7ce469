set(KERNELS_HWY_SINGLE_TARGET OFF CACHE STRING
  "Compile the CPU kernels for one instruction set: baseline, avx2, avx512, native, or ON for avx2 on x86-64")

# Includes start at this folder. A family (conv, norm, pool, patches, copy) may use the three layers below, and never
# another family.
file(GLOB layers CONFIGURE_DEPENDS platform/*.cpp tile/*.cpp microkernels/*.cpp)
add_library(kernels_cpu_common STATIC ${layers})
target_include_directories(kernels_cpu_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/core/include")
target_link_libraries(kernels_cpu_common PUBLIC dlpack::dlpack kernels_highway OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(kernels_cpu_common PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")
# A multiply and an add fuse only where the source says so.
target_compile_options(kernels_cpu_common PUBLIC -ffp-contract=off)

string(TOLOWER "${KERNELS_HWY_SINGLE_TARGET}" single_target)
if(single_target STREQUAL "native")
  execute_process(COMMAND "${CMAKE_CXX_COMPILER}" -march=native -dM -E -x c++ /dev/null OUTPUT_VARIABLE macros)
  if(macros MATCHES "__AVX512BW__")
    set(single_target avx512)
  elseif(macros MATCHES "__AVX2__")
    set(single_target avx2)
  else()
    set(single_target baseline)
  endif()
endif()
if(single_target)
  target_compile_definitions(kernels_cpu_common PUBLIC HWY_COMPILE_ONLY_STATIC)
  if(single_target STREQUAL "avx512")
    target_compile_definitions(kernels_cpu_common PUBLIC HWY_BASELINE_TARGETS=HWY_AVX3)
  elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT single_target STREQUAL "baseline")
    target_compile_definitions(kernels_cpu_common PUBLIC HWY_BASELINE_TARGETS=HWY_AVX2)
  endif()
endif()

file(GLOB families CONFIGURE_DEPENDS conv/*.cpp conv/*/*.cpp norm/*.cpp pool/*.cpp patches/*.cpp copy/*.cpp)
add_library(kernels_backend_cpu STATIC ${families})
target_link_libraries(kernels_backend_cpu PUBLIC kernels_cpu_common)
