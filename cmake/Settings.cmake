# Compiler settings and folder layout for every target of this project.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  if(PROJECT_IS_TOP_LEVEL)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
  else()
    # The build type is the enclosing project's to choose, but its silence must not cost it the kernels' speed.
    add_compile_options(-O2 -DNDEBUG)
  endif()
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)

find_program(KERNELS_CCACHE ccache)
foreach(language C CXX CUDA)
  set(CMAKE_${language}_VISIBILITY_PRESET hidden)
  if(KERNELS_CCACHE AND NOT DEFINED CMAKE_${language}_COMPILER_LAUNCHER)
    set(CMAKE_${language}_COMPILER_LAUNCHER "${KERNELS_CCACHE}")
  endif()
endforeach()

# The hot loops are vectorised by hand, so -O3 would only add compile time and size.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

# Code that is mostly a library's templates, and in which no time is spent, takes this.
set(KERNELS_UNOPTIMISED -O0)
# Code that runs once for a model or a plan takes this, which also compiles sooner.
set(KERNELS_FOR_SIZE $<$<NOT:$<CONFIG:Debug>>:-Os>)
# A build that runs once, as pip's and the demo's do, sets CMAKE_UNITY_BUILD. It then parses each header once for a target.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
if(CMAKE_UNITY_BUILD)
  # Such files take much memory, and Ninja would start two more of them than there are cores.
  include(ProcessorCount)
  ProcessorCount(cores)
  if(cores)
    set_property(GLOBAL APPEND PROPERTY JOB_POOLS kernels_compilers=${cores})
    set(CMAKE_JOB_POOL_COMPILE kernels_compilers)
  endif()
endif()

add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>")

# Every program with a sanitizer's runtime links this.
add_library(kernels_sanitizer_defaults INTERFACE)
target_sources(kernels_sanitizer_defaults INTERFACE
  "$<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:${CMAKE_CURRENT_LIST_DIR}/sanitizer_defaults.c>")
if(KERNELS_SANITIZE)
  link_libraries($<BUILD_INTERFACE:kernels_sanitizer_defaults>)
  add_compile_options(-fsanitize=${KERNELS_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer -O1 -g1)
  add_link_options(-fsanitize=${KERNELS_SANITIZE})
endif()

if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, relative to the prefix")
endif()
include(GNUInstallDirs)

# The build tree mirrors the installed one, so plugins are found in the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")
set(KERNELS_PLUGIN_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib/kernels/plugins")
set(KERNELS_PLUGIN_INSTALL_DIRECTORY "${CMAKE_INSTALL_LIBDIR}/kernels/plugins" CACHE INTERNAL "")
set(KERNELS_LICENCE_DIRECTORY "${CMAKE_INSTALL_DATADIR}/licenses/libkernels")
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
file(RELATIVE_PATH bin_to_lib "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
set(CMAKE_INSTALL_RPATH "$ORIGIN/${bin_to_lib}")
