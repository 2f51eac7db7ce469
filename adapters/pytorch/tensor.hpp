// Reads and allocates PyTorch's tensors.
#pragma once

#include <memory>

#include "adapters/common/view.hpp"
#include "adapters/pytorch/shim.hpp"

namespace kernels::pytorch {

using adapters::Ints;
using adapters::is_declined;
using adapters::require;
using adapters::View;

// Absent for a null or undefined tensor. One that our kernels cannot read, or that is empty, is declined.
View view_of(TensorHandle tensor);
// The same for a tensor to be written, which stops sharing its storage with lazy copies.
View writable_view_of(TensorHandle tensor);

// The memory format that PyTorch reads from a tensor's strides, `suggest_memory_format`.
Layout suggested_layout(const View& tensor);

struct HandleDeleter {
  void operator()(TensorHandle tensor) const { shim.delete_tensor_object(tensor); }
};
using OwnedHandle = std::unique_ptr<TensorOpaque, HandleDeleter>;

// A tensor from PyTorch's allocator. A default one is undefined, and so is one made after a decline.
class Tensor : public View {
 public:
  Tensor() = default;
  Tensor(const Ints& shape, const Ints& strides, DType dtype, DLDevice device);
  // Dense, on the device of `like`, and by default with its dtype.
  Tensor(const View& like, const Ints& shape, Layout layout = Layout::NCHW, DType dtype = DType::any);

  TensorHandle release();

 private:
  OwnedHandle handle_;
};

// Copies the values, and converts their dtype. As with a kernel's own writes, no tensor's version changes.
void copy(const View& from, const View& to);

}  // namespace kernels::pytorch
