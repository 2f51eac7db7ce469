kernels_add_extension(_pytorch
  activations.cpp arguments.cpp call.cpp convolution.cpp fingerprint.cpp module.cpp norm.cpp original.cpp patches.cpp
  pooling.cpp product.cpp resampling.cpp shim.cpp tensor.cpp)
target_link_libraries(_pytorch PRIVATE kernels_adapters_common xxHash::headers ${CMAKE_DL_LIBS})
