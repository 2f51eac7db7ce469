if(TARGET kernels_backend_gpu)
  # The tests link this object against a stand-in for CUDA too.
  add_library(kernels_gpu_entry OBJECT plugin.cpp)
  target_link_libraries(kernels_gpu_entry PRIVATE kernels_gpu_headers)
  target_compile_definitions(kernels_gpu_entry PRIVATE KERNELS_VERSION_TEXT="${PROJECT_VERSION}")
  kernels_add_plugin(gpu $<TARGET_OBJECTS:kernels_gpu_entry> LIBRARIES kernels_backend_gpu)
endif()
