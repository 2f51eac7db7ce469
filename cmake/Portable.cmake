# The toolchain of the wheels and the archive. What it builds runs on any x86-64 Linux with glibc 2.28 or later.
#
# It is conda-forge's GCC with that glibc's headers and libraries. Each of our libraries gets a hidden copy of what it
# uses of libstdc++. The unwinder stays the system's, since exceptions pass between us and a host.

execute_process(
  COMMAND python3 -B "${CMAKE_CURRENT_LIST_DIR}/fetch.py" --with-dependencies
          "gxx_impl_linux-64 ==14.4.0 *_7" "sysroot_linux-64 ==2.28 *_9" "libgomp ==16.2.0 *_7"
  OUTPUT_VARIABLE KERNELS_PORTABLE_TOOLCHAIN OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
set(tools "${KERNELS_PORTABLE_TOOLCHAIN}/bin/x86_64-conda-linux-gnu")
set(CMAKE_C_COMPILER "${tools}-gcc")
set(CMAKE_CXX_COMPILER "${tools}-g++")
set(CMAKE_CUDA_HOST_COMPILER "${tools}-g++")
# CMake would take the system's librt, which is empty since glibc 2.34.
set(CUDAToolkit_rt_LIBRARY "${KERNELS_PORTABLE_TOOLCHAIN}/x86_64-conda-linux-gnu/sysroot/usr/lib64/librt.so"
    CACHE FILEPATH "")

# conda-forge's own specs file would give every library a run path into the toolchain.
set(specs "${CMAKE_BINARY_DIR}/gcc.specs")
execute_process(COMMAND "${CMAKE_C_COMPILER}" -dumpspecs OUTPUT_FILE "${specs}" COMMAND_ERROR_IS_FATAL ANY)
foreach(kind EXE SHARED MODULE)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "\"-specs=${specs}\" -s -static-libstdc++ -Wl,--exclude-libs,libstdc++.a")
endforeach()
# An older libgcc_s lacks the conversions of float16, so those come from the static library.
set(CMAKE_CXX_STANDARD_LIBRARIES_INIT -lgcc)
