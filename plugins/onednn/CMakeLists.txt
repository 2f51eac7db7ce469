kernels_add_plugin(onednn plugin.cpp LIBRARIES kernels_backend_onednn)
target_compile_definitions(kernels_onednn PRIVATE KERNELS_VERSION_TEXT="${PROJECT_VERSION}")
