# kernels_add_plugin(<name> <source>... [LIBRARIES <library>...] [OUTPUT_DIRECTORY <folder>] [NO_INSTALL])
#
# Adds the target kernels_<name>, which builds libkernels_<name>.so. It exports the plugin entry point alone, and is
# installed where the runtime looks for plugins.
function(kernels_add_plugin name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "NO_INSTALL" "OUTPUT_DIRECTORY" "LIBRARIES")
  set(target kernels_${name})
  set(exports "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map")

  add_library(${target} MODULE ${arg_UNPARSED_ARGUMENTS})
  target_link_libraries(${target} PRIVATE kernels::plugin ${arg_LIBRARIES})
  target_link_options(${target} PRIVATE "LINKER:--version-script=${exports}" "LINKER:--gc-sections")
  # Clang leaves a sanitizer's symbols for the program to define.
  if(NOT "${KERNELS_SANITIZE}${CMAKE_CXX_FLAGS}" MATCHES "address|thread|-fsanitize")
    target_link_options(${target} PRIVATE "LINKER:--no-undefined")
  endif()
  set_target_properties(${target} PROPERTIES
    C_VISIBILITY_PRESET hidden
    CXX_VISIBILITY_PRESET hidden
    VISIBILITY_INLINES_HIDDEN ON
    LINK_DEPENDS "${exports}"
    INSTALL_RPATH "$ORIGIN/../vendor")

  if(arg_OUTPUT_DIRECTORY)
    set_target_properties(${target} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${arg_OUTPUT_DIRECTORY}")
  elseif(KERNELS_PLUGIN_OUTPUT_DIRECTORY)
    # CMake pads a build-time run path with empty entries, which the loader reads as the current directory.
    set_target_properties(${target} PROPERTIES
      LIBRARY_OUTPUT_DIRECTORY "${KERNELS_PLUGIN_OUTPUT_DIRECTORY}"
      BUILD_WITH_INSTALL_RPATH ON
      INSTALL_RPATH_USE_LINK_PATH ON)
  endif()

  if(NOT arg_NO_INSTALL)
    install(TARGETS ${target} LIBRARY DESTINATION "${KERNELS_PLUGIN_INSTALL_DIRECTORY}")
    set_property(GLOBAL APPEND PROPERTY KERNELS_INSTALLED_PLUGINS ${target})
  endif()
endfunction()
