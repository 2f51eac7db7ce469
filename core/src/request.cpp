#include "core/src/request.hpp"

#include <algorithm>

#include "core/src/run_attrs.hpp"
#include "core/src/status.hpp"
#include "core/src/threads.hpp"

namespace kernels::core {
namespace {

using ops::Value;

bool is_image(const KernelsTensorSpec& spec) { return (spec.flags & ops::kImage) != 0; }

// Reads the tensors of one side into their slots.
void read_tensors(Request& request, std::span<const DLTensor* const> tensors, const ops::TensorSpecs& specs,
                  size_t first_slot, const char*& first_name) {
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (tensors[i] == nullptr) continue;
    Value value = ops::read_tensor(*tensors[i], specs[i].name);
    value.slot = first_slot + i;
    request.tensors[value.slot] = value;
    const uint64_t address = reinterpret_cast<uintptr_t>(tensors[i]->data) + tensors[i]->byte_offset;
    if (first_slot == 0 && same_device(tensors[i]->device, kHost) &&
        address % alignment_of(value.dtype, true) != 0) {
      request.unaligned |= SlotSet{1} << i;
    }
    if (first_name == nullptr) {
      first_name = specs[i].name;
      request.device = normalized(tensors[i]->device);
    } else if (!same_device(request.device, tensors[i]->device)) {
      refuse("mixed devices: ", first_name, " is on ", request.device, ", but ", specs[i].name, " is on ",
             normalized(tensors[i]->device));
    }
  }
}

uint32_t wanted_outputs(const ops::Call& call, uint32_t asked) {
  const ops::TensorSpecs& specs = call.op->outputs;
  if (asked >> specs.size() != 0)
    refuse("the mask of wanted outputs is ", asked, ", but it has only ", specs.size());
  uint32_t usual = 0;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (call.outputs[i]) asked |= 1U << i;
    if ((specs[i].flags & ops::kOptional) == 0) usual |= 1U << i;
  }
  return asked != 0 ? asked : usual;
}

// Dense, in the memory order of the input that the result or the schema names, or of the first there is.
Value lay_out(const ops::Call& call, size_t index, const ops::Result& result, DType dtype) {
  const Shape& shape = result.shape;
  const auto first = std::find_if(call.inputs.begin(), call.inputs.end(),
                                  [](const auto& input) { return input.has_value(); });
  const auto named = result.like.value_or(static_cast<size_t>(call.op->outputs[index].like));
  const Value& like =
      call.input(call.inputs[named] ? named : static_cast<size_t>(first - call.inputs.begin()));
  const Layout layout = like.memory_order(is_image(call.op->outputs[index]));
  return {dtype, shape,
          dense_strides(shape, like.rank() == shape.size() && !result.is_row_major ? layout : Layout::NCHW),
          kFirstOutputSlot + index};
}

void bind_output(ops::Call& call, size_t index, const ops::Result& result) {
  const KernelsTensorSpec& spec = call.op->outputs[index];
  ops::MaybeValue& output = call.outputs[index];
  if (output) {
    output = call.as_bound(spec, std::move(*output));
  } else {
    output = lay_out(call, index, result, result.dtype == DType::any ? call.dtype : result.dtype);
    in_context([&] { return cat(spec.name, " ", call.as_written(spec, result.shape)); },
               [&] { output->dense_bytes(); });
  }
  ops::check_output(call, index, result);
}

void fill(Request& request, const ops::Op& op, const KernelsCall& given) {
  check_count(given.num_inputs, op.inputs, "inputs");
  check_count(given.num_outputs, op.outputs, "outputs");
  const char* first_name = nullptr;
  read_tensors(request, {given.inputs, given.num_inputs}, op.inputs, 0, first_name);
  read_tensors(request, {given.outputs, given.num_outputs}, op.outputs, kFirstOutputSlot, first_name);

  ops::Call& call = request.call;
  call = ops::bind(op, {request.tensors.begin(), request.tensors.begin() + kFirstOutputSlot},
                   {given.attrs, given.num_attrs});
  if (given.dtype != KERNELS_ANY_DTYPE && DType{given.dtype} != call.dtype) {
    refuse("the kernel was looked up for ", DType{given.dtype}, ", but the tensors are ", call.dtype);
  }
  request.run_attrs = take_run_attrs(call);
  std::copy_n(request.tensors.begin() + kFirstOutputSlot, call.outputs.size(), call.outputs.begin());
  infer_outputs(call, given.wanted);
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    ops::MaybeValue& output = request.tensors[kFirstOutputSlot + i];
    if (call.outputs[i] && !output) output = call.as_written(op.outputs[i], call.output(i));
  }
  request.description = describe(call);
}

}  // namespace

void check_count(size_t count, const ops::TensorSpecs& specs, const char* what) {
  if (count <= specs.size()) return;
  ops::Names names;
  for (const KernelsTensorSpec& spec : specs) names.emplace_back(spec.name);
  refuse("it has ", specs.size(), " ", what, " (", ops::join(names), "), but got ", count);
}

void infer_outputs(ops::Call& call, uint32_t wanted) {
  const bool chose_outputs = wanted != 0 || std::ranges::any_of(call.outputs, &ops::MaybeValue::has_value);
  call.wanted = wanted_outputs(call, wanted);
  const ops::Results results = call.op->infer(call);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].lacks != nullptr && !chose_outputs) call.wanted &= ~(1U << i);
    if ((call.wanted >> i & 1U) != 0) bind_output(call, i, results[i]);
  }
}

std::string describe(const ops::Call& call) {
  ops::Names inputs;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i]) continue;
    const KernelsTensorSpec& spec = call.op->inputs[i];
    const Value& input = call.input(i);
    inputs.push_back(cat(input.dtype, call.as_written(spec, input.shape)));
    if (is_image(spec)) inputs.back() += cat(" ", name_of(input.memory_order(true)));
  }
  return cat(call.op->name, "(", ops::join(inputs), ")");
}

void check_key(KernelsLayout layout, KernelsDType dtype) {
  if (layout < KERNELS_ALL_LAYOUT || layout > KERNELS_NHWC) refuse("unknown layout ", layout);
  if (dtype < KERNELS_ANY_DTYPE || dtype >= KERNELS_DTYPE_END) refuse("unknown dtype ", dtype);
}

CheckedCall::CheckedCall(const KernelsCall* given) {
  KernelsCall& call = *this;
  call = sized(&required(given, "the call"), "the call", call);
  options = &sized(options, "the options", extended_options_);
  required(op, "the op's name");
  if (num_inputs > 0) required(inputs, "the list of inputs");
  if (num_outputs > 0) required(outputs, "the list of outputs");
  if (num_attrs > 0) required(attrs, "the list of attributes");
  if (num_inputs > KERNELS_MAX_TENSORS || num_outputs > KERNELS_MAX_TENSORS ||
      num_attrs > KERNELS_MAX_ATTRS) {
    refuse(quote(op), ": no op has that many tensors or attributes");
  }
  check_key(layout, dtype);
  check_threads(options->threads);
  check_threads(options->lent_threads, "lent_threads");
}

Request read_request(const Registry& registry, const KernelsCall& call) {
  const ops::Op& op = registry.op(call.op);
  Request request;
  in_context([&] { return op.name; }, [&] { fill(request, op, call); });
  return request;
}

}  // namespace kernels::core
