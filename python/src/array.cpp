// `Array`: memory that the runtime allocated, which any library can take through DLPack.

#include <nanobind/stl/optional.h>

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
nb::object to_capsule(const Array& array, bool is_copy) {
  static constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  struct Export {
    Managed managed;
    Array array;
  };
  auto held = std::make_unique<Export>(Export{{}, array});
  if constexpr (kVersioned) {
    held->managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
    held->managed.flags = is_copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0;
  }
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

Array allocate(const DLTensor& like, void* stream) {
  DLManagedTensorVersioned* managed = nullptr;
  check(kernels_tensor_empty(runtime(), &like, stream, &managed));
  return {{managed, managed->deleter}, stream};
}

Array copy_of(const Array& array, bool to_host) {
  DLTensor like = array.tensor();
  if (to_host) like.device = {kDLCPU, 0};
  Array copied = allocate(like, to_host ? nullptr : array.stream);
  const WithoutGil released;
  check(kernels_copy(runtime(), &array.tensor(), &copied.tensor(), array.stream));
  return copied;
}

nb::object export_array(const Array& own, nb::handle stream, nb::handle max_version, nb::handle device,
                        std::optional<bool> copy) {
  const bool moves = !device.is_none() && !device.equal(device_of(own));
  if (moves && (copy == false || !device.equal(nb::make_tuple(static_cast<int>(kDLCPU), 0)))) {
    throw nb::buffer_error("an Array leaves its device only as a copy, and only for the host");
  }
  const bool copies = moves || copy == true;
  const Array array = copies ? copy_of(own, moves) : own;
  if (array.tensor().device.device_type != kDLCPU) {
    // The consumer writes None or 1 for the default stream, and -1 to ask for no synchronisation.
    const int64_t consumer = stream.is_none() ? 1 : integer_of(stream, "stream");
    if (consumer != -1 && consumer != std::max<int64_t>(reinterpret_cast<intptr_t>(array.stream), 1)) {
      const WithoutGil released;
      check(kernels_synchronize(runtime(), array.tensor().device, array.stream));
    }
  }
  const bool versioned = !max_version.is_none() && integer_of(max_version[0], "max_version") >= 1;
  return versioned ? to_capsule<DLManagedTensorVersioned>(array, copies)
                   : to_capsule<DLManagedTensor>(array, copies);
}

nb::str repr(const Array& array) {
  const nb::tuple fields = describe(array.tensor());
  return nb::str("Array(shape={}, dtype={!r}, strides={}, device={})")
      .format(fields[0], fields[1], fields[2], fields[3]);
}

// NumPy's `__array__`. NumPy itself converts the result to the dtype that was asked for.
nb::object to_numpy(nb::pointer_and_handle<Array> array, nb::handle /*dtype*/, std::optional<bool> copy) {
  if (array.p->tensor().device.device_type != kDLCPU) {
    refuse(repr(*array.p).c_str(), " is not in host memory. Copy it there with ",
           "numpy.from_dlpack(array, device=\"cpu\") or libkernels.copy");
  }
  const nb::object source = copy == true ? nb::cast(copy_of(*array.p, true)) : nb::borrow(array.h);
  return call_python(imported("numpy", "from_dlpack"), source);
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
    refuse("copy: source requires a gradient or is being traced, and a copy records neither");
  }
  to.read(target, Use::write, {"copy", "target"}, stream);
  if (!to.family().written.is_none()) call_python(to.family().written, target);
  const WithoutGil released;
  check(kernels_copy(runtime(), from.tensor(), to.tensor(), stream.value_or(nullptr)));
  for (const DLDevice device : {from.tensor()->device, to.tensor()->device}) {
    if (device.device_type != kDLCPU) check(kernels_synchronize(runtime(), device, stream.value_or(nullptr)));
  }
}

}  // namespace

nb::object make_array(const DLTensor& like, void* stream, const DLTensor** tensor) {
  Array array = allocate(like, stream);
  *tensor = &array.tensor();
  return nb::cast(std::move(array));
}

void bind_array(nb::module_& module) {
  nb::class_<Array>(module, "Array", "Memory from the runtime, which any library can take through DLPack.")
      .def_prop_ro("shape", [](const Array& array) -> nb::object { return describe(array.tensor())[0]; })
      .def_prop_ro("dtype", [](const Array& array) -> nb::object { return describe(array.tensor())[1]; })
      .def_prop_ro("strides", [](const Array& array) -> nb::object { return describe(array.tensor())[2]; })
      .def_prop_ro("device", device_of)
      .def("__repr__", repr)
      .def("__array__", to_numpy, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", device_of)
      .def("__dlpack__", export_array, nb::kw_only(), "stream"_a = nb::none(), "max_version"_a = nb::none(),
           "dl_device"_a = nb::none(), "copy"_a = nb::none());
  module.def("empty", empty, "like"_a.none(), "Return an uninitialised Array with the fields of a Spec.");
  module.def("copy", copy, "source"_a.none(), "target"_a.none(),
             "Copy between arrays of one shape and dtype, on a device or across to the host, and wait.");
}

}  // namespace kernels::python
