#include "ops/op.hpp"

#include <algorithm>

#include "ops/attributes.hpp"
#include "ops/meanings.hpp"
#include "ops/rules.hpp"

namespace kernels::ops {
namespace {

size_t attr_index(const Call& call, std::string_view name) {
  const auto found =
      std::find_if(call.attrs.begin(), call.attrs.end(), [&](const Attr& attr) { return attr.name == name; });
  return static_cast<size_t>(found - call.attrs.begin());
}

void check_inputs(Call& call) {
  const char* first = nullptr;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const KernelsTensorSpec& spec = call.op->inputs[i];
    if (!call.inputs[i]) {
      if ((spec.flags & kOptional) == 0) refuse("input ", i, " (", spec.name, ") is missing");
      continue;
    }
    const DType dtype = call.input(i).dtype;
    if (own_dtypes(*call.op, spec).bits != 0) continue;
    if (first == nullptr) {
      first = spec.name;
      call.dtype = dtype;
    } else if (dtype != call.dtype) {
      refuse("mixed dtypes: ", first, " is ", call.dtype, ", but ", spec.name, " is ", dtype);
    }
  }
  if (call.dtype == DType::any) refuse("no input gives the call a dtype");
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i]) continue;
    const DTypeSet allowed = allowed_dtypes(call, call.op->inputs[i]);
    if (!allowed.contains(call.input(i).dtype)) {
      Names names;
      for (const DType dtype : allowed.list()) names.emplace_back(name_of(dtype));
      refuse(call.op->inputs[i].name, " must be ", join(names, " or "), ", not ", call.input(i).dtype);
    }
  }
}

void apply_data_format(Call& call) {
  if (!call.has_attr("data_format")) return;
  const std::string& format = call.attr("data_format").text;
  call.channels_last = std::ranges::any_of(std::array{"NHWC", "NDHWC", "NLC", "NWC"}, [&](const char* name) {
    return equal_ignoring_case(format, name);
  });
  if (call.attr("data_format").kind == KERNELS_ATTR_STRING) call.set({"data_format", "NCHW"});
  for (size_t i = 0; call.channels_last && i < call.inputs.size(); ++i) {
    if (call.inputs[i] && (call.op->inputs[i].flags & kImage) != 0) {
      call.inputs[i] = call.input(i).channels_to_front();
    }
  }
}

int64_t resolved_axis(const Call& call, std::string_view attr, int64_t axis) {
  const int64_t rank = std::max<int64_t>(std::ssize(call.input(0).shape), 1);
  if (axis < -rank || axis >= rank) refuse(attr, ": ", call.describe_input(0), " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace

bool Call::has_attr(std::string_view name) const { return attr_index(*this, name) < attrs.size(); }
const Attr& Call::attr(std::string_view name) const { return attrs.at(attr_index(*this, name)); }
bool Call::is_scalar(std::string_view name) const { return (scalars >> attr_index(*this, name) & 1U) != 0; }

void Call::set(Attr attr) {
  const size_t index = attr_index(*this, attr.name);
  attrs.at(index) = std::move(attr);
}

Shape Call::as_written(const KernelsTensorSpec& spec, const Shape& shape) const {
  if (!channels_last || (spec.flags & kImage) == 0) return shape;
  return Value{dtype, shape, shape}.channels_to_back().shape;
}

Value Call::as_written(const KernelsTensorSpec& spec, Value tensor) const {
  return channels_last && (spec.flags & kImage) != 0 ? tensor.channels_to_back() : std::move(tensor);
}

Value Call::as_bound(const KernelsTensorSpec& spec, Value tensor) const {
  return channels_last && (spec.flags & kImage) != 0 ? tensor.channels_to_front() : std::move(tensor);
}

std::string Call::describe_input(size_t i) const {
  return cat(op->inputs[i].name, " ", as_written(op->inputs[i], input(i).shape));
}

void add_op(OpTable& table, Op op) {
  for (const KernelsAttrSpec& spec : op.attrs) op.defaults.push_back(parse_default(spec));
  read_rules(op);
  Op& added = table.emplace_back(std::move(op));
  added.schema =
      plugin::schema(added.name.c_str(), added.doc.c_str(), added.inputs, added.outputs, added.attrs,
                     added.gradient.empty() ? nullptr : added.gradient.c_str(), added.rules,
                     (added.pass ? KERNELS_OP_PASS : 0) | (added.sees_empty ? KERNELS_OP_SEES_EMPTY : 0) |
                         (added.linear ? KERNELS_OP_LINEAR : 0));
  added.schema.accuracy = added.accuracy;
  added.schema.spatial_rank = static_cast<int32_t>(added.spatial_rank);
}

const OpTable& builtin_ops() {
  // Never destroyed: a plan may still run while the process exits.
  static const OpTable* const table = [] {
    auto ops = std::make_unique<OpTable>();
    const auto add_family = [&](const char* family, std::initializer_list<void (*)(OpTable&)> parts) {
      const size_t first = ops->size();
      for (const auto add : parts) add(*ops);
      for (size_t i = first; i < ops->size(); ++i) (*ops)[i].schema.family = family;
    };
    add_family("convolution", {add_convolution_ops, add_convolution_passes});
    add_family("pooling", {add_pooling_ops, add_pooling_passes, add_unpool_ops});
    add_family("patches", {add_patch_ops});
    add_family("slice", {add_slice_ops});
    add_family("normalization", {add_normalization_ops});
    const size_t released = ops->size();
    add_family("normalization", {add_layer_norm_ops});
    add_family("elementwise", {add_elementwise_ops, add_binary_ops, add_elementwise_passes});
    add_family("cast", {add_cast_ops});
    add_family("reduction", {add_reduction_ops});
    add_family("softmax", {add_softmax_ops});
    add_family("matmul", {add_matmul_ops});
    add_family("resampling", {add_resampling_ops});
    add_family("rearranging", {add_rearranging_ops, add_padding_ops});
    for (size_t i = released; i < ops->size(); ++i) {
      Op& op = (*ops)[i];
      op.yields_name = !op.pass && op.feature == nullptr;
    }
    describe_ops(*ops);
    return ops.release();
  }();
  return *table;
}

Call bind(const Op& op, std::vector<MaybeValue> inputs, std::span<const KernelsAttr> attrs) {
  Call call;
  call.op = &op;
  call.inputs = std::move(inputs);
  call.inputs.resize(op.inputs.size());
  call.outputs.resize(op.outputs.size());
  check_inputs(call);
  bind_attrs(call, attrs);
  apply_data_format(call);
  return call;
}

const char* numbered_name(const char* prefix, size_t number) {
  static auto* const names = new std::deque<std::string>();
  return names->emplace_back(prefix + std::to_string(number)).c_str();
}

Names numbered_names(const char* prefix, size_t count) {
  Names names;
  while (names.size() < count) names.push_back(cat(prefix, names.size()));
  return names;
}

size_t read_axis(Call& call, const char* name) {
  const int64_t axis = resolved_axis(call, name, call.attr(name).integer);
  call.set({name, axis});
  return static_cast<size_t>(axis);
}

Shape read_axes(Call& call, const char* name) {
  const Shape& given = call.attr(name).ints;
  Shape axes;
  for (const int64_t axis : given) {
    const int64_t resolved = resolved_axis(call, cat(name, " ", given), axis);
    if (std::ranges::count(axes, resolved) > 0) refuse(name, " ", given, " repeats axis ", resolved);
    axes.push_back(resolved);
  }
  call.set({name, axes});
  return axes;
}

Results same_shapes(Call& call) {
  expect_shapes(call, std::vector(call.inputs.size(), call.input(0).shape));
  return {{call.input(0).shape}};
}

void refuse_shape(const Call& call, size_t input, const Shape& expected, const std::string& message) {
  throw ShapeMismatch(message, input, call.as_written(call.op->inputs[input], expected));
}

void expect_shapes(const Call& call, const std::vector<Shape>& shapes) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (call.inputs[i] && call.input(i).shape != shapes[i]) {
      const Shape expected = call.as_written(call.op->inputs[i], shapes[i]);
      refuse_shape(call, i, shapes[i], cat(call.describe_input(i), " must have shape ", expected));
    }
  }
}

void check_output(const Call& call, size_t index, const Result& result) {
  const KernelsTensorSpec& spec = call.op->outputs[index];
  if (result.lacks != nullptr) refuse("there is no ", spec.name, " without ", result.lacks);
  const Value& output = call.output(index);
  const Shape shape = call.as_written(spec, output.shape);
  const DType dtype = result.dtype == DType::any ? call.dtype : result.dtype;
  if (output.shape != result.shape)
    refuse(spec.name, " ", shape, " must have shape ", call.as_written(spec, result.shape));
  if (output.dtype != dtype)
    refuse("mixed dtypes: ", spec.name, " is ", output.dtype, ", but must be ", dtype);
  if (!output.strides_nest()) {
    refuse(spec.name, " ", shape, " has strides ", call.as_written(spec, output.strides),
           ", which do not nest: its elements may overlap");
  }
}

}  // namespace kernels::ops
