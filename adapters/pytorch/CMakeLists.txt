kernels_add_extension(_pytorch
  arguments.cpp call.cpp convolution.cpp module.cpp norm.cpp original.cpp patches.cpp pooling.cpp shim.cpp tensor.cpp)
target_link_libraries(_pytorch PRIVATE kernels_adapters_common ${CMAKE_DL_LIBS})
