# Every dependency: the oldest version accepted from the system, and the conda-forge packages that stand in for it.
# A pin is "name ==version build"; *_N fixes the build number on any architecture.

include("${CMAKE_CURRENT_LIST_DIR}/Fetch.cmake")
include("${CMAKE_CURRENT_LIST_DIR}/Vendor.cmake")

list(PREPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")

find_package(Threads REQUIRED)
set(dlpack_oldest 1.0)
if(KERNELS_PYTHON)
  set(dlpack_oldest 1.3)  # for its C exchange API
endif()
kernels_find_package(dlpack ${dlpack_oldest} CONDA "dlpack ==1.3 *_0")

kernels_find_package(spdlog 1.10 CONDA "spdlog ==1.17.0 *_2" "fmt ==12.1.0 *_1")
if(spdlog_FETCHED)
  set_property(TARGET spdlog::spdlog_header_only PROPERTY INTERFACE_LINK_LIBRARIES Threads::Threads fmt::fmt-header-only)
endif()

# Highway's headers also convert 16-bit floats. conda-forge's build needs libgcc_s 12.
kernels_find_package(hwy 1.4 CONDA "libhwy ==1.4.0 *_2" "libgcc ==16.2.0 *_7")
add_library(kernels_highway_headers INTERFACE)
target_include_directories(kernels_highway_headers SYSTEM INTERFACE $<TARGET_PROPERTY:hwy::hwy,INTERFACE_INCLUDE_DIRECTORIES>)

if(KERNELS_CPU)
  find_package(OpenMP REQUIRED COMPONENTS CXX)
  if(KERNELS_PORTABLE_TOOLCHAIN)
    kernels_vendor_openmp("${KERNELS_PORTABLE_TOOLCHAIN}")
  endif()

  # Highway's library only tells the CPU's instruction sets. Other architectures have one, and need just the headers.
  add_library(kernels_highway INTERFACE)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    if(hwy_FETCHED)
      kernels_vendor_target(hwy::hwy "${hwy_FETCHED}/lib/libhwy.so" WITH libgcc_s.so.1)
    endif()
    target_link_libraries(kernels_highway INTERFACE hwy::hwy)
  else()
    target_link_libraries(kernels_highway INTERFACE kernels_highway_headers)
  endif()
endif()

if(KERNELS_CPU AND KERNELS_ONEDNN)
  # conda-forge builds oneDNN against a newer libstdc++ than most systems have.
  kernels_find_package(dnnl 3.13 CONDA "onednn ==3.13.4 omp_*_0" "libstdcxx ==16.2.0 *_7")
  if(NOT DNNL_CPU_RUNTIME STREQUAL "OMP")
    # With any other, oneDNN would ignore a plan's thread count and floating-point mode, and not survive a fork.
    set(refused "${dnnl_DIR}")
    unset(dnnl_DIR CACHE)
    message(FATAL_ERROR "The oneDNN in ${refused} is built with DNNL_CPU_RUNTIME=${DNNL_CPU_RUNTIME}, and its plugin "
                        "needs OMP. Name another in CMAKE_PREFIX_PATH, or pass this one over with CMAKE_IGNORE_PATH.")
  endif()
  if(dnnl_FETCHED)
    kernels_vendor_target(DNNL::dnnl "${dnnl_FETCHED}/lib/libdnnl.so" WITH libstdc++.so.6)
  endif()
endif()

if(KERNELS_PYTHON)
  kernels_find_package(xxHash 0.8 CONDA "xxhash ==0.8.3 *_1")
endif()

if(KERNELS_TOOLS OR KERNELS_EXAMPLES)
  kernels_find_package(CLI11 2.4 CONDA "cli11 ==2.7.2 *_1")
endif()

if(KERNELS_TOOLS OR KERNELS_TESTS OR KERNELS_GPU)
  kernels_find_package(nlohmann_json 3.11 CONDA "nlohmann_json ==3.12.0 *_2")
endif()

if(KERNELS_EXAMPLES)
  kernels_find_package(GdkPixbuf 2.42 CONDA "gdk-pixbuf ==2.44.8 *_2" "glib ==2.90.0 *_0" "libglib ==2.90.0 *_0"
    "libpng ==1.6.59 *_0" "libjpeg-turbo ==3.2.0 *_1" "libzlib ==1.3.2 *_3"
    "libffi ==3.7.0 *_1" "libiconv ==1.18 *_3" "pcre2 ==10.47 *_1")
endif()

if(KERNELS_TESTS)
  # Later builds need a newer libstdc++ than GCC 12's, which would also hide a plugin that needs one.
  kernels_find_package(Catch2 3.4 CONDA "catch2 ==3.6.0 *_0")
endif()
