add_subdirectory(conformance)
add_subdirectory(kernelctl)
