// One Python call, turned into a KernelsCall.
#pragma once

#include <array>
#include <vector>

#include "view.hpp"

namespace kernels::python {

// A call's arguments, as vectorcall passes them.
struct Given {
  PyObject* const* values;  // those by position, and then those by name
  size_t positional;
  PyObject* names;  // a tuple, or null

  size_t named() const { return names != nullptr ? PyTuple_Size(names) : 0; }
  nb::handle take_first() {
    if (positional == 0) refuse("the first argument, by position, names the op");
    --positional;
    return *values++;
  }
};

// Output indices, in the order in which the caller gets them.
struct Selection {
  std::array<uint8_t, KERNELS_MAX_TENSORS> indices{};
  size_t size = 0;

  void add(size_t index) { indices[size++] = static_cast<uint8_t>(index); }
  const uint8_t* begin() const { return indices.data(); }
  const uint8_t* end() const { return indices.data() + size; }
};

class Arguments {
 public:
  // With `planned`, the outputs that a plan computes, only tensors and a stream are taken.
  Arguments(const KernelsSchema& schema, const Given& given, const Selection* planned = nullptr);
  Arguments(const Arguments&) = delete;
  Arguments& operator=(const Arguments&) = delete;

  // Reads the arrays. Returns the family of an input whose library has to record the call, if it meets one.
  const Family* read_tensors(Use use);
  // With `constant_filter`, after reading for Use::describe: what keeps the filter's memory allocated.
  nb::object constant_filter() const { return constant_filter_; }

  const KernelsCall& call() const { return call_; }
  // The outputs that are computed: as `outputs` or `out` ordered them, or else in schema order.
  template <typename IsComputed>
  Selection selection_where(const IsComputed& is_computed) const {
    Selection selection = named_;
    for (size_t i = 0; i < schema_.num_outputs && named_.size == 0; ++i) {
      if (is_computed(i)) selection.add(i);
    }
    return selection;
  }
  Selection selection(const KernelsPlan& plan) const {
    return selection_where([&](size_t i) { return kernels_plan_output(&plan, i) != nullptr; });
  }
  // Allocates what `out` does not give, runs without the GIL, and returns one array or a tuple.
  nb::object run(const KernelsPlan& plan, const Selection& selection);

 private:
  bool take_input(const char* name, nb::handle value);
  bool take_option(std::string_view name, nb::handle value);
  void take_attribute(const char* name, nb::handle value, bool may_convert = true);
  void select_outputs(nb::handle names);
  void place_outputs();

  const KernelsSchema& schema_;
  KernelsCall call_{sizeof call_};
  KernelsOptions options_{sizeof options_};
  Stream stream_;
  Selection named_;
  nb::handle out_;
  nb::object constant_filter_;
  std::array<nb::handle, KERNELS_MAX_TENSORS> given_inputs_{};
  std::array<nb::object, KERNELS_MAX_TENSORS> given_outputs_{};
  std::array<const DLTensor*, KERNELS_MAX_TENSORS> input_tensors_{};
  std::array<const DLTensor*, KERNELS_MAX_TENSORS> output_tensors_{};
  std::array<View, KERNELS_MAX_TENSORS> inputs_;
  std::array<View, KERNELS_MAX_TENSORS> outputs_;
  std::array<KernelsAttr, KERNELS_MAX_ATTRS> attrs_;
  std::vector<int64_t> integers_;      // of all lists, one after another
  std::vector<nb::object> converted_;  // keeps converted strings alive
};

}  // namespace kernels::python
