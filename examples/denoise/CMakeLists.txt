add_executable(denoise main.cpp network.cpp image.cpp)
target_link_libraries(denoise PRIVATE kernels::kernels CLI11::CLI11 PNG::PNG)
set_source_files_properties(main.cpp PROPERTIES COMPILE_DEFINITIONS "DEFAULT_IMAGE=\"${CMAKE_CURRENT_SOURCE_DIR}/chelsea.png\"")
