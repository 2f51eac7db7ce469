# The installed tree, which can be moved as a whole, and its archive.

include(CMakePackageConfigHelpers)
set(package_directory "${CMAKE_INSTALL_LIBDIR}/cmake/kernels")

set_target_properties(kernels_plugin PROPERTIES EXPORT_NAME plugin)
install(TARGETS kernels kernels_plugin EXPORT kernels INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY core/include/kernels TYPE INCLUDE COMPONENT development)
# Our headers include DLPack's. A packager has a package of its own for that.
if(KERNELS_FETCH_DEPENDENCIES)
  install(FILES "${dlpack_INCLUDE_DIR}/dlpack/dlpack.h" DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/dlpack" COMPONENT development)
endif()

# See kernels_add_plugin for why the build tree uses the installed run paths too.
set_target_properties(kernels PROPERTIES INSTALL_RPATH "" BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
if(TARGET kernelctl)
  install(TARGETS kernelctl)
  if(CMAKE_INSTALL_LIBDIR STREQUAL "lib")
    set_target_properties(kernelctl PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
endif()

install(EXPORT kernels NAMESPACE kernels:: FILE kernelsTargets.cmake DESTINATION "${package_directory}" COMPONENT development)
configure_file(cmake/kernelsConfig.cmake.in package/kernelsConfig.cmake @ONLY)
write_basic_package_version_file(package/kernelsConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(
  FILES "${PROJECT_BINARY_DIR}/package/kernelsConfig.cmake" "${PROJECT_BINARY_DIR}/package/kernelsConfigVersion.cmake"
        cmake/KernelsAddPlugin.cmake cmake/plugin.map
  DESTINATION "${package_directory}" COMPONENT development)

file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/kernels.pc.in package/kernels.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/kernels.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

# Starting points for plugin authors, who may have no checkout.
install(DIRECTORY examples/plugin_c examples/plugin_op plugins/opencl
  DESTINATION "${CMAKE_INSTALL_DATADIR}/libkernels/examples")

install(FILES LICENSE DESTINATION "${KERNELS_LICENCE_DIRECTORY}" OPTIONAL)
foreach(shipped dlpack spdlog hwy dnnl CLI11 nlohmann_json xxHash)
  if(${shipped}_FETCHED)
    install(DIRECTORY "${${shipped}_FETCHED}/share/licenses/" DESTINATION "${KERNELS_LICENCE_DIRECTORY}")
  endif()
endforeach()

# All that is installed, without the tests and examples.
get_property(plugins GLOBAL PROPERTY KERNELS_INSTALLED_PLUGINS)
add_custom_target(kernels_product)
add_dependencies(kernels_product kernels ${plugins})
foreach(part kernelctl kernels_onnxruntime)
  if(TARGET ${part})
    add_dependencies(kernels_product ${part})
  endif()
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  set(archive "libkernels-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}")
  add_custom_target(kernels_package
    COMMAND "${CMAKE_COMMAND}" -E rm -rf "${archive}"
    COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --prefix "${archive}" --strip
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${PROJECT_SOURCE_DIR}/dist"
    COMMAND "${CMAKE_COMMAND}" -E tar czf "${PROJECT_SOURCE_DIR}/dist/${archive}.tar.gz" "${archive}"
    COMMAND "${CMAKE_COMMAND}" -E echo "Wrote dist/${archive}.tar.gz"
    WORKING_DIRECTORY "${PROJECT_BINARY_DIR}/package"
    VERBATIM)
  add_dependencies(kernels_package kernels_product)
elseif(plugins)
  # A program that links kernels::kernels needs the plugins too, whichever target its project builds.
  add_dependencies(kernels ${plugins})
endif()
