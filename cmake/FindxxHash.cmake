# Only xxHash's header is used. Most of its packages have no file for CMake.

find_path(xxHash_INCLUDE_DIR xxhash.h NO_CACHE)
set(xxHash_VERSION 0)
if(xxHash_INCLUDE_DIR)
  file(READ "${xxHash_INCLUDE_DIR}/xxhash.h" xxhash_header)
  if(xxhash_header MATCHES "define XXH_VERSION_MAJOR +([0-9]+)[^#]*#define XXH_VERSION_MINOR +([0-9]+)")
    set(xxHash_VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(xxHash REQUIRED_VARS xxHash_INCLUDE_DIR VERSION_VAR xxHash_VERSION)

if(NOT xxHash_FOUND)
  unset(xxHash_INCLUDE_DIR)
elseif(NOT TARGET xxHash::headers)
  add_library(xxHash::headers INTERFACE IMPORTED)
  target_include_directories(xxHash::headers INTERFACE "${xxHash_INCLUDE_DIR}")
  target_compile_definitions(xxHash::headers INTERFACE XXH_INLINE_ALL)
endif()
