# The docs' programs compile and print what the docs say, and their generated table is current.
if(NOT KERNELS_CPU)
  return()
endif()

set(readme "${PROJECT_SOURCE_DIR}/README.md")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${readme}")
file(READ "${readme}" text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
set(program "${CMAKE_MATCH_1}")
file(CONFIGURE OUTPUT readme_example.cpp CONTENT "@program@" @ONLY)
add_executable(readme_example "${CMAKE_CURRENT_BINARY_DIR}/readme_example.cpp")
target_link_libraries(readme_example PRIVATE kernels::kernels)
set_target_properties(readme_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
add_dependencies(readme_example kernels_cpu)
add_test(NAME "docs: the README's program" COMMAND readme_example)
set_tests_properties("docs: the README's program" PROPERTIES PASS_REGULAR_EXPRESSION "^12 16 24 28 \nfloat16 bfloat16 float32 float64")

if(TARGET paddle_port)
  add_test(NAME "docs: the Paddle port" COMMAND paddle_port)
  set_tests_properties("docs: the Paddle port" PROPERTIES PASS_REGULAR_EXPRESSION "^filter_grad: 12 16 24 28\n")
endif()

if(TARGET server AND NOT KERNELS_SANITIZE)
  add_test(NAME "docs: the server example" COMMAND server)
  set_tests_properties("docs: the server example" PROPERTIES
    PASS_REGULAR_EXPRESSION ", 1\\.[0-9]+ times the weights\n.*besides the pool's: 0\nall at once, the answers are the same")
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME "docs: the dtype table"
  COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tools/dtype_table.py" --check $<TARGET_FILE:kernelctl>)
