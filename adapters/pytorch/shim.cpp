#include "adapters/pytorch/shim.hpp"

#include <dlfcn.h>

#include <optional>

namespace kernels::pytorch {
namespace {

void* torch_library = nullptr;

template <class Function>
bool find(Function*& function, const char* name) {
  function = reinterpret_cast<Function*>(find_symbol(name));
  return function != nullptr;
}

template <class Function>
void need(Function*& function, const std::string& name) {
  if (!find(function, name.c_str())) throw Error(KERNELS_UNAVAILABLE, "this PyTorch lacks " + name);
}

int32_t constant(const std::string& name) {
  int32_t (*getter)() = nullptr;
  need(getter, name);
  return getter();
}

template <class... Argument>
bool read_switch(bool (*getter)(const void*, Argument...), bool otherwise, Argument... arguments) {
  static const void* const context = [] {
    const void* (*global_context)() = nullptr;
    return find(global_context, "_ZN2at13globalContextEv") ? global_context() : nullptr;
  }();
  return getter != nullptr && context != nullptr ? getter(context, arguments...) : otherwise;
}

bool (*onednn_getter)(const void*);
bool (*deterministic_getter)(const void*);
bool (*cudnn_getter)(const void*);
bool (*cudnn_benchmark_getter)(const void*);
bool (*cudnn_deterministic_getter)(const void*);
bool (*tf32_getter)(const void*, std::optional<int>);

}  // namespace

void* find_symbol(const char* name) { return dlsym(torch_library, name); }

void load_shim(const char* library) {
  torch_library = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
  if (torch_library == nullptr) throw Error(KERNELS_UNAVAILABLE, std::string(library) + " is not loaded");

  need(shim.library_init_impl, "aoti_torch_library_init_impl");
  need(shim.library_impl, "torch_library_impl");
  need(shim.list_size, "torch_list_size");
  need(shim.list_get_item, "torch_list_get_item");
  need(shim.delete_list, "torch_delete_list");
  need(shim.string_c_str, "torch_string_c_str");
  need(shim.delete_string, "torch_delete_string");
  need(shim.new_tensor_handle, "aoti_torch_new_tensor_handle");
  need(shim.is_defined, "aoti_torch_is_defined");
  need(shim.get_dim, "aoti_torch_get_dim");
  need(shim.get_sizes, "aoti_torch_get_sizes");
  need(shim.get_strides, "aoti_torch_get_strides");
  need(shim.get_storage_offset, "aoti_torch_get_storage_offset");
  need(shim.get_dtype, "aoti_torch_get_dtype");
  need(shim.get_device_type, "aoti_torch_get_device_type");
  need(shim.get_device_index, "aoti_torch_get_device_index");
  need(shim.get_const_data_ptr, "torch_get_const_data_ptr");
  need(shim.get_mutable_data_ptr, "torch_get_mutable_data_ptr");
  need(shim.empty_strided, "aoti_torch_empty_strided");
  need(shim.new_uninitialized_tensor, "aoti_torch_new_uninitialized_tensor");
  need(shim.create_tensor_from_blob, "aoti_torch_create_tensor_from_blob");
  need(shim.delete_tensor_object, "aoti_torch_delete_tensor_object");
  need(shim.copy, "aoti_torch_copy_");
  need(shim.get_num_threads, "torch_get_num_threads");
  need(shim.parallel_for, "torch_parallel_for");
  find(shim.get_current_cuda_stream, "aoti_torch_get_current_cuda_stream");

  shim.cpu = constant("aoti_torch_device_type_cpu");
  shim.cuda = constant("aoti_torch_device_type_cuda");
  shim.dtypes.fill(-1);
  for (const DType dtype : (kFloats | kComplexes | DTypeSet{DType::int64, DType::uint8}).list()) {
    shim.dtypes[static_cast<size_t>(dtype)] = constant(std::string("aoti_torch_dtype_") + name_of(dtype));
  }

  find(onednn_getter, "_ZNK2at7Context17userEnabledMkldnnEv");
  find(deterministic_getter, "_ZNK2at7Context23deterministicAlgorithmsEv");
  find(cudnn_getter, "_ZNK2at7Context16userEnabledCuDNNEv");
  find(cudnn_benchmark_getter, "_ZNK2at7Context14benchmarkCuDNNEv");
  find(cudnn_deterministic_getter, "_ZNK2at7Context18deterministicCuDNNEv");
  find(tf32_getter, "_ZNK2at7Context14allowTF32CuDNNESt8optionalINS_9Float32OpEE");
}

bool onednn_is_enabled() { return read_switch(onednn_getter, true); }

bool algorithms_must_be_deterministic() { return read_switch(deterministic_getter, false); }

bool cudnn_is_enabled() { return read_switch(cudnn_getter, true); }

bool cudnn_times_its_engines() { return read_switch(cudnn_benchmark_getter, false); }

bool cudnn_must_be_deterministic() {
  return read_switch(cudnn_deterministic_getter, true) || algorithms_must_be_deterministic();
}

bool cudnn_may_use_tf32() {
  constexpr int kConvolutions = 1;  // at::Float32Op::CONV
  return read_switch(tf32_getter, false, std::optional(kConvolutions));
}

}  // namespace kernels::pytorch
