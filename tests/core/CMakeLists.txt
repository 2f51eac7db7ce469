kernels_add_test(core_test
  SOURCES c_api_test.cpp cache_test.cpp plan_test.cpp tensor_test.cpp
  LIBRARIES kernels::kernels)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME "kernelctl queries" COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/kernelctl_test.py")
set_tests_properties("kernelctl queries" PROPERTIES ENVIRONMENT "KERNELCTL=$<TARGET_FILE:kernelctl>")
