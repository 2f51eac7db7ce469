# What the adapters share. Like them, it uses the public API alone.
add_library(kernels_adapters_common STATIC EXCLUDE_FROM_ALL
  common/attempt.cpp common/call.cpp common/scan.cpp common/timing.cpp)
set_source_files_properties(common/scan.cpp PROPERTIES COMPILE_OPTIONS "-O3;-funroll-loops")
target_include_directories(kernels_adapters_common PUBLIC "${PROJECT_SOURCE_DIR}")
target_link_libraries(kernels_adapters_common PUBLIC kernels::kernels PRIVATE kernels_highway_headers)

# What puts a host's whole networks on our graphs.
add_library(kernels_adapters_graph STATIC EXCLUDE_FROM_ALL common/graph/builder.cpp common/graph/choice.cpp
  common/graph/host_graph.cpp common/graph/idioms.cpp common/graph/number.cpp common/graph/partition.cpp common/graph/tally.cpp)
target_link_libraries(kernels_adapters_graph PUBLIC kernels_adapters_common)
target_compile_options(kernels_adapters_graph PRIVATE ${KERNELS_FOR_SIZE})

if(KERNELS_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
