# The one way in which this build downloads anything. KERNELS_FETCH_DEPENDENCIES=OFF closes it.

# kernels_fetch(<variable> <pin>...) sets the variable to a cached folder that holds just these conda-forge packages.
# With OPTIONAL, a failure leaves the variable empty.
function(kernels_fetch variable)
  cmake_parse_arguments(fetch OPTIONAL "" "" ${ARGN})
  find_package(Python3 3.10 REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python3_EXECUTABLE}" -B "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/fetch.py" ${fetch_UNPARSED_ARGUMENTS}
    OUTPUT_VARIABLE prefix OUTPUT_STRIP_TRAILING_WHITESPACE
    RESULT_VARIABLE failed)
  if(failed AND NOT fetch_OPTIONAL)
    list(JOIN ARGN ", " pins)
    message(FATAL_ERROR "Could not fetch ${pins} (the cause is above). "
                        "To use a copy of your own, name its folder in CMAKE_PREFIX_PATH.")
  endif()
  set(${variable} "${prefix}" PARENT_SCOPE)
endfunction()

# kernels_find_package(<name> <version> CONDA <pin>...) is find_package, with the pinned packages as a last resort.
# <name>_FETCHED is then their folder. Each dependency has a folder of its own, so fetched headers never shadow
# those of a library that came from the system.
macro(kernels_find_package name version)
  cmake_parse_arguments(dependency "" "" "CONDA" ${ARGN})
  if(NOT KERNELS_FETCH_DEPENDENCIES)
    if(${name}_FETCHED)
      unset(${name}_DIR CACHE)
      unset(${name}_FETCHED CACHE)
    endif()
    find_package(${name} ${version} REQUIRED)
  else()
    # The system's libraries are built for its own glibc.
    if(NOT ${name}_FETCHED AND NOT KERNELS_PORTABLE_TOOLCHAIN)
      find_package(${name} ${version} QUIET)
    endif()
    if(${name}_FETCHED OR NOT ${name}_FOUND)
      kernels_fetch(dependency_prefix ${dependency_CONDA})
      if(NOT dependency_prefix STREQUAL "${${name}_FETCHED}")
        unset(${name}_DIR CACHE)
        set(${name}_FETCHED "${dependency_prefix}" CACHE INTERNAL "")
      endif()
      list(PREPEND CMAKE_PREFIX_PATH "${dependency_prefix}")
      find_package(${name} ${version} REQUIRED)
      list(POP_FRONT CMAKE_PREFIX_PATH)
    endif()
  endif()
endmacro()
