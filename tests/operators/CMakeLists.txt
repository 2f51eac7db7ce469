if(NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(operators_test
  SOURCES conformance_test.cpp errors_test.cpp formulas_test.cpp gradients_test.cpp known_cases_test.cpp support.cpp
  LIBRARIES kernels_conformance
  PLUGINS reference cpu gpu)

# Both libraries read their limit once, so this needs a process of its own.
if(KERNELS_CPU)
  add_test(NAME "operators_test: Known cases on cpu, limited to AVX2" COMMAND operators_test "Known cases on cpu")
  set_tests_properties("operators_test: Known cases on cpu, limited to AVX2" PROPERTIES
    LABELS operators_test
    ENVIRONMENT "ONEDNN_MAX_CPU_ISA=AVX2;KERNELS_MAX_CPU_ISA=avx2")
endif()
