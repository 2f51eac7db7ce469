// What every part of the extension shares.
#pragma once

#include <kernels/kernels.h>

#include <kernels/types.hpp>
#include <string>
#include <string_view>

#include "interpreter.hpp"

namespace kernels::python {

// The process's one runtime, made at first use and never destroyed: arrays may outlive the module.
KernelsRuntime* runtime();

// Raises libkernels.Error.
void set_error(const Error& error) noexcept;

void bind_array(nb::module_& module);
void bind_calls(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_queries(nb::module_& module);

inline void check(KernelsStatus status) {
  if (status != KERNELS_OK) throw Error(status, kernels_last_error());
}

template <class... Part>
[[noreturn, gnu::cold]] void refuse(const Part&... parts) {
  std::string message;
  (message.append(parts), ...);
  throw Error(KERNELS_INVALID_ARGUMENT, message);
}

inline std::string class_name(nb::handle value) { return nb::inst_name(value).c_str(); }

// Valid for as long as `value`. `what` names it in a refusal.
inline const char* text_of(nb::handle value, std::string_view what) {
  if (!PyUnicode_Check(value.ptr())) refuse(what, " must be a str, not ", class_name(value));
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(value.ptr(), &size);
  if (text == nullptr || std::string_view(text).size() != static_cast<size_t>(size)) {
    PyErr_Clear();
    refuse(what, " holds a null character or a lone surrogate");
  }
  return text;
}

inline const char* optional_text_of(nb::handle value, std::string_view what) {
  return value.is_none() ? nullptr : text_of(value, what);
}

inline int64_t integer_of(nb::handle value, std::string_view what) {
  const int64_t integer = call_or_sleep(PyLong_AsLongLong, value.ptr());
  if (integer == -1 && PyErr_Occurred() != nullptr) {
    const bool too_large = PyErr_ExceptionMatches(PyExc_OverflowError) != 0;
    PyErr_Clear();
    if (too_large) refuse(what, " holds an integer that does not fit 64 bits");
    refuse(what, " takes integers, not ", class_name(value));
  }
  return integer;
}

inline int64_t count_of(nb::handle value, std::string_view what, int64_t most = INT64_MAX) {
  const int64_t count = integer_of(value, what);
  if (count < 0 || count > most) {
    refuse(what, " must lie between 0 and ", std::to_string(most), ", not ", std::to_string(count));
  }
  return count;
}

inline nb::object tuple_of(const int64_t* values, int32_t count) {
  nb::object tuple = take(PyTuple_New(count));
  for (int32_t i = 0; i < count; ++i) {
    PyTuple_SetItem(tuple.ptr(), i, take(PyLong_FromLongLong(values[i])).release().ptr());
  }
  return tuple;
}

// The fields of a `Spec`.
inline nb::tuple describe(const DLTensor& tensor) {
  return nb::make_tuple(tuple_of(tensor.shape, tensor.ndim), name_of(from_dlpack(tensor.dtype)),
                        tuple_of(tensor.strides, tensor.ndim),
                        nb::make_tuple(static_cast<int>(tensor.device.device_type), tensor.device.device_id));
}

// Hands `visit` to a C function that takes a callback and its context.
template <class... Item, class List, class Visit>
KernelsStatus visit_all(const List& list, Visit visit) {
  return list(+[](void* context, Item... item) { (*static_cast<Visit*>(context))(item...); }, &visit);
}

}  // namespace kernels::python
