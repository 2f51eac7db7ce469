// The few functions of PyTorch's stable C ABI that we call. They are looked up in the loaded PyTorch, so the
// adapter builds without it.
#pragma once

#include <kernels/types.hpp>

namespace kernels::pytorch {

// The release whose conventions we follow, 2.10. Later ones box a SymInt differently unless told this.
inline constexpr uint64_t kTargetVersion = uint64_t{2} << 56U | uint64_t{10} << 48U;

using TensorHandle = struct TensorOpaque*;
using ListHandle = struct ListOpaque*;
using StringHandle = struct StringOpaque*;
using LibraryHandle = struct LibraryOpaque*;
// An argument or a result: a scalar's bits, an owned handle, or for an optional one null or a Word made by
// new.
using Word = uint64_t;
// Consumes the arguments on the stack, and leaves the results there.
using BoxedKernel = void (*)(Word* stack, uint64_t arguments, uint64_t results);

// Each function returns 0 on success.
struct Shim {
  int32_t (*library_init_impl)(const char* space, const char* key, const char* file, uint32_t line,
                               LibraryHandle*);
  int32_t (*library_impl)(LibraryHandle, const char* op, BoxedKernel, uint64_t version);

  int32_t (*list_size)(ListHandle, size_t*);
  int32_t (*list_get_item)(ListHandle, size_t, Word*);
  int32_t (*delete_list)(ListHandle);
  int32_t (*string_c_str)(StringHandle, const char**);
  int32_t (*delete_string)(StringHandle);

  int32_t (*is_defined)(TensorHandle, bool*);
  int32_t (*get_dim)(TensorHandle, int64_t*);
  int32_t (*get_sizes)(TensorHandle, int64_t**);
  int32_t (*get_strides)(TensorHandle, int64_t**);
  int32_t (*get_storage_offset)(TensorHandle, int64_t*);
  int32_t (*get_dtype)(TensorHandle, int32_t*);
  int32_t (*get_device_type)(TensorHandle, int32_t*);
  int32_t (*get_device_index)(TensorHandle, int32_t*);
  int32_t (*get_const_data_ptr)(TensorHandle, void**);
  int32_t (*get_mutable_data_ptr)(TensorHandle, void**);

  int32_t (*empty_strided)(int64_t rank, const int64_t* shape, const int64_t* strides, int32_t dtype,
                           int32_t device_type, int32_t device_index, TensorHandle*);
  int32_t (*new_uninitialized_tensor)(TensorHandle*);
  int32_t (*new_tensor_handle)(TensorHandle, TensorHandle*);
  int32_t (*create_tensor_from_blob)(void* data, int64_t rank, const int64_t* shape, const int64_t* strides,
                                     int64_t offset, int32_t dtype, int32_t device_type, int32_t device_index,
                                     TensorHandle*);
  int32_t (*delete_tensor_object)(TensorHandle);
  int32_t (*copy)(TensorHandle to, TensorHandle from, int32_t non_blocking);

  int32_t (*get_num_threads)(uint32_t*);
  int32_t (*parallel_for)(int64_t begin, int64_t end, int64_t grain, void (*)(int64_t, int64_t, void*),
                          void*);
  int32_t (*get_current_cuda_stream)(int32_t device_index, void**);  // null in a build without CUDA

  int32_t cpu, cuda;                              // the codes of those devices
  std::array<int32_t, KERNELS_DTYPE_END> dtypes;  // PyTorch's code for each of ours, or -1
};

inline Shim shim;

// Fills `shim` from a loaded library that depends on libtorch. Throws if a function is missing.
void load_shim(const char* library);

// The address of a symbol of the loaded PyTorch, or null.
void* find_symbol(const char* name);

// PyTorch's global switches. The stable ABI does not show them, so they are read through C++ getters; in a
// release that lacks a getter, the switch has its default or safest value.
bool onednn_is_enabled();
bool algorithms_must_be_deterministic();
bool cudnn_is_enabled();
bool cudnn_times_its_engines();
bool cudnn_must_be_deterministic();
bool cudnn_may_use_tf32();

}  // namespace kernels::pytorch
