# The target `python` makes the package importable from <build tree>/python. A wheel installs it as the prefix.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

set(package "${PROJECT_BINARY_DIR}/python/libkernels")
function(kernels_add_extension name)
  nanobind_add_module(${name} STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN libkernels ${ARGN})
  target_link_libraries(${name} PRIVATE kernels::kernels)
  set_target_properties(${name} PROPERTIES
    LIBRARY_OUTPUT_DIRECTORY "${package}"
    BUILD_WITH_INSTALL_RPATH ON
    INSTALL_RPATH "$<IF:$<BOOL:${SKBUILD}>,$ORIGIN/${CMAKE_INSTALL_LIBDIR},$ORIGIN/../../lib>")
  # DT_RPATH, because DT_RUNPATH would hide the interpreter's run path. In a conda environment the system's older
  # libstdc++ would then be loaded, and PyTorch could no longer be imported.
  target_link_options(${name} PRIVATE "LINKER:--disable-new-dtags")
  if(SKBUILD)
    install(TARGETS ${name} LIBRARY DESTINATION .)
  endif()
endfunction()

kernels_add_extension(_core src/arguments.cpp src/array.cpp src/calls.cpp src/graph.cpp src/module.cpp src/view.cpp)
file(MAKE_DIRECTORY "${package}/torch/_compile" "${package}/paddle" "${package}/_launcher/hook")
foreach(host pytorch paddle)
  add_subdirectory(../adapters/${host} "${PROJECT_BINARY_DIR}/adapters/${host}")
endforeach()

set(notices "${PROJECT_BINARY_DIR}/python/licenses")
execute_process(COMMAND "${Python_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/scripts/write_notices.py" "${notices}"
  COMMAND_ERROR_IS_FATAL ANY)

# Links, so that an edit needs no build. An older build tree may have some to files that are gone.
file(GLOB_RECURSE links "${package}/*.py")
if(links)
  file(REMOVE ${links})
endif()
file(GLOB_RECURSE sources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}/libkernels" CONFIGURE_DEPENDS
  libkernels/*.py libkernels/*.pyi libkernels/py.typed)
foreach(source IN LISTS sources)
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}/libkernels/${source}" "${package}/${source}" SYMBOLIC)
endforeach()

file(CREATE_LINK ../../lib "${package}/lib" SYMBOLIC)  # as in a wheel

# PyTorch finds its backends by their entry points, which an installed package gets from pyproject.toml.
file(WRITE "${PROJECT_BINARY_DIR}/python/libkernels.dist-info/METADATA" "Name: libkernels\nVersion: ${PROJECT_VERSION}\n")
file(WRITE "${PROJECT_BINARY_DIR}/python/libkernels.dist-info/entry_points.txt"
  "[cmake.prefix]\nlibkernels = libkernels\n[torch_dynamo_backends]\nlibkernels = libkernels.torch._compile:backend\n")

list(TRANSFORM sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/libkernels/")
string(JOIN ":" library_path "${PROJECT_BINARY_DIR}/lib" $ENV{LD_LIBRARY_PATH})
add_custom_command(OUTPUT "${package}/__init__.pyi" "${package}/torch/__init__.pyi"
  COMMAND "${CMAKE_COMMAND}" -E env --unset=KERNELS_PLUGIN_PATH
          "PYTHONPATH=${PROJECT_BINARY_DIR}/python"
          "LD_LIBRARY_PATH=${library_path}"
          "${Python_EXECUTABLE}" -B "${CMAKE_CURRENT_SOURCE_DIR}/scripts/write_stubs.py"
  DEPENDS _core scripts/write_stubs.py ${sources}
  COMMENT "Writing the type stubs" VERBATIM)

add_custom_target(python ALL DEPENDS "${package}/__init__.pyi")
add_dependencies(python _pytorch _paddle)
if(NOT SKBUILD)
  # The headers and CMake files, where a wheel has them.
  add_custom_command(TARGET python POST_BUILD
    COMMAND "${CMAKE_COMMAND}" --install "${PROJECT_BINARY_DIR}" --component development --prefix "${package}"
            > "${CMAKE_CURRENT_BINARY_DIR}/installed.log" VERBATIM)
endif()
foreach(plugin reference cpu onednn gpu onnxruntime)
  if(TARGET kernels_${plugin})
    add_dependencies(python kernels_${plugin})
  endif()
endforeach()

if(SKBUILD)
  install(FILES "${package}/__init__.pyi" DESTINATION .)
  install(FILES "${package}/torch/__init__.pyi" DESTINATION torch)
  install(DIRECTORY "${notices}/" DESTINATION "${KERNELS_LICENCE_DIRECTORY}")
elseif(KERNELS_CPU)
  add_subdirectory(../bench "${PROJECT_BINARY_DIR}/bench")
endif()

if(KERNELS_TESTS)
  kernels_add_plugin(python_test ../tests/python/package/scale_plugin.cpp
    NO_INSTALL OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
  kernels_add_plugin(python_sevens ../tests/python/torch_adapter/sevens_plugin.cpp
    NO_INSTALL OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
  add_library(throw_counter MODULE ../tests/python/throw_counter.cpp)
  target_link_libraries(throw_counter PRIVATE ${CMAKE_DL_LIBS})
  target_link_options(throw_counter PRIVATE LINKER:--no-as-needed)  # libstdc++ must load with it
  set_target_properties(throw_counter PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
  add_dependencies(python kernels_python_test kernels_python_sevens throw_counter)
  foreach(device ExtDev CUDA)
    kernels_add_plugin(python_${device} ../tests/python/package/device_plugin.cpp
      NO_INSTALL OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/python")
    target_compile_definitions(kernels_python_${device} PRIVATE DEVICE_TYPE=kDL${device})
    add_dependencies(python kernels_python_${device})
  endforeach()
endif()
