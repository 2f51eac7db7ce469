set(KERNELS_HWY_SINGLE_TARGET OFF CACHE STRING
  "Compile the CPU kernels for one instruction set: baseline, avx2, avx512, native, or ON for avx2 on x86-64")

option(KERNELS_CPU_FLOAT32_ONLY "Compile the CPU kernels' arithmetic for float32 alone" OFF)

# Includes start at this folder. A family (conv, elementwise, matmul, norm, pool, patches, copy, resample, softmax) may use
# the layers below, and never another family. Each layer uses only those before it.
file(GLOB layers CONFIGURE_DEPENDS platform/*.cpp tile/*.cpp microkernels/*.cpp program/*.cpp gemm/*.cpp)
add_library(kernels_cpu_common STATIC ${layers})
target_include_directories(kernels_cpu_common PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/core/include")
target_link_libraries(kernels_cpu_common PUBLIC dlpack::dlpack kernels_highway OpenMP::OpenMP_CXX Threads::Threads ${CMAKE_DL_LIBS})
target_compile_definitions(kernels_cpu_common PUBLIC
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")
# A multiply and an add fuse only where the source says so.
target_compile_options(kernels_cpu_common PUBLIC -ffp-contract=off)

if(KERNELS_CPU_FLOAT32_ONLY)
  target_compile_definitions(kernels_cpu_common PUBLIC KERNELS_CPU_FLOAT32_ONLY)
endif()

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

file(GLOB families CONFIGURE_DEPENDS conv/*.cpp conv/*/*.cpp elementwise/*.cpp norm/*.cpp pool/*.cpp patches/*.cpp copy/*.cpp
  matmul/*.cpp resample/*.cpp softmax/*.cpp)
add_library(kernels_backend_cpu STATIC ${families})
target_link_libraries(kernels_backend_cpu PUBLIC kernels_cpu_common)

# The largest loops are laid out by hand. These passes of GCC's would take a quarter of their compile time without
# improving them.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  set(fewer_idle_passes -fno-gcse -fno-tree-pre -fno-code-hoisting -fno-ipa-icf
    -fno-tree-vectorize -fno-ipa-modref -fno-partial-inlining -fno-tree-pta -fstack-reuse=none)
  set(idle_passes -fno-tree-vrp -fno-thread-jumps ${fewer_idle_passes})
endif()

# Highway includes a file of vector code once for each instruction set, which CMake's own unity build cannot hold. So a
# unity build joins those files of `target` that match `pattern` in a file of their own, and parses Highway once for all.
function(group_vector_code target name pattern options)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "${pattern}")
  set(joined "${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp")
  set(own_name "#define HWY_TARGET_INCLUDE \"${joined}\"\n")
  set(text "${own_name}#include <hwy/foreach_target.h>\n")
  foreach(source IN LISTS sources)
    get_source_file_property(is_grouped "${source}" SKIP_UNITY_BUILD_INCLUSION)
    if(NOT is_grouped)
      file(STRINGS "${source}" is_vector_code REGEX "^#define HWY_TARGET_INCLUDE")
      if(is_vector_code)
        set_source_files_properties("${source}" PROPERTIES
          SKIP_UNITY_BUILD_INCLUSION ON HEADER_FILE_ONLY "${CMAKE_UNITY_BUILD}" COMPILE_OPTIONS "${options}")
        string(APPEND text "#undef HWY_TARGET_INCLUDE\n#include \"${source}\"\n")
      endif()
    endif()
  endforeach()
  if(CMAKE_UNITY_BUILD)
    file(GENERATE OUTPUT "${joined}" CONTENT "${text}#undef HWY_TARGET_INCLUDE\n${own_name}")
    target_sources(${target} PRIVATE "${joined}")
    set_source_files_properties("${joined}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${options}")
  endif()
endfunction()
group_vector_code(kernels_cpu_common max_pooling "/pool_(max|max_grad)[.]cpp$" "${idle_passes}")
# The gradient of an average tests for a partial vector at each store, unless jumps are threaded.
group_vector_code(kernels_cpu_common other_pooling "/pool_(average|norm)[.]cpp$" "${fewer_idle_passes}")
group_vector_code(kernels_cpu_common convolution_loops "/(depthwise_loops|winograd)[.]cpp$" "${idle_passes}")
group_vector_code(kernels_cpu_common other_loops "." "")
group_vector_code(kernels_backend_cpu family_loops "." "")
