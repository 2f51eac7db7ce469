# DLPack's own package file reports version 0.6 whatever the release, so the version is read from the header.

include("${CMAKE_CURRENT_LIST_DIR}/HeaderLibrary.cmake")
kernels_find_header_library(dlpack dlpack::dlpack dlpack/dlpack.h
  "define DLPACK_MAJOR_VERSION ([0-9]+).*define DLPACK_MINOR_VERSION ([0-9]+)")
