if(NOT KERNELS_EXAMPLES OR NOT KERNELS_CPU)
  return()
endif()

kernels_add_test(demo_test SOURCES demo_test.cpp LIBRARIES denoise_parts)
target_compile_definitions(demo_test PRIVATE PICTURES="${CMAKE_CURRENT_SOURCE_DIR}/pictures")

add_test(NAME "demo: a short training gains 6 dB" COMMAND denoise --steps 100 --seconds 800)
set_tests_properties("demo: a short training gains 6 dB" PROPERTIES
  LABELS demo_test
  PASS_REGULAR_EXPRESSION "20\\.[0-9]+ dB before, (2[7-9]|3[0-9])\\.[0-9]+ dB after\nWrote"
  FAIL_REGULAR_EXPRESSION "reference\\.;Sanitizer")

function(add_refusal_test name message)
  add_test(NAME "demo: ${name} is refused before training" COMMAND denoise ${ARGN})
  set_tests_properties("demo: ${name} is refused before training" PROPERTIES
    LABELS demo_test PASS_REGULAR_EXPRESSION "${message}" FAIL_REGULAR_EXPRESSION "Denoising|Sanitizer")
endfunction()

add_refusal_test("an output in no folder" "cannot write absent/out.png: No such file" --output absent/out.png)
add_refusal_test("a noise of nan" "--noise: nan is not a number" --noise nan)
add_refusal_test("a noise of inf" "--noise: .*not in range" --noise inf)
add_refusal_test("a time of NaN" "--seconds: -NaN is not a number" --seconds=-NaN)
