# DLPack's own package file reports version 0.6 whatever the release, so the version is read from the header.

find_path(dlpack_INCLUDE_DIR dlpack/dlpack.h NO_CACHE)
set(dlpack_VERSION 0)
if(dlpack_INCLUDE_DIR)
  file(READ "${dlpack_INCLUDE_DIR}/dlpack/dlpack.h" dlpack_header)
  if(dlpack_header MATCHES "define DLPACK_MAJOR_VERSION ([0-9]+).*define DLPACK_MINOR_VERSION ([0-9]+)")
    set(dlpack_VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(dlpack REQUIRED_VARS dlpack_INCLUDE_DIR VERSION_VAR dlpack_VERSION)

if(NOT dlpack_FOUND)
  unset(dlpack_INCLUDE_DIR)
elseif(NOT TARGET dlpack::dlpack)
  add_library(dlpack::dlpack INTERFACE IMPORTED)
  target_include_directories(dlpack::dlpack INTERFACE "${dlpack_INCLUDE_DIR}")
endif()
