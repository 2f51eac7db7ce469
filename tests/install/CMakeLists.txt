# A sanitized library does not load into a plain program.
if(KERNELS_SANITIZE OR NOT KERNELS_CPU)
  return()
endif()

function(add_install_test name)
  add_test(NAME "install: ${name}" COMMAND bash "${CMAKE_CURRENT_SOURCE_DIR}/run.sh" ${name})
  set_tests_properties("install: ${name}" PROPERTIES
    ENVIRONMENT "SOURCE=${PROJECT_SOURCE_DIR};BUILD=${PROJECT_BINARY_DIR};LIBDIR=${CMAKE_INSTALL_LIBDIR};CMAKE=${CMAKE_COMMAND};CXX=${CMAKE_CXX_COMPILER}"
    LABELS install SKIP_RETURN_CODE 77 ${ARGN})
endfunction()

add_install_test(library_is_small_and_alone)
add_install_test(tree_names_no_outside_path)
add_install_test(find_package)
add_install_test(pkg_config)
add_install_test(python_loads_cpu_plugin)
add_install_test(vendored_libraries_fit_old_systems)
add_install_test(vendored_libraries_bind_among_themselves)
add_install_test(host_keeps_its_own_libraries)
add_install_test(onednn_must_use_openmp)
add_install_test(fetching_can_be_switched_off)
add_install_test(fetch_content LABELS slow)
add_install_test(package_from_nothing LABELS slow TIMEOUT 3600)
