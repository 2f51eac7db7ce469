// The C API of memory and streams.
#include "core/src/cache.hpp"
#include "core/src/status.hpp"

using namespace kernels;
using namespace kernels::core;

namespace {

const Backend& memory_backend(const KernelsRuntime* runtime, const DLDevice& device) {
  const Registry& registry = required(runtime, "the runtime").registry();
  const Backend* found = find_backend(registry, nullptr, device, true);
  const Backend& backend = found != nullptr ? *found : registry.backend_for(device);
  if (!backend.on_host()) backend.check_available();
  return backend;
}

class OwnedTensor {
 public:
  OwnedTensor(const KernelsRuntime& runtime, ops::Value value, DLDevice device, void* stream)
      : context_(runtime.context()),
        value_(std::move(value)),
        range_(value_.byte_range()),
        memory_(*context_, memory_backend(&runtime, device), device,
                static_cast<size_t>(range_.end - range_.begin), stream),
        managed_{{DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                 this,
                 [](DLManagedTensorVersioned* self) { delete static_cast<OwnedTensor*>(self->manager_ctx); },
                 0,
                 value_.descriptor(device)} {
    managed_.dl_tensor.data = memory_.data();
    managed_.dl_tensor.byte_offset = static_cast<uint64_t>(-range_.begin);
  }

  DLManagedTensorVersioned* managed() { return &managed_; }
  const DLTensor& tensor() const { return managed_.dl_tensor; }

 private:
  std::shared_ptr<Context> context_;
  ops::Value value_;
  ops::ByteRange range_;
  Allocation memory_;
  DLManagedTensorVersioned managed_;
};

void run_pass(const KernelsRuntime& runtime, const char* pass, const DLTensor& input, const DLTensor& output,
              void* stream) {
  const std::array tensors{&input, &output};
  KernelsCall call{};
  call.struct_size = sizeof call;
  call.op = pass;
  call.inputs = tensors.data();
  call.num_inputs = 1;
  call.outputs = &tensors[1];
  call.num_outputs = 1;
  const KernelsRunOptions options{.struct_size = sizeof options, .stream = stream};
  plan_cache()
      .plan_for(runtime, CheckedCall(&call), true)
      ->run({{call.inputs, 1}, {call.outputs, 1}, &options, nullptr});
}

bool overlap(const Backend& backend, const DLTensor& a, const DLTensor& b, uint64_t bytes) {
  if (!backend.has_addresses() && a.data != b.data) return false;
  const uint64_t distance = (reinterpret_cast<uintptr_t>(a.data) + a.byte_offset) -
                            (reinterpret_cast<uintptr_t>(b.data) + b.byte_offset);
  return std::min(distance, 0 - distance) < bytes;
}

void copy(const KernelsRuntime& runtime, const DLTensor& from, const DLTensor& to, void* stream) {
  const ops::Value source = ops::read_tensor(from, "the source");
  const ops::Value target = ops::read_tensor(to, "the destination");
  if (source.dtype != target.dtype || source.shape != target.shape) {
    refuse("cannot copy ", source.dtype, source.shape, " to ", target.dtype, target.shape);
  }
  if (source.empty()) return;
  if (from.data == nullptr || to.data == nullptr) refuse("cannot copy: a tensor has null data");
  const bool from_host = same_device(from.device, kHost);
  const bool to_host = same_device(to.device, kHost);
  const bool one_device = same_device(from.device, to.device);
  const auto through = [&](DLDevice device, const Shape& strides) {
    const OwnedTensor staged(runtime, {source.dtype, source.shape, strides}, normalized(device), stream);
    copy(runtime, from, staged.tensor(), stream);
    copy(runtime, staged.tensor(), to, stream);
  };
  if (!one_device && !from_host && !to_host) {
    refuse("cannot copy from ", from.device, " to ", to.device, ": go through the host");
  }

  const bool same_bytes = source.is_dense_in_any_order() && source.has_strides(target.strides);
  const DLDevice device = from_host ? to.device : from.device;
  if (one_device && (from_host || !same_bytes)) return run_pass(runtime, "strided_copy", from, to, stream);
  if (!same_bytes) {
    // Only whole blocks cross to a device. Rearrange on the host, unless it is the device's view that has
    // gaps.
    const ops::Value& on_device = from_host ? target : source;
    return on_device.is_dense_in_any_order() ? through(kHost, on_device.strides)
                                             : through(device, dense_strides(source.shape));
  }
  const Backend& backend = memory_backend(&runtime, device);
  const auto bytes = static_cast<size_t>(source.dense_bytes());
  if (one_device && overlap(backend, from, to, bytes)) {
    refuse("cannot copy: the destination overlaps the source in memory");
  }
  const KernelsCopyKind kind = from_host ? KERNELS_HOST_TO_DEVICE
                               : to_host ? KERNELS_DEVICE_TO_HOST
                                         : KERNELS_DEVICE_TO_DEVICE;
  call_plugin([&](KernelsMessage* why) {
    return backend.copy(device.device_id, kind, {to.data, to.byte_offset}, {from.data, from.byte_offset},
                        bytes, stream, why);
  });
}

}  // namespace

KernelsStatus kernels_tensor_empty(KernelsRuntime* runtime, const DLTensor* like, void* stream,
                                   DLManagedTensorVersioned** tensor) {
  return api([&] {
    required(tensor, "the place for the tensor");
    ops::Value value = ops::read_tensor(required(like, "the descriptor"), "the tensor");
    if (like->strides != nullptr) value.strides.assign(like->strides, like->strides + like->ndim);
    *tensor = (new OwnedTensor(required(runtime, "the runtime"), std::move(value), normalized(like->device),
                               stream))
                  ->managed();
  });
}

KernelsStatus kernels_copy(KernelsRuntime* runtime, const DLTensor* from, const DLTensor* to, void* stream) {
  return api([&] {
    copy(required(runtime, "the runtime"), required(from, "the source"), required(to, "the destination"),
         stream);
  });
}

KernelsStatus kernels_fill_zero(KernelsRuntime* runtime, const DLTensor* tensor, void* stream) {
  return api([&] {
    DLTensor like = required(tensor, "the tensor");
    like.data = nullptr;
    run_pass(required(runtime, "the runtime"), "fill_zero", like, *tensor, stream);
  });
}

KernelsStatus kernels_synchronize(KernelsRuntime* runtime, DLDevice device, void* stream) {
  return api([&] {
    const Backend& backend = memory_backend(runtime, device);
    call_plugin([&](KernelsMessage* why) { return backend.synchronize(device.device_id, stream, why); });
  });
}

KernelsStatus kernels_stream_create(KernelsRuntime* runtime, DLDevice device, void** stream) {
  return api([&] {
    const Backend& backend = memory_backend(runtime, device);
    required(stream, "the place for the stream") = nullptr;
    if (backend.create_stream == nullptr) return;
    call_plugin([&](KernelsMessage* why) { return backend.create_stream(device.device_id, stream, why); });
  });
}

KernelsStatus kernels_stream_destroy(KernelsRuntime* runtime, DLDevice device, void* stream) {
  return api([&] {
    const Backend& backend = memory_backend(runtime, device);
    if (stream != nullptr && backend.destroy_stream != nullptr) {
      backend.destroy_stream(device.device_id, stream);
    }
  });
}
