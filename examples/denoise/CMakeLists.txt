add_library(denoise_parts OBJECT network.cpp image.cpp training.cpp)
target_include_directories(denoise_parts PUBLIC .)
target_link_libraries(denoise_parts PUBLIC kernels::kernels GdkPixbuf::GdkPixbuf)
target_compile_definitions(denoise_parts PUBLIC "DEFAULT_IMAGE=\"${CMAKE_CURRENT_SOURCE_DIR}/chelsea.png\"")

add_executable(denoise main.cpp)
target_link_libraries(denoise PRIVATE denoise_parts CLI11::CLI11)
target_compile_options(denoise PRIVATE ${KERNELS_UNOPTIMISED})
