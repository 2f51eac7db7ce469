# The body of a find module for a library of which we use only a header, and read the version there.

include(FindPackageHandleStandardArgs)

# The two groups of `pattern` are the major and the minor version.
macro(kernels_find_header_library name target header pattern)
  find_path(${name}_INCLUDE_DIR ${header} NO_CACHE)
  set(${name}_VERSION 0)
  if(${name}_INCLUDE_DIR)
    file(READ "${${name}_INCLUDE_DIR}/${header}" header_text)
    if(header_text MATCHES "${pattern}")
      set(${name}_VERSION ${CMAKE_MATCH_1}.${CMAKE_MATCH_2})
    endif()
  endif()

  find_package_handle_standard_args(${name} REQUIRED_VARS ${name}_INCLUDE_DIR VERSION_VAR ${name}_VERSION)

  if(NOT ${name}_FOUND)
    unset(${name}_INCLUDE_DIR)
  elseif(NOT TARGET ${target})
    add_library(${target} INTERFACE IMPORTED)
    target_include_directories(${target} INTERFACE "${${name}_INCLUDE_DIR}")
  endif()
endmacro()
