kernels_add_extension(_paddle
  constant_filters.cpp convolution.cpp copies.cpp elementwise.cpp module.cpp norm.cpp onednn_keys.cpp pooling.cpp request.cpp
  resampling.cpp sums.cpp threads.cpp)
target_link_libraries(_paddle PRIVATE kernels_adapters_common ${CMAKE_DL_LIBS})

# The package compiles these at first use.
foreach(source boundary.hpp dnnl.hpp glue.cpp glue_boxing.hpp glue_hooks.hpp glue_onednn.hpp)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${package}/paddle/${source}" SYMBOLIC)
  if(SKBUILD)
    install(FILES ${source} DESTINATION paddle)
  endif()
endforeach()
