cmake_minimum_required(VERSION 3.21...3.31)
project(global_average LANGUAGES C)

if(NOT TARGET kernels::plugin)
  find_package(kernels REQUIRED)
endif()
kernels_add_plugin(global_average global_average.c OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" NO_INSTALL)
if(SKBUILD)  # pip is building it
  install(TARGETS kernels_global_average LIBRARY DESTINATION global_average)
endif()
