# A stranger's project. It takes libkernels from the git repository in REPOSITORY, or else from an installed tree.
cmake_minimum_required(VERSION 3.21)
project(consumer C CXX)

if(REPOSITORY)
  include(FetchContent)
  FetchContent_Declare(kernels GIT_REPOSITORY "${REPOSITORY}" GIT_TAG main)
  FetchContent_MakeAvailable(kernels)
else()
  find_package(kernels 0.1 REQUIRED)
endif()

add_executable(program program.cpp)
target_link_libraries(program PRIVATE kernels::kernels)

kernels_add_plugin(stranger plugin.c OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/plugins")
