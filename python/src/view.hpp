// Reading other libraries' arrays, and making results of the same kind.
#pragma once

#include <array>
#include <optional>

#include "binding.hpp"

namespace kernels::python {

// How one type of array is handled. The objects are the hooks of _families.py, or None.
struct Family {
  const DLPackExchangeAPI* exchange = nullptr;
  bool is_spec = false;
  bool host_only = false;
  nb::object admit, reinterpret, empty, host_empty, dtype_of, wrap, written, track, allocation_error;
  mutable std::array<nb::object, KERNELS_DTYPE_END> dtypes;  // what dtype_of has answered
};

// What a call does with an array. A plan keeps its constant filter. The numbers are those of _families.py.
enum class Use { describe = 0, read = 1, write = 2, keep = 3 };

// Names an argument in refusals.
struct Role {
  const char* op;
  const char* name;
};

// The stream of one call: the current one of the arrays' library if that is known, or else the one given.
using Stream = std::optional<void*>;

// A DLTensor that stays valid without the GIL. It points into itself, so it does not move.
class View {
 public:
  // NOLINTNEXTLINE(modernize-use-equals-default): `= default` would have `View{}` zero the extents
  View() {}
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  // False if the array's library has to record the call, for a gradient or a trace. Only Use::read ends so.
  bool read(nb::handle array, Use use, Role role, Stream& stream);
  // Allocates an array of `model`'s kind, or an Array if there is no model.
  void allocate(const DLTensor& wanted, const View* model, Role role, Stream& stream);

  const DLTensor* tensor() const { return family_ != nullptr ? &tensor_ : nullptr; }
  const Family& family() const { return *family_; }
  // The Python object, after a run has written to it.
  nb::object result() const;
  // The same for an array that the caller gave, whose library is told of the change.
  nb::object written(nb::handle array) const;
  // Keeps the memory allocated.
  nb::object keeper() const { return owner_.is_valid() ? owner_ : array_; }

 private:
  static nb::object empty_like(const DLTensor& wanted, const View& model);
  void import(nb::handle array, Stream& stream);
  void import_capsule(nb::handle array, const Stream& stream);
  void import_spec(nb::handle spec);
  void assign(const DLTensor& tensor);

  const Family* family_ = nullptr;
  nb::object array_;
  nb::object owner_;  // keeps an exported tensor alive
  bool needs_wrap_ = false;
  bool writable_ = true;
  DLTensor tensor_;
  int64_t shape_[KERNELS_MAX_RANK];
  int64_t strides_[KERNELS_MAX_RANK];
};

// A new `Array`; `tensor` is set to its view.
nb::object make_array(const DLTensor& like, void* stream, const DLTensor** tensor);

}  // namespace kernels::python
