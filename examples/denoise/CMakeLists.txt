add_library(denoise_parts OBJECT network.cpp image.cpp)
target_include_directories(denoise_parts PUBLIC .)
target_link_libraries(denoise_parts PUBLIC kernels::kernels GdkPixbuf::GdkPixbuf)

add_executable(denoise main.cpp)
target_link_libraries(denoise PRIVATE denoise_parts CLI11::CLI11)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS "DEFAULT_IMAGE=\"${CMAKE_CURRENT_SOURCE_DIR}/chelsea.png\"")
