cmake_minimum_required(VERSION 3.21...3.31)
project(swiglu LANGUAGES CXX)

if(NOT TARGET kernels::plugin)
  find_package(kernels REQUIRED)
endif()
kernels_add_plugin(swiglu swiglu.cpp OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}" NO_INSTALL)
