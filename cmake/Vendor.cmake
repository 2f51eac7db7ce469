# Private copies of fetched shared libraries, in lib/kernels/vendor/ of the build tree and of the installed one.
#
# The loader keeps one library per name and process. A host that has already loaded the system's libstdc++, or its own
# oneDNN, would force that one on our plugin. As in a Python wheel, each copy therefore gets a name of its own.

# Copies a library, and sets <variable> to the copy's path. <tools> holds patchelf, and further arguments are its.
function(kernels_vendor_library variable tools library)
  cmake_path(GET library STEM stem)
  file(REAL_PATH "${library}" source)
  string(SHA256 identity "${source}")
  string(SUBSTRING "${identity}" 0 8 identity)
  set(name "${stem}-${identity}.so")
  set(copy "${PROJECT_BINARY_DIR}/lib/kernels/vendor/${name}")

  if(NOT EXISTS "${copy}")
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib/kernels/vendor")
    execute_process(COMMAND "${CMAKE_STRIP}" --strip-unneeded "${source}" -o "${copy}.part" COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND "${tools}/bin/patchelf" --set-soname "${name}" ${ARGN} "${copy}.part" COMMAND_ERROR_IS_FATAL ANY)
    execute_process(COMMAND "${tools}/bin/patchelf" --set-rpath "$ORIGIN" "${copy}.part" COMMAND_ERROR_IS_FATAL ANY)
    file(RENAME "${copy}.part" "${copy}")
  endif()

  install(PROGRAMS "${copy}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/kernels/vendor")
  set(${variable} "${copy}" PARENT_SCOPE)
endfunction()

# kernels_vendor_target(<imported target> <library> [WITH <soname>...]) points the target at a private copy of the
# library, which in turn uses private copies of the named libraries from the same folder.
function(kernels_vendor_target target library)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "WITH")
  cmake_path(GET library PARENT_PATH folder)
  kernels_fetch(tools "patchelf ==0.19.2 *_0" "libstdcxx ==16.2.0 *_7" "libgcc ==16.2.0 *_7")
  if("libstdc++.so.6" IN_LIST arg_WITH)
    # Its package has the runtime exception, but not the text of the GPL 3 that this amends. patchelf's has.
    install(FILES "${tools}/share/licenses/patchelf/COPYING" DESTINATION "${KERNELS_LICENCE_DIRECTORY}/libstdc++")
  endif()

  set(replacements "")
  foreach(soname IN LISTS arg_WITH)
    kernels_vendor_library(copy "${tools}" "${folder}/${soname}")
    cmake_path(GET copy FILENAME name)
    list(APPEND replacements --replace-needed "${soname}" "${name}")
  endforeach()

  kernels_vendor_library(copy "${tools}" "${library}" ${replacements})
  cmake_path(GET copy FILENAME name)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_RELEASE "${copy}" IMPORTED_SONAME_RELEASE "${name}")
endfunction()
