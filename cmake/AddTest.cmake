include("${Catch2_DIR}/Catch.cmake")

# kernels_add_test(<name> SOURCES <file>... [LIBRARIES <library>...] [PLUGINS [<plugin>...]] [LABELS <label>])
#
# Adds the Catch2 program <name>, and each of its cases to CTest as "<name>: <case>". Building it builds PLUGINS, by
# default reference, cpu and onednn. The label "slow" moves the cases from `make test` to `make release-check`.
function(kernels_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "LABELS" "SOURCES;LIBRARIES;PLUGINS")
  if(NOT arg_PLUGINS AND NOT "PLUGINS" IN_LIST arg_KEYWORDS_MISSING_VALUES)
    set(arg_PLUGINS reference cpu onednn)
  endif()
  if(NOT arg_LABELS)
    set(arg_LABELS ${name})
  endif()

  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} Catch2::Catch2WithMain)
  target_include_directories(${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
  # Tests spend longer compiling than running.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
  foreach(plugin IN LISTS arg_PLUGINS)
    if(TARGET kernels_${plugin})
      add_dependencies(${name} kernels_${plugin})
    endif()
  endforeach()

  # Before Catch2 3.7 the exit status of a skip is also that of four failures, so the summary line decides.
  catch_discover_tests(${name}
    TEST_PREFIX "${name}: "
    DISCOVERY_MODE PRE_TEST
    PROPERTIES LABELS ${arg_LABELS} SKIP_REGULAR_EXPRESSION "test cases: +1 .( +0 passed .)? +1 skipped")
endfunction()
