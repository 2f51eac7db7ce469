# A project of its own: it sees only the installed package.
cmake_minimum_required(VERSION 3.21...3.31)
project(kernels_opencl LANGUAGES CXX)

find_package(kernels REQUIRED)
find_package(OpenCL 1.2 REQUIRED)

# The device compiles its program at run time, from text inside the plugin.
foreach(name arguments.h common.cl copies.cl norms.cl product.cl programs.cl resample.cl softmax.cl windows.cl)
  file(READ kernels/${name} text)
  string(APPEND source "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS kernels/${name})
endforeach()
file(CONFIGURE OUTPUT source.cpp @ONLY CONTENT [[
namespace opencl {
const char* program_source() { return R"cl(@source@)cl"; }
}
]])

kernels_add_plugin(opencl plugin.cpp describe.cpp device.cpp "${CMAKE_CURRENT_BINARY_DIR}/source.cpp" LIBRARIES OpenCL::OpenCL)
# Members that an initialiser leaves out are meant to be zero.
target_compile_options(kernels_opencl PRIVATE -Wno-missing-field-initializers)
