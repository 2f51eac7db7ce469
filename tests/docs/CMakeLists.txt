# The docs' programs compile and print what the docs say, and their generated table is current.
if(NOT KERNELS_CPU)
  return()
endif()

# Writes each C++ block of a page to NAME_0.inc, NAME_1.inc and so on.
function(extract_snippets page name)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/${page}")
  file(READ "${PROJECT_SOURCE_DIR}/${page}" text)
  set(index 0)
  while(text MATCHES "```cpp\n(.*)")
    string(FIND "${CMAKE_MATCH_1}" "```" end)
    string(SUBSTRING "${CMAKE_MATCH_1}" 0 ${end} snippet)
    string(SUBSTRING "${CMAKE_MATCH_1}" ${end} -1 text)
    file(CONFIGURE OUTPUT ${name}_${index}.inc CONTENT "@snippet@" @ONLY)
    math(EXPR index "${index} + 1")
  endwhile()
endfunction()

extract_snippets(README.md readme)
foreach(page use/api use/graph extend/plugins)
  cmake_path(GET page FILENAME name)
  extract_snippets(docs/${page}.md ${name})
endforeach()

file(CONFIGURE OUTPUT readme_example.cpp CONTENT "#include \"readme_0.inc\"\n")
add_executable(readme_example "${CMAKE_CURRENT_BINARY_DIR}/readme_example.cpp")
target_link_libraries(readme_example PRIVATE kernels::kernels)
set_target_properties(readme_example PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
add_dependencies(readme_example kernels_cpu)
add_test(NAME "docs: the README's program" COMMAND readme_example)
set_tests_properties("docs: the README's program" PROPERTIES PASS_REGULAR_EXPRESSION "^12 16 24 28 \nfloat16 bfloat16 float32 float64")

kernels_add_plugin(snippets snippets_plugin.cpp NO_INSTALL OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
kernels_add_test(snippets_test SOURCES snippets_test.cpp LIBRARIES kernels::kernels PLUGINS cpu snippets)
target_compile_definitions(snippets_test PRIVATE PLUGIN_FILE="$<TARGET_FILE:kernels_snippets>")
foreach(target kernels_snippets snippets_test)
  target_include_directories(${target} SYSTEM PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
endforeach()

add_test(NAME "docs: C++17 gets one message"
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++17 -fsyntax-only "-I$<JOIN:$<TARGET_PROPERTY:kernels,INCLUDE_DIRECTORIES>,;-I>"
    "${CMAKE_CURRENT_BINARY_DIR}/readme_example.cpp"
  COMMAND_EXPAND_LISTS)
set_tests_properties("docs: C++17 gets one message" PROPERTIES
  PASS_REGULAR_EXPRESSION "error: [^\n]*need -std=c\\+\\+20" FAIL_REGULAR_EXPRESSION "error: .*error: ")

if(TARGET paddle_port)
  add_test(NAME "docs: the Paddle port" COMMAND paddle_port)
  set_tests_properties("docs: the Paddle port" PROPERTIES PASS_REGULAR_EXPRESSION "^filter_grad: 12 16 24 28\n")
endif()

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_test(NAME "docs: the dtype table"
  COMMAND Python3::Interpreter -B "${PROJECT_SOURCE_DIR}/tools/dtype_table.py" --check $<TARGET_FILE:kernelctl>)
add_test(NAME "docs: the links" COMMAND Python3::Interpreter -B "${CMAKE_CURRENT_SOURCE_DIR}/links_test.py")
