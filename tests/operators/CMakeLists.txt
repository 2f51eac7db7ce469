if(NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(operators_test
  SOURCES conformance_test.cpp errors_test.cpp formulas_test.cpp gradients_test.cpp known_cases_test.cpp support.cpp
  LIBRARIES kernels_conformance
  PLUGINS reference cpu gpu)

if(NOT KERNELS_CPU)
  return()
endif()

# Both libraries read their limit once, so each of these needs a process of its own.
function(repeat_held_to isa onednn_isa case)
  add_test(NAME "operators_test: ${case}, held to ${isa}" COMMAND operators_test "${case}")
  set_tests_properties("operators_test: ${case}, held to ${isa}" PROPERTIES
    LABELS operators_test
    ENVIRONMENT "KERNELS_MAX_CPU_ISA=${isa};ONEDNN_MAX_CPU_ISA=${onednn_isa}")
endfunction()
repeat_held_to(avx2 AVX2 "Known cases on cpu")
repeat_held_to(avx2 AVX2 "Every kernel agrees with the reference on cpu")
if(NOT KERNELS_HWY_SINGLE_TARGET)
  repeat_held_to(baseline SSE41 "Every kernel agrees with the reference on cpu")
endif()

add_test(NAME "kernelctl check: many cases" COMMAND kernelctl check --seed 1 --cases 200)
add_test(NAME "kernelctl check: large cases" COMMAND kernelctl check --seed 1 --cases 2 --large)
set_tests_properties("kernelctl check: many cases" "kernelctl check: large cases" PROPERTIES LABELS slow)
