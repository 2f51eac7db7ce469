# What a plugin builds against: headers only.
add_library(kernels_plugin INTERFACE)
add_library(kernels::plugin ALIAS kernels_plugin)
target_include_directories(kernels_plugin INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_link_libraries(kernels_plugin INTERFACE $<BUILD_INTERFACE:dlpack::dlpack>)
target_compile_features(kernels_plugin INTERFACE cxx_std_20)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cpp graph/*.cpp "${PROJECT_SOURCE_DIR}/ops/*.cpp")
# What runs for each call or each new size is compiled for speed.
set(hot_sources ${sources})
list(FILTER hot_sources INCLUDE REGEX
  "/(src/(api_calls|binding|cache|candidates|host|locks|plan.*|request|run_attrs|step|threads)|graph/(allocate|arenas|arguments|execute|flows|launches|lay_out|place|routine|schedule)|ops/(attributes|axes|op|value|window.*|conv/(attachments|passes)))\\.cpp$")
list(REMOVE_ITEM sources ${hot_sources})
add_library(kernels_cold OBJECT ${sources})
target_compile_options(kernels_cold PRIVATE ${KERNELS_FOR_SIZE})
add_library(kernels SHARED ${hot_sources} $<TARGET_OBJECTS:kernels_cold>)
add_library(kernels::kernels ALIAS kernels)
foreach(target kernels kernels_cold)
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -ffunction-sections)
  target_link_libraries(${target}
    PUBLIC kernels_plugin
    PRIVATE spdlog::spdlog_header_only Threads::Threads ${CMAKE_DL_LIBS})
endforeach()
set_source_files_properties(src/api_runtime.cpp PROPERTIES COMPILE_DEFINITIONS KERNELS_VERSION="${PROJECT_VERSION}")
# Unoptimised, spdlog's templates are much larger, so only a build that is meant to be quick leaves them so.
if(CMAKE_UNITY_BUILD)
  set_source_files_properties(src/log.cpp PROPERTIES COMPILE_OPTIONS ${KERNELS_UNOPTIMISED})
endif()

# Plugins are never unmapped and keep pointers into the library, so it is never unmapped either.
target_link_options(kernels PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map" "LINKER:-z,nodelete"
  "LINKER:--gc-sections")
set_target_properties(kernels PROPERTIES LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
