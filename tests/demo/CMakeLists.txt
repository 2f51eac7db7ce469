if(NOT KERNELS_EXAMPLES OR NOT KERNELS_CPU)
  return()
endif()

kernels_add_test(demo_test SOURCES demo_test.cpp LIBRARIES denoise_parts)

add_test(NAME "demo: a short training gains 6 dB" COMMAND denoise --steps 100 --seconds 800)
set_tests_properties("demo: a short training gains 6 dB" PROPERTIES
  LABELS demo_test
  PASS_REGULAR_EXPRESSION "20\\.[0-9]+ dB before, (2[7-9]|3[0-9])\\.[0-9]+ dB after\nWrote"
  FAIL_REGULAR_EXPRESSION "reference\\.;Sanitizer")
