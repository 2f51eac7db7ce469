if(NOT KERNELS_CPU OR NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(graph_test
  SOURCES building_test.cpp old_plugins_test.cpp random_test.cpp stages_test.cpp training_test.cpp
  LIBRARIES reliability_samples)
target_compile_options(graph_test PRIVATE ${KERNELS_UNOPTIMISED})
add_dependencies(graph_test abi_1_0_plugin abi_1_1_plugin abi_1_0_device abi_1_1_device)
target_compile_definitions(graph_test PRIVATE ABI_FOLDER="${PROJECT_BINARY_DIR}/tests/abi")
