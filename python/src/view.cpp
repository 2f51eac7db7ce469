#include "view.hpp"

#include <algorithm>
#include <unordered_map>

namespace kernels::python {
namespace {

const DLPackExchangeAPI* exchange_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<DLPackExchangeAPI*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->header.version.major == DLPACK_MAJOR_VERSION ? api : nullptr;
}

const Family& family_of(nb::handle type) {
  // Leaked, with a reference to each type, so that no address is reused and nothing is freed after Python.
  static auto& families = *new std::unordered_map<PyObject*, Family>;
  if (const auto found = families.find(type.ptr()); found != families.end()) return found->second;
  const nb::object hooks = call_python(imported("libkernels._families", "family_of"), type);
  Family family{exchange_of(type),
                nb::cast<bool>(hooks.attr("is_spec")),
                nb::cast<bool>(hooks.attr("host_only")),
                hooks.attr("admit"),
                hooks.attr("reinterpret"),
                hooks.attr("empty"),
                hooks.attr("host_empty"),
                hooks.attr("dtype_of"),
                hooks.attr("wrap"),
                hooks.attr("written"),
                hooks.attr("track"),
                hooks.attr("allocation_error")};
  return families.emplace(type.inc_ref().ptr(), std::move(family)).first->second;
}

bool is_row_major(const DLTensor& tensor) {
  int64_t next = 1;
  for (int32_t axis = tensor.ndim; axis-- > 0; next *= tensor.shape[axis]) {
    if (tensor.strides[axis] != next) return false;
  }
  return true;
}

int32_t read_extents(nb::handle list, int64_t* extents, const char* what) {
  int32_t rank = 0;
  for (const nb::handle extent : list) {
    if (rank == KERNELS_MAX_RANK) refuse("its rank is above ", std::to_string(KERNELS_MAX_RANK));
    extents[rank++] = integer_of(extent, what);
  }
  return rank;
}

// The array API's `__dlpack__`, which before 2023 had no `max_version`.
nb::object export_capsule(nb::handle array, nb::handle stream) {
  static PyObject* const method = PyUnicode_InternFromString("__dlpack__");
  static PyObject* const version = Py_BuildValue("(ii)", DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION);
  static PyObject* const keywords =
      PyTuple_Pack(2, PyUnicode_InternFromString("stream"), PyUnicode_InternFromString("max_version"));
  PyObject* const arguments[] = {array.ptr(), stream.ptr(), version};
  PyObject* capsule = call_or_sleep(PyObject_VectorcallMethod, method, arguments, 1, keywords);
  if (capsule != nullptr || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return take(capsule);
  PyErr_Clear();
  static PyObject* const stream_only = PyTuple_GetSlice(keywords, 0, 1);
  return take(call_or_sleep(PyObject_VectorcallMethod, method, arguments, 1,
                            stream.is_none() ? nullptr : stream_only));
}

// A library frees memory in the order of its current stream, so work on another could outlive its memory.
void use_current_stream(const DLPackExchangeAPI& exchange, DLDevice device, Stream& stream) {
  void* current = nullptr;
  if (exchange.current_work_stream(device.device_type, device.device_id, &current) != 0)
    throw nb::python_error();
  if (stream.value_or(current) != current) {
    const auto handle = [](void* pointer) { return std::to_string(reinterpret_cast<uintptr_t>(pointer)); };
    refuse("its library's current stream is ", handle(current), ", but the call is on stream ",
           handle(*stream), ". Make that stream current, as torch.cuda.stream does");
  }
  stream = current;
}

}  // namespace

bool View::read(nb::handle array, Use use, Role role, Stream& stream) {
  try {
    family_ = &family_of(array.type());
    array_ = family_->admit.is_none() ? nb::borrow(array)
                                      : call_python(family_->admit, array, nb::int_(static_cast<int>(use)));
    if (array_.is_none()) return false;
    Stream unused;  // describing queues no work
    import(array_, use == Use::describe ? unused : stream);
    if (use == Use::write && !writable_) refuse("it is read-only");
    return true;
  } catch (const Error& error) {
    refuse(role.op, ": cannot take ", role.name, " (", class_name(array), "): ", error.what());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    const std::string reason = nb::str(error.value()).c_str();
    // PyTorch follows its message with a C++ backtrace.
    refuse(role.op, ": cannot take ", role.name, " (", class_name(array),
           "): ", reason.substr(0, reason.find('\n')));
  }
}

void View::import(nb::handle array, Stream& stream) {
  if (family_->is_spec) return import_spec(array);
  const DLPackExchangeAPI* exchange = family_->exchange;
  if (exchange == nullptr) return import_capsule(array, stream);

  if (exchange->dltensor_from_py_object_no_sync != nullptr) {
    DLTensor borrowed;
    if (exchange->dltensor_from_py_object_no_sync(array.ptr(), &borrowed) != 0) throw nb::python_error();
    assign(borrowed);
  } else {
    DLManagedTensorVersioned* managed = nullptr;
    if (exchange->managed_tensor_from_py_object_no_sync(array.ptr(), &managed) != 0) throw nb::python_error();
    owner_ = nb::capsule(managed, [](void* pointer) noexcept {
      auto* owned = static_cast<DLManagedTensorVersioned*>(pointer);
      if (owned->deleter != nullptr) owned->deleter(owned);
    });
    writable_ = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0;
    assign(managed->dl_tensor);
  }
  const DLDevice device = tensor_.device;
  if (device.device_type != kDLCPU && device.device_type != kDLCUDAHost)
    use_current_stream(*exchange, device, stream);
}

// The capsule is never marked as used, so its own destructor releases the tensor.
void View::import_capsule(nb::handle array, const Stream& stream) {
  nb::object consumer = nb::none();  // to the producer, None is the default stream
  if (!family_->host_only && stream.value_or(nullptr) != nullptr) {
    const auto device_type = nb::cast<int>(nb::int_(call_python(array.attr("__dlpack_device__"))[0]));
    if (device_type == kDLCUDA || device_type == kDLCUDAManaged || device_type == kDLROCM) {
      consumer = take(PyLong_FromVoidPtr(*stream));
    }
  }
  KernelsDType real_dtype = KERNELS_ANY_DTYPE;
  const nb::object bits =
      family_->reinterpret.is_none() ? nb::none() : call_python(family_->reinterpret, array);
  if (!bits.is_none()) check(kernels_parse_dtype(text_of(bits[1], "dtype"), &real_dtype));
  owner_ = export_capsule(bits.is_none() ? array : nb::handle(bits[0]), consumer);

  if (PyCapsule_IsValid(owner_.ptr(), "dltensor_versioned") != 0) {
    const auto* managed =
        static_cast<DLManagedTensorVersioned*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor_versioned"));
    if (managed->version.major != DLPACK_MAJOR_VERSION) refuse("its DLPack version is too new");
    writable_ = (managed->flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
    assign(managed->dl_tensor);
  } else if (PyCapsule_IsValid(owner_.ptr(), "dltensor") != 0) {
    assign(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(owner_.ptr(), "dltensor"))->dl_tensor);
  } else {
    refuse("its __dlpack__ returned no DLPack capsule");
  }
  if (real_dtype != KERNELS_ANY_DTYPE) tensor_.dtype = to_dlpack(DType{real_dtype});
}

void View::import_spec(nb::handle spec) {
  KernelsDType dtype = 0;
  check(kernels_parse_dtype(text_of(spec[1], "its dtype"), &dtype));
  const DLDevice device{static_cast<DLDeviceType>(count_of(spec[3][0], "its device", INT32_MAX)),
                        static_cast<int32_t>(count_of(spec[3][1], "its device", INT32_MAX))};
  tensor_ = {nullptr, device, read_extents(spec[0], shape_, "its shape"), to_dlpack(DType{dtype}), shape_,
             nullptr, 0};
  if (spec[2].is_none()) return;
  if (read_extents(spec[2], strides_, "its strides") != tensor_.ndim) refuse("it needs one stride per axis");
  tensor_.strides = strides_;
}

void View::assign(const DLTensor& tensor) {
  if (tensor.ndim > KERNELS_MAX_RANK) refuse("its rank is above ", std::to_string(KERNELS_MAX_RANK));
  tensor_ = tensor;
  tensor_.shape = shape_;
  std::copy_n(tensor.shape, tensor.ndim, shape_);
  if (tensor.strides == nullptr) return;
  tensor_.strides = strides_;
  std::copy_n(tensor.strides, tensor.ndim, strides_);
}

void View::allocate(const DLTensor& wanted, const View* model, Role role, Stream& stream) {
  if (model == nullptr || model->family_->empty.is_none()) {
    const DLTensor* made = nullptr;
    array_ = make_array(wanted, stream.value_or(nullptr), &made);
    family_ = model != nullptr ? model->family_ : &family_of(array_.type());
    needs_wrap_ = !family_->wrap.is_none();
    return assign(*made);
  }
  try {
    array_ = empty_like(wanted, *model);
  } catch (const nb::python_error& failure) {
    const nb::object error =
        call_python(model->family_->allocation_error, failure.value(), to_str(role.op), to_str(role.name));
    PyErr_SetObject(error.type().ptr(), error.ptr());
    throw nb::python_error();
  }
  family_ = &family_of(array_.type());
  import(array_, stream);
}

nb::object View::empty_like(const DLTensor& wanted, const View& model) {
  const DType dtype = from_dlpack(wanted.dtype);
  const Family& family = model.family();
  const nb::object shape = tuple_of(wanted.shape, wanted.ndim);
  if (wanted.device.device_type == kDLCPU && !family.host_empty.is_none()) {
    nb::object& native = family.dtypes[static_cast<size_t>(dtype)];
    if (!native.is_valid()) native = call_python(family.dtype_of, to_str(name_of(dtype)));
    return call_python(family.host_empty, shape, tuple_of(wanted.strides, wanted.ndim), native);
  }
  const bool row_major = wanted.strides == nullptr || is_row_major(wanted);
  return call_python(family.empty, model.array_, shape,
                     row_major ? nb::none() : tuple_of(wanted.strides, wanted.ndim),
                     dtype == from_dlpack(model.tensor_.dtype) ? nb::none() : to_str(name_of(dtype)));
}

nb::object View::result() const { return needs_wrap_ ? call_python(family_->wrap, array_) : array_; }

nb::object View::written(nb::handle array) const {
  if (!family_->written.is_none()) call_python(family_->written, array);
  return nb::borrow(array);
}

}  // namespace kernels::python
