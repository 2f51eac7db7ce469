# A project of its own: it sees only the installed package.
cmake_minimum_required(VERSION 3.21...3.31)
project(kernels_opencl LANGUAGES CXX)

find_package(kernels REQUIRED)
find_package(OpenCL 1.2 REQUIRED)

# The device compiles its program at run time, from text inside the plugin.
file(READ arguments.h arguments)
file(READ kernels.cl kernels)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS arguments.h kernels.cl)
file(CONFIGURE OUTPUT source.cpp @ONLY CONTENT [[
namespace opencl {
const char* program_source() { return R"cl(@arguments@@kernels@)cl"; }
}
]])

kernels_add_plugin(opencl plugin.cpp device.cpp "${CMAKE_CURRENT_BINARY_DIR}/source.cpp" LIBRARIES OpenCL::OpenCL)
