kernels_add_plugin(reference plugin.cpp LIBRARIES kernels_backend_reference)
target_compile_definitions(kernels_reference PRIVATE KERNELS_VERSION="${PROJECT_VERSION}")
