// Stand-ins for the types in the signatures of PyTorch's kernels. Each has the name of PyTorch's, so that a
// signature mangles as PyTorch's does, and its layout, so that a value is passed as PyTorch's is.
#pragma once

#include <cstddef>
#include <optional>

namespace at {

// PyTorch's is a counted pointer, and a handle of its C ABI points to one. This one borrows the reference.
struct Tensor {
  void* implementation;
};

// PyTorch's is a namespace, which mangles as a class does.
struct cpu {};

}  // namespace at

namespace c10 {

template <class T>
struct ArrayRef {
  const T* data;
  size_t size;
};

template <class T>
struct OptionalArrayRef {
  std::optional<ArrayRef<T>> list;
};

}  // namespace c10
