if(TARGET kernels_backend_gpu)
  kernels_add_plugin(gpu plugin.cpp LIBRARIES kernels_backend_gpu)
  target_compile_definitions(kernels_gpu PRIVATE KERNELS_VERSION_TEXT="${PROJECT_VERSION}")
endif()
