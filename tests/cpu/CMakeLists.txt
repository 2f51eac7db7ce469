if(NOT KERNELS_CPU)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS platform/*.cpp)
kernels_add_test(cpu_platform_test SOURCES ${sources} LIBRARIES kernels_cpu_common PLUGINS)
target_include_directories(cpu_platform_test PRIVATE platform)

file(GLOB sources CONFIGURE_DEPENDS *.cpp harness/*.cpp conv/*.cpp elementwise/*.cpp matmul/*.cpp norm/*.cpp pool/*.cpp
  patches/*.cpp resample/*.cpp copy/*.cpp)
kernels_add_test(cpu_test SOURCES ${sources}
  LIBRARIES bench_cases kernels_conformance OpenMP::OpenMP_CXX Threads::Threads)
target_compile_definitions(cpu_test PRIVATE
  KERNELS_HAS_ONEDNN=$<BOOL:${KERNELS_ONEDNN}> SELECTION_FILE="${CMAKE_CURRENT_SOURCE_DIR}/selection.json"
  CPU_PLUGIN="$<TARGET_FILE:kernels_cpu>")

# The cases run on the best instruction set. These variables are read once, so each value needs a process.
function(repeat_cpu_test name cases variable)
  add_test(NAME "cpu_test: ${name}" COMMAND cpu_test "${cases}")
  set_tests_properties("cpu_test: ${name}" PROPERTIES LABELS cpu_test ENVIRONMENT "${variable}")
endfunction()
if(NOT KERNELS_HWY_SINGLE_TARGET)
  repeat_cpu_test("held to avx2" "~[threads]~[onednn]" KERNELS_MAX_CPU_ISA=avx2)
  # Nothing is tuned on the baseline, so its choice of kernels is not pinned.
  repeat_cpu_test("held to baseline" "~[threads]~[onednn]~[selection]" KERNELS_MAX_CPU_ISA=baseline)
endif()
# The kernels' choices and tilings follow the caches, so they are also checked with those of other CPUs.
set(caches_of_zen_3 32,8,512,32768)
set(caches_of_zen_5 48,12,1024,32768)
set(caches_of_golden_cove 48,12,2048,32768)
set(caches_of_skylake 32,8,256,8192)
foreach(cpu zen_3 zen_5 golden_cove skylake)
  repeat_cpu_test("selection with the caches of ${cpu}" "[selection]" KERNELS_CPU_CACHES=${caches_of_${cpu}})
endforeach()
repeat_cpu_test("tilings with tiny caches" "~[threads]~[onednn]~[selection]" KERNELS_CPU_CACHES=8,2,64,256)
repeat_cpu_test("under an OpenMP thread limit" "[threads]" OMP_THREAD_LIMIT=2)
