// `Array`: memory that the runtime allocated, which any library can take through DLPack.

#include <memory>

#include "view.hpp"

namespace kernels::python {
namespace {

using namespace nb::literals;

struct Array {
  std::shared_ptr<DLManagedTensorVersioned> memory;
  void* stream;  // the one that its contents are produced on

  const DLTensor& tensor() const { return memory->dl_tensor; }
};

// A capsule of either DLPack generation. Its deleter needs no GIL.
template <class Managed>
nb::object to_capsule(const Array& array) {
  static constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  struct Export {
    Managed managed;
    Array array;
  };
  auto held = std::make_unique<Export>(Export{{}, array});
  if constexpr (kVersioned) held->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  held->managed.dl_tensor = array.tensor();
  held->managed.manager_ctx = held.get();
  held->managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  nb::object capsule = take(PyCapsule_New(&held->managed, kName, [](PyObject* unused) {
    if (PyCapsule_IsValid(unused, kName) == 0) return;  // a consumer renames the capsule that it takes
    auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(unused, kName));
    managed->deleter(managed);
  }));
  std::ignore = held.release();
  return capsule;
}

nb::tuple device_of(const Array& array) { return describe(array.tensor())[3]; }

nb::object export_array(const Array& array, nb::handle stream, nb::handle max_version, nb::handle device,
                        nb::handle copy) {
  if (copy.is(Py_True) || (!device.is_none() && !device.equal(device_of(array)))) {
    throw nb::buffer_error("an Array is exported as it is; libkernels.copy makes copies");
  }
  if (array.tensor().device.device_type != kDLCPU) {
    // The consumer writes None or 1 for the default stream, and -1 to ask for no synchronisation.
    const int64_t consumer = stream.is_none() ? 1 : integer_of(stream, "stream");
    if (consumer != -1 && consumer != std::max<int64_t>(reinterpret_cast<intptr_t>(array.stream), 1)) {
      const nb::gil_scoped_release release;
      check(kernels_synchronize(runtime(), array.tensor().device, array.stream));
    }
  }
  const bool versioned = !max_version.is_none() && integer_of(max_version[0], "max_version") >= 1;
  return versioned ? to_capsule<DLManagedTensorVersioned>(array) : to_capsule<DLManagedTensor>(array);
}

nb::object empty(nb::handle like) {
  View view;
  Stream stream;
  view.read(like, Use::describe, {"empty", "like"}, stream);
  const DLTensor* made = nullptr;
  return make_array(*view.tensor(), nullptr, &made);
}

void copy(nb::handle source, nb::handle target) {
  View from;
  View to;
  Stream stream;
  if (!from.read(source, Use::read, {"copy", "source"}, stream)) {
    refuse("copy: source requires a gradient, which a copy would lose; detach it");
  }
  to.read(target, Use::write, {"copy", "target"}, stream);
  if (!to.family().written.is_none()) to.family().written(target);
  const nb::gil_scoped_release release;
  check(kernels_copy(runtime(), from.tensor(), to.tensor(), stream.value_or(nullptr)));
  for (const DLDevice device : {from.tensor()->device, to.tensor()->device}) {
    if (device.device_type != kDLCPU) check(kernels_synchronize(runtime(), device, stream.value_or(nullptr)));
  }
}

}  // namespace

nb::object make_array(const DLTensor& like, void* stream, const DLTensor** tensor) {
  DLManagedTensorVersioned* managed = nullptr;
  check(kernels_tensor_empty(runtime(), &like, stream, &managed));
  *tensor = &managed->dl_tensor;
  return nb::cast(Array{{managed, managed->deleter}, stream});
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array", "Memory from the runtime, which any library can take through DLPack.")
      .def_prop_ro("shape", [](const Array& array) -> nb::object { return describe(array.tensor())[0]; })
      .def_prop_ro("dtype", [](const Array& array) -> nb::object { return describe(array.tensor())[1]; })
      .def_prop_ro("strides", [](const Array& array) -> nb::object { return describe(array.tensor())[2]; })
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", export_array, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none());
  module.def("empty", empty, "like"_a.none(), "Return an uninitialised Array with the fields of a Spec.");
  module.def("copy", copy, "source"_a.none(), "target"_a.none(),
             "Copy between arrays of one shape and dtype, on a device or across to the host, and wait.");
}

}  // namespace kernels::python
