if(NOT TARGET kernels_conformance)
  return()
endif()

kernels_add_test(operators_test
  SOURCES conformance_test.cpp contract_cases.cpp diverged_test.cpp errors_test.cpp formulas_test.cpp gradients_test.cpp
    functions_test.cpp fused_test.cpp known_cases_test.cpp normalization_test.cpp support.cpp
  LIBRARIES kernels_conformance
  PLUGINS reference cpu onednn gpu)

if(NOT KERNELS_CPU)
  return()
endif()

# Both libraries read their limit once, so each of these needs a process of its own.
function(repeat_held_to isa onednn_isa case)
  if(KERNELS_HWY_SINGLE_TARGET)
    return()
  endif()
  add_test(NAME "operators_test: ${case}, held to ${isa}" COMMAND operators_test "${case}")
  set_tests_properties("operators_test: ${case}, held to ${isa}" PROPERTIES
    LABELS operators_test
    ENVIRONMENT "KERNELS_MAX_CPU_ISA=${isa};ONEDNN_MAX_CPU_ISA=${onednn_isa}")
endfunction()
repeat_held_to(avx2 AVX2 "Known cases on cpu")
foreach(case "[normalization],[fused],Functions keep their accuracy over their whole range on cpu" "Cases of the accuracy contract on cpu" "Every kernel agrees with the reference on cpu"
    "Every kernel passes the corner cases on dirty memory on cpu")
  repeat_held_to(avx2 AVX2 "${case}")
  repeat_held_to(baseline SSE41 "${case}")
endforeach()

add_test(NAME "kernelctl check: the usual cases" COMMAND kernelctl check --seed 1)

function(add_slow_check name)
  add_test(NAME "kernelctl check: ${name}" COMMAND kernelctl check --seed 1 ${ARGN})
  set_tests_properties("kernelctl check: ${name}" PROPERTIES LABELS slow)
endfunction()
add_slow_check("many cases" --strict --cases 200)
add_slow_check("corner cases" --strict --corners --cases 200)
add_slow_check("large cases" --strict --large --cases 2)
add_slow_check("Winograd allowed" --strict --allow-winograd --op *conv*)
