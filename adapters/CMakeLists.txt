# What the adapters share. Like them, it uses the public API alone.
add_library(kernels_adapters_common STATIC EXCLUDE_FROM_ALL
  common/attempt.cpp common/call.cpp common/constant_plans.cpp common/scan.cpp)
set_source_files_properties(common/scan.cpp PROPERTIES COMPILE_OPTIONS "-O3;-funroll-loops")
target_include_directories(kernels_adapters_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(kernels_adapters_common PUBLIC kernels::kernels PRIVATE kernels_highway_headers)

if(KERNELS_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
