#include "adapters/pytorch/tensor.hpp"

#include "core/src/huge_pages.hpp"

namespace kernels::pytorch {

View view_of(TensorHandle tensor) {
  View view;
  bool defined = false;
  if (tensor != nullptr) shim.is_defined(tensor, &defined);
  if (!defined || is_declined()) return view;

  int64_t rank = 0, offset = 0, *shape = nullptr, *strides = nullptr;
  int32_t dtype = 0, device = 0;
  const int32_t failures = shim.get_dim(tensor, &rank) | shim.get_sizes(tensor, &shape) |
                           shim.get_strides(tensor, &strides) | shim.get_storage_offset(tensor, &offset) |
                           shim.get_dtype(tensor, &dtype) | shim.get_device_type(tensor, &device) |
                           shim.get_const_data_ptr(tensor, &view.data);
  if (!require(failures == 0, "a tensor without dense storage")) return {};
  view.shape = Ints(std::span<const int64_t>(shape, rank));
  view.strides = Ints(std::span<const int64_t>(strides, rank));
  require(view.shape.product() > 0, "an empty tensor");

  const auto* known = std::ranges::find(shim.dtypes, dtype);
  if (!require(known != shim.dtypes.end(), "a dtype that we lack")) return {};
  view.dtype = static_cast<DType>(known - shim.dtypes.begin());
  // A view adds its offset to the storage's address even when that is null.
  require(reinterpret_cast<uintptr_t>(view.data) != offset * size_of(view.dtype),
          "a tensor whose storage was freed");

  if (device != shim.cpu) {
    require(device == shim.cuda, "a device that we lack");
    view.device.device_type = kDLCUDA;
    shim.get_device_index(tensor, &view.device.device_id);
  }
  return view;
}

View writable_view_of(TensorHandle tensor) {
  View view = view_of(tensor);
  require(!view || shim.get_mutable_data_ptr(tensor, &view.data) == 0, "a tensor that cannot be written");
  return view;
}

Layout suggested_layout(const View& tensor) {
  const size_t rank = tensor.rank();
  if ((rank != 4 && rank != 5) || tensor.strides[1] == 0) return Layout::NCHW;
  // Each axis must step over all of the one before it, in the order C, W, H, D, N.
  int64_t span = tensor.strides[1] * tensor.shape[1];
  for (size_t axis = rank - 1; axis > 1; --axis) {
    if (tensor.strides[axis] < span) return Layout::NCHW;
    span = tensor.strides[axis] * tensor.shape[axis];
  }
  // Where a sample's strides are all the same, they say nothing.
  return tensor.strides[0] >= span && span != tensor.strides[1] ? Layout::NHWC : Layout::NCHW;
}

Tensor::Tensor(const Ints& shape, const Ints& strides, DType dtype, DLDevice device)
    : View{nullptr, device, dtype, shape, strides} {
  if (is_declined()) return;
  TensorHandle made = nullptr;
  const int32_t status = shim.empty_strided(static_cast<int64_t>(rank()), shape.begin(), strides.begin(),
                                            shim.dtypes[static_cast<size_t>(dtype)],
                                            on_host() ? shim.cpu : shim.cuda, device.device_id, &made);
  if (!require(status == 0, "out of memory")) return;
  handle_.reset(made);
  shim.get_mutable_data_ptr(made, &data);
  if (on_host()) core::advise_huge_pages(data, shape.product() * size_of(dtype));
}

Tensor::Tensor(const View& like, const Ints& shape, Layout layout, DType dtype)
    : Tensor(shape, dense_strides(shape, layout), dtype == DType::any ? like.dtype : dtype, like.device) {}

TensorHandle Tensor::release() {
  if (handle_) return handle_.release();
  TensorHandle undefined = nullptr;
  shim.new_uninitialized_tensor(&undefined);
  return undefined;
}

void copy(const View& from, const View& to) {
  if (is_declined()) return;
  // A new tensor over the same memory has a version counter of its own.
  const auto alias = [](const View& view) {
    TensorHandle made = nullptr;
    shim.create_tensor_from_blob(view.data, static_cast<int64_t>(view.rank()), view.shape.begin(),
                                 view.strides.begin(), 0, shim.dtypes[static_cast<size_t>(view.dtype)],
                                 view.on_host() ? shim.cpu : shim.cuda, view.device.device_id, &made);
    return OwnedHandle(made);
  };
  const OwnedHandle source = alias(from), target = alias(to);
  if (!source || !target || shim.copy(target.get(), source.get(), 0) != 0) {
    throw Error(KERNELS_FAILED, "libkernels: PyTorch could not copy a tensor");
  }
}

}  // namespace kernels::pytorch
