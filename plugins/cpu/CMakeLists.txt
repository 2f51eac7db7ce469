kernels_add_plugin(cpu plugin.cpp LIBRARIES kernels_backend_cpu)
target_compile_definitions(kernels_cpu PRIVATE KERNELS_VERSION_TEXT="${PROJECT_VERSION}")
