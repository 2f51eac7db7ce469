#include "adapters/pytorch/original.hpp"

#include "python/src/interpreter.hpp"

namespace kernels::pytorch {
namespace {

namespace nb = nanobind;
using python::call_python;
using python::take;
using python::WithGil;

nb::handle tensor_from_handle, tensor_to_handle;

// Carries a Python exception up through PyTorch's C++ frames. PyTorch does not know this class, so it sets a
// RuntimeError with our text, and then destroys us as it leaves its handler. At that point the original
// exception takes the RuntimeError's place, so that callers get PyTorch's own type.
class PythonException : public std::runtime_error {
 public:
  explicit PythonException(const nb::handle exception)
      : std::runtime_error(nb::str(exception).c_str()), exception_(exception.inc_ref().ptr(), restore) {}

 private:
  static void restore(PyObject* exception) {
    if (PyGILState_Check() == 0) {  // C++ has handled it, and this thread may hold locks
      Py_AddPendingCall(release, exception);
      return;
    }
    if (PyErr_Occurred() == PyExc_RuntimeError)
      PyErr_SetObject(PyExceptionInstance_Class(exception), exception);
    release(exception);
  }

  static int release(void* exception) {
    Py_DECREF(static_cast<PyObject*>(exception));
    return 0;
  }

  std::shared_ptr<PyObject> exception_;
};

nb::object to_python(const Arguments& arguments, size_t i) {
  if (arguments.is_none(i)) return nb::none();
  switch (arguments.kind(i)) {
    case kTensor: {
      TensorHandle copy = nullptr;
      shim.new_tensor_handle(arguments.handle(i), &copy);
      return call_python(tensor_from_handle, take(PyCapsule_New(copy, nullptr, nullptr)));
    }
    case kInteger:
      return nb::int_(arguments.integer(i));
    case kBool:
      return nb::bool_(arguments.flag(i));
    case kReal:
      return nb::float_(arguments.real(i));
    default: {
      nb::list items;
      for (size_t position = 0; position < arguments.length(i); ++position) {
        const int64_t item = arguments.item(i, position);
        items.append(arguments.kind(i) == kBools ? nb::object(nb::bool_(item != 0)) : nb::int_(item));
      }
      return items;
    }
  }
}

TensorHandle from_python(nb::handle tensor) {
  if (tensor.is_none()) return Tensor().release();
  return static_cast<TensorHandle>(
      PyCapsule_GetPointer(call_python(tensor_to_handle, tensor).ptr(), nullptr));
}

}  // namespace

void set_tensor_converters(nb::object from_handle, nb::object to_handle) {
  tensor_from_handle = from_handle.release();
  tensor_to_handle = to_handle.release();
}

void call_original(nb::handle kernel, const Arguments& arguments, std::span<TensorHandle> results) {
  const WithGil held;
  try {
    nb::list values;
    for (size_t i = 0; i < arguments.size(); ++i) values.append(to_python(arguments, i));
    const nb::object returned =
        take(python::call_or_sleep(PyObject_CallObject, kernel.ptr(), nb::tuple(values).ptr()));
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = from_python(results.size() == 1 ? returned : nb::object(returned[i]));
    }
  } catch (const nb::python_error& error) {
    throw PythonException(error.value());
  }
}

}  // namespace kernels::pytorch
