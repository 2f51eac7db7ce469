if(NOT TARGET nlohmann_json::nlohmann_json)
  return()
endif()

add_executable(classify main.cpp weights.cpp ../denoise/image.cpp)
target_link_libraries(classify PRIVATE
  kernels::kernels CLI11::CLI11 GdkPixbuf::GdkPixbuf nlohmann_json::nlohmann_json Threads::Threads)
set_source_files_properties(main.cpp weights.cpp PROPERTIES COMPILE_OPTIONS ${KERNELS_UNOPTIMISED})
if(TARGET kernels_cpu)
  add_dependencies(classify kernels_cpu)
endif()
if(TARGET python)
  add_dependencies(python classify)
endif()
