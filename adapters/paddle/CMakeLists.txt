kernels_add_extension(_paddle
  convolution.cpp copies.cpp elementwise.cpp module.cpp norm.cpp pooling.cpp predictors.cpp program_layers.cpp program_ops.cpp request.cpp
  resampling.cpp sums.cpp threads.cpp)
target_link_libraries(_paddle PRIVATE kernels_adapters_graph ${CMAKE_DL_LIBS})

# The package compiles these at first use. An older build tree may still have links to files that are gone.
file(GLOB links "${package}/paddle/*.[ch]pp")
if(links)
  file(REMOVE ${links})
endif()
foreach(source boundary.hpp dnnl.hpp glue.cpp glue_boxing.hpp glue_hooks.hpp glue_pass.hpp glue_program.hpp program.hpp)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/${source}" "${package}/paddle/${source}" SYMBOLIC)
  if(SKBUILD)
    install(FILES ${source} DESTINATION paddle)
  endif()
endforeach()
if(KERNELS_PADDLE_GLUE)  # a folder of copies that `make wheels` has compiled
  install(DIRECTORY "${KERNELS_PADDLE_GLUE}/" DESTINATION paddle/prebuilt)
endif()
