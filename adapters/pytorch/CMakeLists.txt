kernels_add_extension(_pytorch
  arguments.cpp call.cpp convolution.cpp module.cpp norm.cpp original.cpp patches.cpp pooling.cpp scan.cpp shim.cpp
  tensor.cpp)
target_link_libraries(_pytorch PRIVATE kernels_adapters_common ${CMAKE_DL_LIBS})
set_source_files_properties(scan.cpp PROPERTIES COMPILE_OPTIONS "-O3;-funroll-loops")
