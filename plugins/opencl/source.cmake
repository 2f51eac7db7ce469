# The device compiles its program at run time, from text inside the plugin. This writes that text as source.cpp.
foreach(name arguments.h common.cl copies.cl norms.cl product.cl programs.cl resample.cl softmax.cl windows.cl)
  file(READ "${CMAKE_CURRENT_LIST_DIR}/kernels/${name}" text)
  string(APPEND source "${text}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/kernels/${name}")
endforeach()
file(CONFIGURE OUTPUT source.cpp @ONLY CONTENT [[
namespace opencl {
const char* program_source() { return R"cl(@source@)cl"; }
}
]])
