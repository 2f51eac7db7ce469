# Private copies of fetched shared libraries, in lib/kernels/vendor/ of the build tree and of the installed one.
#
# The loader keeps one library of each name in a process, and binds a symbol to the first library that defines it. A
# host that has its own oneDNN, Highway or libstdc++ would force that one on our plugin. Each copy therefore gets a file
# name of its own, as in a Python wheel, and so does each symbol that it exports.
#
# A symbol's new name is __wrap_<name>, because the linker's --wrap=<name> sends our calls to just that. The versions of a
# private run-time library's symbols are renamed too, since auditwheel would read GLIBCXX_3.4.29 as a demand on the system.

set(KERNELS_PATCHELF "patchelf ==0.19.2 *_0" "libstdcxx ==16.2.0 *_7" "libgcc ==16.2.0 *_7")

# Sets <variable> to the symbols that a library exports, of the kinds that nm marks with one of <letters>.
function(kernels_exported_symbols variable library letters)
  execute_process(COMMAND "${CMAKE_NM}" --dynamic --defined-only "${library}"
    OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL " [${letters}] [^@\n]+" symbols "${listing}")
  list(TRANSFORM symbols REPLACE "^ . " "")
  list(REMOVE_ITEM symbols _init _fini _end _edata __bss_start)  # every library has these
  list(REMOVE_DUPLICATES symbols)
  set(${variable} "${symbols}" PARENT_SCOPE)
endfunction()

# Copies a library, and sets <variable> to the copy's path. <tools> holds patchelf, <renames> is its file of old and
# new symbol names, and further arguments are its too. <versions> is a script for sed that keeps each name's length.
function(kernels_vendor_library variable tools library renames versions)
  cmake_path(GET library STEM stem)
  file(REAL_PATH "${library}" source)
  file(SHA256 "${renames}" identity)
  string(SHA256 identity "${source}${identity}${versions}")
  string(SUBSTRING "${identity}" 0 8 identity)
  set(name "${stem}-${identity}.so")
  set(folder "${PROJECT_BINARY_DIR}/lib/kernels/vendor")
  set(copy "${folder}/${name}")

  if(NOT EXISTS "${copy}")
    file(MAKE_DIRECTORY "${folder}")
    set(patchelf COMMAND_ERROR_IS_FATAL ANY COMMAND "${tools}/bin/patchelf" "${copy}.part")
    execute_process(COMMAND "${CMAKE_STRIP}" --strip-unneeded "${source}" -o "${copy}.part" COMMAND_ERROR_IS_FATAL ANY)
    execute_process(${patchelf} --rename-dynamic-symbols "${renames}")
    execute_process(${patchelf} --set-soname "${name}" ${ARGN})
    execute_process(${patchelf} --set-rpath "$ORIGIN")
    execute_process(COMMAND "${CMAKE_COMMAND}" -E env LC_ALL=C sed -E -i "${versions}" "${copy}.part"
      COMMAND_ERROR_IS_FATAL ANY)
    file(RENAME "${copy}.part" "${copy}")
  endif()

  install(PROGRAMS "${copy}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/kernels/vendor")
  set(${variable} "${copy}" PARENT_SCOPE)
endfunction()

# kernels_vendor_target(<imported target> <library> WITH <soname>) points the target at a private copy of the library,
# which in turn uses a private copy of one of GCC's run-time libraries, from the same folder.
function(kernels_vendor_target target library)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "WITH" "")
  cmake_path(REPLACE_FILENAME library "${arg_WITH}" OUTPUT_VARIABLE runtime)
  kernels_fetch(tools ${KERNELS_PATCHELF})
  # GCC's packages have the runtime exception, but not the text of the GPL 3 that this amends. patchelf's has.
  cmake_path(GET runtime STEM runtime_stem)
  install(FILES "${tools}/share/licenses/patchelf/COPYING" DESTINATION "${KERNELS_LICENCE_DIRECTORY}/${runtime_stem}")

  cmake_path(GET library STEM stem)
  set(lists "${PROJECT_BINARY_DIR}/vendor/${stem}")
  kernels_exported_symbols(own "${library}" "BDRTVWiu")
  kernels_exported_symbols(of_runtime "${runtime}" "BDRTVWiu")
  set(renames ${own} ${of_runtime})
  list(REMOVE_DUPLICATES renames)
  list(TRANSFORM renames REPLACE "(.+)" "\\1 __wrap_\\1\n")
  file(WRITE "${lists}.renames" ${renames})
  # Weak symbols are instances of templates, of which our code keeps its own.
  kernels_exported_symbols(wraps "${library}" "BDRT")
  list(TRANSFORM wraps REPLACE "(.+)" "-Wl,--wrap=\\1\n")
  file(WRITE "${lists}.wraps" ${wraps})

  set(versions "s/GLIBCXX(_3[.]4)/OWNLCXX\\1/g\ns/CXXABI(_1[.]3)/OWNABI\\1/g")
  if(runtime_stem STREQUAL "libgcc_s")
    set(versions "s/GCC(_[0-9]+[.][0-9])/OWN\\1/g")
  endif()
  kernels_vendor_library(copy "${tools}" "${runtime}" "${lists}.renames" "${versions}")
  cmake_path(GET copy FILENAME name)
  kernels_vendor_library(copy "${tools}" "${library}" "${lists}.renames" "${versions}"
    --replace-needed "${arg_WITH}" "${name}")
  cmake_path(GET copy FILENAME name)
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION_RELEASE "${copy}" IMPORTED_SONAME_RELEASE "${name}")
  set_property(TARGET ${target} APPEND PROPERTY INTERFACE_LINK_OPTIONS "@${lists}.wraps")
endfunction()

# Ships the toolchain's OpenMP runtime. This one keeps its name, so that a process has one pool of threads whether
# PyTorch's copy or ours is loaded first.
function(kernels_vendor_openmp toolchain)
  set(copy "${PROJECT_BINARY_DIR}/lib/kernels/vendor/libgomp.so.1")
  kernels_fetch(tools ${KERNELS_PATCHELF})
  file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/lib/kernels/vendor")
  execute_process(COMMAND "${CMAKE_STRIP}" --strip-unneeded "${toolchain}/lib/libgomp.so.1" -o "${copy}"
    COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND "${tools}/bin/patchelf" --remove-rpath "${copy}" COMMAND_ERROR_IS_FATAL ANY)
  install(PROGRAMS "${copy}" DESTINATION "${CMAKE_INSTALL_LIBDIR}/kernels/vendor")
  install(FILES "${toolchain}/share/licenses/gcc/RUNTIME.LIBRARY.EXCEPTION" "${tools}/share/licenses/patchelf/COPYING"
    DESTINATION "${KERNELS_LICENCE_DIRECTORY}/gcc")
endfunction()
