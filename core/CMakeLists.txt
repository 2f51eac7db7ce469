# What a plugin builds against: headers only.
add_library(kernels_plugin INTERFACE)
add_library(kernels::plugin ALIAS kernels_plugin)
target_include_directories(kernels_plugin INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(kernels_plugin INTERFACE $<BUILD_INTERFACE:dlpack::dlpack>)
target_compile_features(kernels_plugin INTERFACE cxx_std_20)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp graph/*.cpp "${PROJECT_SOURCE_DIR}/ops/*.cpp")
add_library(kernels SHARED ${sources})
add_library(kernels::kernels ALIAS kernels)
target_include_directories(kernels PRIVATE "${PROJECT_SOURCE_DIR}")
target_link_libraries(kernels
  PUBLIC kernels_plugin
  PRIVATE spdlog::spdlog_header_only Threads::Threads ${CMAKE_DL_LIBS})
set_source_files_properties(src/api_runtime.cpp PROPERTIES COMPILE_DEFINITIONS KERNELS_VERSION="${PROJECT_VERSION}")
# Unoptimised, spdlog's templates are much larger, so only a build that is meant to be quick leaves them so.
if(CMAKE_UNITY_BUILD)
  set_source_files_properties(src/log.cpp PROPERTIES COMPILE_OPTIONS ${KERNELS_UNOPTIMISED})
endif()

# Plugins are never unmapped and keep pointers into the library, so it is never unmapped either.
target_link_options(kernels PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete")
set_target_properties(kernels PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
