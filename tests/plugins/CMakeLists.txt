set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

add_library(relay MODULE relay.c)
add_library(no_entry SHARED dependency.c)
add_library(needy MODULE relay.c)
foreach(library relay no_entry needy)
  target_link_libraries(${library} PRIVATE kernels::plugin)
endforeach()
# No file has the name under which `needy` knows its dependency.
set_target_properties(no_entry PROPERTIES NO_SONAME ON LINK_OPTIONS "LINKER:-soname,libabsent.so")
target_link_options(needy PRIVATE "LINKER:--no-as-needed")
target_link_libraries(needy PRIVATE no_entry)

kernels_add_test(plugins_test
  SOURCES support.cpp mock_device.cpp files_test.cpp tables_test.cpp selection_test.cpp device_test.cpp
  LIBRARIES kernels::kernels Threads::Threads ${CMAKE_DL_LIBS}
  PLUGINS cpu global_average swiglu)
add_dependencies(plugins_test relay no_entry needy)
target_compile_options(plugins_test PRIVATE -O0)
target_compile_definitions(plugins_test PRIVATE
  RELAY_FILE="$<TARGET_FILE:relay>" NO_ENTRY_FILE="$<TARGET_FILE:no_entry>" NEEDY_FILE="$<TARGET_FILE:needy>")
if(KERNELS_EXAMPLES AND KERNELS_CPU)
  target_sources(plugins_test PRIVATE examples_test.cpp)
  target_compile_definitions(plugins_test PRIVATE
    C_EXAMPLE_FILE="$<TARGET_FILE:kernels_global_average>" OP_EXAMPLE_FILE="$<TARGET_FILE:kernels_swiglu>")
endif()
