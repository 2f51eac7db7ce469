# With the `fuzz` preset this is a libFuzzer program. In other builds a test gives it seeded random bytes.
if(KERNELS_SANITIZE MATCHES fuzzer)
  add_executable(fuzz_calls entry.cpp fuzz_calls.cpp fuzz_graphs.cpp)
  target_link_options(fuzz_calls PRIVATE -fsanitize=fuzzer)
  # Linked first, so that clang's OpenMP runtime is the one that oneDNN uses too.
  target_link_libraries(fuzz_calls PRIVATE kernels::kernels kernels_conformance OpenMP::OpenMP_CXX)
  add_dependencies(fuzz_calls kernels_reference kernels_cpu)
elseif(KERNELS_CPU)
  kernels_add_test(fuzz_test SOURCES entry.cpp fuzz_calls.cpp fuzz_graphs.cpp fuzz_test.cpp LIBRARIES kernels::kernels kernels_conformance)
endif()
