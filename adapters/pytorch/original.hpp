// The way back to PyTorch's own kernels. The stable ABI has no handle on a kernel that was overridden, so
// this goes through Python, under the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include "adapters/pytorch/arguments.hpp"

namespace kernels::pytorch {

// PyTorch's functions that turn a capsule with a tensor's handle into a Python tensor, and back. They are
// kept for good.
void set_tensor_converters(nanobind::object from_handle, nanobind::object to_handle);

// Calls `kernel` with the arguments, and gives its results as owned handles. The GIL need not be held.
void call_original(nanobind::handle kernel, const Arguments& arguments, std::span<TensorHandle> results);

}  // namespace kernels::pytorch
