# The execution provider. It needs only ONNX Runtime's headers, and gets its functions when it is loaded.

find_path(KERNELS_ONNXRUNTIME_INCLUDE_DIR onnxruntime_ep_c_api.h PATH_SUFFIXES onnxruntime onnxruntime/core/session
  DOC "The headers of ONNX Runtime 1.24 or later")
set(headers "${KERNELS_ONNXRUNTIME_INCLUDE_DIR}")
if(NOT headers AND KERNELS_FETCH_DEPENDENCIES)
  kernels_fetch(fetched OPTIONAL "onnxruntime-cpp ==1.24.2 *_0_cpu")
  if(fetched)
    set(headers "${fetched}/include/onnxruntime/core/session")
    install(FILES "${fetched}/share/licenses/onnxruntime-cpp/LICENSE" DESTINATION "${KERNELS_LICENCE_DIRECTORY}/onnxruntime")
  endif()
endif()
if(headers)
  file(STRINGS "${headers}/onnxruntime_c_api.h" api_version REGEX "^#define ORT_API_VERSION")
  string(REGEX MATCH "[0-9]+" api_version "${api_version}")
endif()
if(NOT api_version GREATER_EQUAL 24)
  message(STATUS "Skipping the ONNX Runtime provider: it needs the headers of ONNX Runtime 1.24 or later, "
                 "in KERNELS_ONNXRUNTIME_INCLUDE_DIR")
  return()
endif()

add_library(kernels_onnxruntime MODULE
  convolution.cpp elementwise.cpp factory.cpp ops.cpp pooling.cpp provider.cpp reader.cpp rearranging.cpp resizing.cpp sums.cpp
  window.cpp)
target_include_directories(kernels_onnxruntime SYSTEM PRIVATE "${headers}")
target_link_libraries(kernels_onnxruntime PRIVATE kernels_adapters_graph)
target_compile_options(kernels_onnxruntime PRIVATE ${KERNELS_FOR_SIZE})
# It stays mapped when it is unregistered, as its counts do. See python/CMakeLists.txt for DT_RPATH.
target_link_options(kernels_onnxruntime PRIVATE "LINKER:-z,nodelete,--disable-new-dtags"
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
set_target_properties(kernels_onnxruntime PROPERTIES BUILD_WITH_INSTALL_RPATH ON INSTALL_RPATH "$ORIGIN")
install(TARGETS kernels_onnxruntime LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}")
