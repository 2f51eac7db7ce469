// Reads and allocates PyTorch's tensors.
#pragma once

#include <memory>

#include "adapters/common/view.hpp"
#include "adapters/pytorch/shim.hpp"

namespace kernels::pytorch {

using adapters::Declined;
using adapters::Ints;
using adapters::require;
using adapters::View;

// Absent for a null or undefined tensor. Declines one that our kernels cannot read, or that is empty.
View view_of(TensorHandle tensor);
// The same for a tensor to be written, which stops sharing its storage with lazy copies.
View writable_view_of(TensorHandle tensor);

// The memory format that PyTorch reads from a tensor's strides, `suggest_memory_format`.
Layout suggested_layout(const View& tensor);

// A tensor from PyTorch's allocator. A default one is undefined.
class Tensor : public View {
 public:
  Tensor() = default;
  Tensor(const Ints& shape, const Ints& strides, DType dtype, DLDevice device);
  // Dense, on the device of `like`, and by default with its dtype.
  Tensor(const View& like, const Ints& shape, Layout layout = Layout::NCHW, DType dtype = DType::any);

  TensorHandle handle() const { return handle_.get(); }
  TensorHandle release();

 private:
  struct Deleter {
    void operator()(TensorHandle tensor) const { shim.delete_tensor_object(tensor); }
  };
  std::unique_ptr<TensorOpaque, Deleter> handle_;
};

// Copies the values, and converts their dtype.
void copy(TensorHandle from, TensorHandle to);

}  // namespace kernels::pytorch
