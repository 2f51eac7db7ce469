// Calls into Python, for the package's extension modules.
#pragma once

#include <cstring>

#include "gil.hpp"

namespace kernels::python {

namespace nb = nanobind;

// Takes the result of a function of Python's C API.
inline nb::object take(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

// Calls a Python function on Python objects. Unlike nanobind's call, it is safe during shutdown; see gil.hpp.
template <class... Argument>
nb::object call_python(nb::handle function, const Argument&... arguments) {
  PyObject* const values[] = {nullptr, arguments.ptr()...};
  return take(call_or_sleep(PyObject_Vectorcall, function.ptr(), values + 1, sizeof...(arguments), nullptr));
}

// A function or class of a Python module.
inline nb::object imported(const char* module, const char* name) {
  return take(call_or_sleep(PyImport_ImportModule, module)).attr(name);
}

// Paths and plugins' texts need not be UTF-8. Null gives None.
inline nb::object to_str(const char* text) {
  if (text == nullptr) return nb::none();
  return take(PyUnicode_DecodeUTF8(text, static_cast<Py_ssize_t>(std::strlen(text)), "backslashreplace"));
}

}  // namespace kernels::python
