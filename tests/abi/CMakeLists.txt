# A caller and two plugins built on the released headers of each ABI, which the folders here keep. Never edit those.
foreach(version 1.0 1.1)
  string(REPLACE "." "_" abi "abi_${version}")
  add_library(${abi}_headers INTERFACE)
  target_include_directories(${abi}_headers INTERFACE ${version})
  target_compile_definitions(${abi}_headers INTERFACE ${abi})
  target_link_libraries(${abi}_headers INTERFACE dlpack::dlpack)

  foreach(kind plugin device)
    add_library(${abi}_${kind} MODULE ${kind}.c)
    target_link_libraries(${abi}_${kind} PRIVATE ${abi}_headers)
    set_target_properties(${abi}_${kind} PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
  endforeach()

  # The library is linked by its file, since its target would bring today's headers.
  add_executable(${abi}_caller caller.c)
  target_link_libraries(${abi}_caller PRIVATE ${abi}_headers "$<TARGET_FILE:kernels>")
  set_target_properties(${abi}_caller PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin" BUILD_RPATH "$<TARGET_FILE_DIR:kernels>")
  add_dependencies(${abi}_caller kernels ${abi}_plugin)

  if(KERNELS_CPU)
    add_dependencies(${abi}_caller kernels_cpu)
    add_test(NAME "abi: a caller and a plugin built for ${version}" COMMAND ${abi}_caller "$<TARGET_FILE:${abi}_plugin>")
  endif()
endforeach()
