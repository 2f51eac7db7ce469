if(NOT TARGET kernelctl)
  return()
endif()

set(folder "${PROJECT_BINARY_DIR}/tests/check/plugins")
kernels_add_plugin(check_faulty faulty_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${folder}")
kernels_add_plugin(check_inexact inexact_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${folder}")
kernels_add_plugin(check_device device_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${folder}")
kernels_add_plugin(check_gradient gradient_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${folder}")
kernels_add_plugin(check_rules rules_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${folder}")
kernels_add_plugin(check_crashing crashing_plugin.c NO_INSTALL OUTPUT_DIRECTORY "${folder}")

kernels_add_test(check_test
  SOURCES check_test.cpp
  LIBRARIES nlohmann_json::nlohmann_json
  PLUGINS reference check_faulty check_inexact check_device check_gradient check_rules check_crashing)
add_dependencies(check_test kernelctl)
target_compile_definitions(check_test PRIVATE KERNELCTL="$<TARGET_FILE:kernelctl>" PLUGIN_FOLDER="${folder}")
