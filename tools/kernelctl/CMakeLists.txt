add_executable(kernelctl main.cpp queries.cpp call.cpp explain.cpp bench.cpp floor.cpp report.cpp
  check.cpp check_child.cpp check_report.cpp check_worker.cpp "${PROJECT_SOURCE_DIR}/ops/text.cpp")
target_include_directories(kernelctl PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(kernelctl PRIVATE kernels::kernels kernels_conformance kernels_multiply_add CLI11::CLI11 nlohmann_json::nlohmann_json)
target_compile_options(kernelctl PRIVATE ${KERNELS_UNOPTIMISED})
