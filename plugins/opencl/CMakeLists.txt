# A project of its own: it sees only the installed package.
cmake_minimum_required(VERSION 3.21...3.31)
project(kernels_opencl LANGUAGES CXX)

find_package(kernels REQUIRED)
find_package(OpenCL 1.2 REQUIRED)

include(source.cmake)
kernels_add_plugin(opencl plugin.cpp describe.cpp device.cpp "${CMAKE_CURRENT_BINARY_DIR}/source.cpp" LIBRARIES OpenCL::OpenCL)
# Members that an initialiser leaves out are meant to be zero.
target_compile_options(kernels_opencl PRIVATE -Wno-missing-field-initializers)
