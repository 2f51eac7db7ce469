// The checks of the tensors that a model is run with.
#include <algorithm>

#include "core/graph/model.hpp"

namespace kernels::graph {
namespace {

// The address of a tensor; on a device with opaque handles, its place within its handle.
uint64_t position(const core::Backend& backend, const DLTensor& tensor) {
  return tensor.byte_offset + (backend.has_addresses() ? reinterpret_cast<uintptr_t>(tensor.data) : 0);
}

Argument read_argument(const Targets& targets, const DLTensor* tensor) {
  Argument argument{ops::read_tensor(core::required(tensor, "it"), "it"),
                    targets.device_index(tensor->device)};
  const core::Backend& backend = targets.backend_of(argument.device);
  argument.is_unaligned =
      !argument.view.empty() &&
      position(backend, *tensor) % core::alignment_of(argument.view.dtype, backend.on_host()) != 0;
  return argument;
}

Argument read_input(const Targets& targets, const DLTensor* tensor, const Edge& declared) {
  Argument input = read_argument(targets, tensor);
  const Shape& shape = input.view.shape;
  const auto fits = [](int64_t extent, int64_t known) { return known == kUnknown || known == extent; };
  if (input.view.dtype != declared.dtype || !std::ranges::equal(shape, declared.extents, fits))
    refuse("it is ", describe(input.view.dtype, shape), ", but must be ",
           describe(declared.dtype, declared.extents));
  if (std::ranges::any_of(shape, [](int64_t extent) { return extent > KERNELS_MAX_EXTENT; }))
    refuse("it has the shape ", shape, ", but no extent may exceed ", int64_t{KERNELS_MAX_EXTENT});
  if (input.is_unaligned && input.device != kHostDevice) refuse("it is not aligned to its elements");
  return input;
}

void expect_count(size_t given, size_t wanted, const char* what) {
  if (given != wanted)
    refuse("the model has ", wanted, " ", what, wanted == 1 ? "" : "s", ", but got ", given);
}

}  // namespace

Arguments Model::read_arguments(Tensors inputs, std::optional<Tensors> outputs) const {
  expect_count(inputs.size(), network_.inputs.size(), "input");
  Arguments arguments{.outputs = std::vector<std::optional<Argument>>(network_.outputs.size())};
  for (size_t i = 0; i < inputs.size(); ++i) {
    arguments.inputs.push_back(
        in_context([&] { return network_.input_label(i); },
                   [&] { return read_input(targets_, inputs[i], network_.edges[network_.inputs[i]]); }));
  }
  if (outputs) expect_count(outputs->size(), network_.outputs.size(), "output");
  for (size_t i = 0; outputs && i < outputs->size(); ++i) {
    in_context([&] { return cat("output ", i); },
               [&] {
                 Argument output = read_argument(targets_, (*outputs)[i]);
                 if (output.is_unaligned) refuse("it is not aligned to its elements");
                 if (!output.view.strides_nest())
                   refuse("its strides ", output.view.strides, " do not nest: its elements may overlap");
                 const Argument usual = arguments.usual_output(output.view.dtype, output.view.shape);
                 if (output.device != usual.device || !output.view.has_strides(usual.view.strides))
                   arguments.outputs[i] = std::move(output);
               });
  }
  return arguments;
}

void check_memory(const Compiled& model, Tensors inputs, Tensors outputs) {
  struct Extent {
    std::tuple<size_t, const void*, uint64_t> begin;  // the device, an opaque handle, and the first byte
    uint64_t end;
    uint64_t origin;
    size_t index;
    Value view;
  };
  const auto label = [&](size_t index) {
    return index < inputs.size() ? model.network.input_label(index) : cat("output ", index - inputs.size());
  };
  std::vector<Extent> extents;
  for (size_t i = 0; i < inputs.size() + outputs.size(); ++i) {
    const DLTensor& tensor = *(i < inputs.size() ? inputs[i] : outputs[i - inputs.size()]);
    Argument argument = read_argument(model.targets, &tensor);
    if (argument.view.empty()) continue;
    if (tensor.data == nullptr) refuse(label(i), " has null data");
    const core::Backend& backend = model.targets.backend_of(argument.device);
    const uint64_t origin = position(backend, tensor);
    const ops::ByteRange range = argument.view.byte_range();
    extents.push_back(
        {{argument.device, backend.has_addresses() ? nullptr : tensor.data, origin + range.begin},
         origin + range.end,
         origin,
         i,
         std::move(argument.view)});
  }
  std::ranges::sort(extents, {}, &Extent::begin);
  for (auto low = extents.begin(); low != extents.end(); ++low) {
    const auto end = std::tuple(std::get<0>(low->begin), std::get<1>(low->begin), low->end);
    for (auto high = low + 1; high != extents.end() && high->begin < end; ++high) {
      const auto [first, second] = std::minmax(low->index, high->index);
      if (second >= inputs.size() &&
          ops::may_overlap(low->view, high->view, static_cast<int64_t>(high->origin - low->origin)))
        refuse(label(second), " overlaps ", label(first), " in memory");
    }
  }
}

}  // namespace kernels::graph
