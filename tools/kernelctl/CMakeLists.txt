add_executable(kernelctl main.cpp queries.cpp explain.cpp report.cpp
  check.cpp check_child.cpp check_report.cpp check_worker.cpp)
target_link_libraries(kernelctl PRIVATE kernels::kernels kernels_conformance CLI11::CLI11 nlohmann_json::nlohmann_json)
