# Only xxHash's header is used. Most of its packages have no file for CMake.

include("${CMAKE_CURRENT_LIST_DIR}/HeaderLibrary.cmake")
kernels_find_header_library(xxHash xxHash::headers xxhash.h
  "define XXH_VERSION_MAJOR +([0-9]+)[^#]*#define XXH_VERSION_MINOR +([0-9]+)")
if(xxHash_FOUND)
  set_property(TARGET xxHash::headers PROPERTY INTERFACE_COMPILE_DEFINITIONS XXH_INLINE_ALL)
endif()
