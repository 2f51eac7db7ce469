if(NOT KERNELS_CPU)
  return()
endif()

kernels_add_test(cpu_tiles_test SOURCES compare.cpp tiles_test.cpp LIBRARIES kernels::kernels)

# The cases above run on the best instruction set; these repeat them on the lesser ones.
if(NOT KERNELS_HWY_SINGLE_TARGET)
  foreach(isa baseline avx2)
    add_test(NAME "cpu_tiles_test: held to ${isa}" COMMAND cpu_tiles_test)
    set_tests_properties("cpu_tiles_test: held to ${isa}" PROPERTIES ENVIRONMENT KERNELS_MAX_CPU_ISA=${isa})
  endforeach()
endif()
