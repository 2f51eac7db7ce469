#include "core/src/plugin_op.hpp"

#include <algorithm>

#include "core/src/host.hpp"
#include "core/src/request.hpp"
#include "core/src/status.hpp"
#include "core/src/threads.hpp"
#include "ops/attributes.hpp"
#include "ops/rules.hpp"

namespace kernels::core {
namespace {

using ops::MaybeValue;
using ops::Value;

// A call as the plugin's functions see it: descriptors with no device and no data, each known by its address.
class ShownCall {
 public:
  ShownCall(const ops::Call& call, bool with_outputs) : attrs_(raw_attrs(call.attrs)) {
    for (const MaybeValue& input : call.inputs) inputs_.push_back(input ? show(*input, false) : nullptr);
    for (const MaybeValue& output : call.outputs) {
      if (with_outputs) outputs_.push_back(output ? show(*output, true) : nullptr);
    }
    problem_ = {.struct_size = sizeof problem_,
                .op = call.op->name.c_str(),
                .layout = KERNELS_NCHW,
                .dtype = static_cast<KernelsDType>(call.dtype),
                .device = kHost,
                .inputs = inputs_.data(),
                .num_inputs = inputs_.size(),
                .outputs = outputs_.data(),
                .num_outputs = outputs_.size(),
                .attrs = attrs_.data(),
                .num_attrs = attrs_.size(),
                .threads = 1,
                .host = &default_host(),
                .thread_pool = &kSerialPool};
  }

  struct Shown {
    Value value;
    bool writable;
    DLTensor descriptor = {};
  };

  const KernelsProblem* problem() const { return &problem_; }

  const DLTensor* show(const Value& value, bool writable) {
    Shown& shown = shown_.emplace_back(Shown{value, writable});
    shown.descriptor = shown.value.descriptor(kHost);
    shown.descriptor.data = nullptr;
    shown.descriptor.byte_offset = 0;
    return &shown.descriptor;
  }

  const Shown& find(const DLTensor* descriptor) const {
    const auto found =
        std::ranges::find(shown_, descriptor, [](const Shown& shown) { return &shown.descriptor; });
    if (found == shown_.end()) refuse("a tensor is not one of the problem's, a temporary or a view");
    return *found;
  }

 private:
  std::deque<Shown> shown_;
  std::vector<const DLTensor*> inputs_, outputs_;
  std::vector<KernelsAttr> attrs_;
  KernelsProblem problem_;
};

// What stands behind a KernelsLowering. It checks what the plugin emits as a caller's call is checked.
class PluginLowering {
 public:
  PluginLowering(const ops::Call& call, ops::Lowering& lowering)
      : call_(call), op_(*call.op), shown_(call, true), lowering_(lowering) {}

  void run(const KernelsOp& op) {
    const KernelsLowering table{sizeof table, this, Entry<&PluginLowering::emit>::call,
                                Entry<&PluginLowering::temporary>::call, Entry<&PluginLowering::view>::call};
    KernelsMessage why;
    const KernelsStatus status =
        try_plugin(why, [&](KernelsMessage* message) { return op.lower(shown_.problem(), &table, message); });
    // Whatever the plugin made of it, a failure has left the plan incomplete.
    if (failure_) std::rethrow_exception(failure_);
    if (status != KERNELS_OK) throw_plugin_failure(status, why);
    for (size_t i = 0; i < call_.outputs.size(); ++i) {
      if (call_.outputs[i] && !has_slot(written_, call_.output(i).slot)) {
        fail(KERNELS_FAILED, "the lowering of ", op_.name, " never writes ", op_.outputs[i].name);
      }
    }
  }

 private:
  // A member function in the form that the table has.
  template <auto kFunction>
  struct Entry;
  template <class... Arguments, void (PluginLowering::*kFunction)(Arguments...)>
  struct Entry<kFunction> {
    static KernelsStatus call(void* context, Arguments... arguments, KernelsMessage* why) {
      auto& self = *static_cast<PluginLowering*>(context);
      return plugin::guarded(why, [&] { self.noting_failure([&] { (self.*kFunction)(arguments...); }); });
    }
  };

  void noting_failure(const std::function<void()>& body) try {
    in_context([&] { return cat("the lowering of ", op_.name); }, body);
  } catch (...) {
    if (!failure_) failure_ = std::current_exception();
    throw;
  }

  void emit(const char* name, const DLTensor* const* inputs, size_t num_inputs,
            const DLTensor* const* outputs, size_t num_outputs, const KernelsAttr* attrs, size_t num_attrs) {
    if (std::ranges::count(op_.needs[0], &required(name, "the part's name")) == 0) {
      refuse(quote(name), " is not among its parts: ", ops::join(op_.needs[0]));
    }
    const ops::Op& part = lowering_.op(name);
    in_context([&] { return part.name; },
               [&] {
                 const std::vector<MaybeValue> read = values(inputs, num_inputs, part.inputs, false);
                 const std::vector<MaybeValue> written = values(outputs, num_outputs, part.outputs, true);
                 check_apart(part, read, written);
                 for (const MaybeValue& output : written) written_ |= output ? SlotSet{1} << output->slot : 0;
                 if (part.random_attr != nullptr && !part.pass && op_.random_attr == nullptr) {
                   refuse("its ", part.random_attr, " comes with each run, so ", op_.name,
                          " needs that attribute too");
                 }
                 if (num_attrs > 0) required(attrs, "the list of attributes");
                 lowering_.emit(name, read, written, ops::read_attrs(part, {attrs, num_attrs}));
               });
  }

  void temporary(const DLTensor* like, const DLTensor** tensor) {
    const Value value = ops::read_tensor(required(like, "the descriptor"), "the temporary");
    required(tensor, "the place for the tensor") = shown_.show(lowering_.temporary(value, value.dtype), true);
  }

  void view(const DLTensor* base, const DLTensor* like, int64_t offset, const DLTensor** tensor) {
    const ShownCall::Shown& whole = shown_.find(base);
    DLTensor form = required(like, "the descriptor");
    form.dtype = base->dtype;
    const Value read = ops::read_tensor(form, "the view");
    const int64_t start = ops::checked_multiply(offset, static_cast<int64_t>(size_of(read.dtype)));
    const ops::ByteRange inner = read.byte_range(), outer = whole.value.byte_range();
    if (!read.empty() && (start + inner.begin < outer.begin || start + inner.end > outer.end)) {
      refuse("the view ", read.shape, " with strides ", read.strides, " at offset ", offset,
             " leaves its base ", whole.value.shape);
    }
    const Value value{
        read.dtype,          read.shape, read.strides, whole.value.slot, whole.value.byte_offset + start,
        whole.value.constant};
    required(tensor, "the place for the tensor") = shown_.show(value, whole.writable);
  }

  std::vector<MaybeValue> values(const DLTensor* const* tensors, size_t count, const ops::TensorSpecs& specs,
                                 bool written) const {
    if (count > specs.size())
      refuse("it has ", specs.size(), written ? " outputs" : " inputs", ", but got ", count);
    std::vector<MaybeValue> found(count);
    for (size_t i = 0; i < count; ++i) {
      if ((&required(tensors, "a list of tensors"))[i] == nullptr) continue;
      const ShownCall::Shown& shown = shown_.find(tensors[i]);
      if (written && !shown.writable) refuse(specs[i].name, " would overwrite an input of ", op_.name);
      found[i] = shown.value;
    }
    return found;
  }

  static void check_apart(const ops::Op& part, const std::vector<MaybeValue>& inputs,
                          const std::vector<MaybeValue>& outputs) {
    const auto meet = [](const MaybeValue& a, const MaybeValue& b) {
      return a && b && a->slot == b->slot && ops::may_overlap(*a, *b, b->byte_offset - a->byte_offset);
    };
    for (size_t i = 0; i < outputs.size(); ++i) {
      for (size_t j = 0; j < inputs.size(); ++j) {
        if (!meet(outputs[i], inputs[j]) || (part.inputs[j].flags & ops::kShapeOnly) != 0) continue;
        const bool same =
            outputs[i]->byte_offset == inputs[j]->byte_offset && outputs[i]->has_form_of(*inputs[j]);
        if (!same || !ops::may_alias(part, i, j))
          refuse(part.outputs[i].name, " overlaps ", part.inputs[j].name);
      }
      for (size_t j = 0; j < i; ++j) {
        if (meet(outputs[i], outputs[j])) refuse(part.outputs[i].name, " overlaps ", part.outputs[j].name);
      }
    }
  }

  const ops::Call& call_;
  const ops::Op& op_;
  ShownCall shown_;
  ops::Lowering& lowering_;
  SlotSet written_ = 0;
  std::exception_ptr failure_;
};

DType proposed_dtype(const ops::Call& call, size_t output) {
  const DTypeSet allowed = ops::allowed_dtypes(call, call.op->outputs[output]);
  if (call.outputs[output] && allowed.contains(call.output(output).dtype)) return call.output(output).dtype;
  return allowed.contains(call.dtype) || allowed.list().empty() ? call.dtype : allowed.list().front();
}

}  // namespace

ops::Results infer_in_plugin(const KernelsOp& op, const ops::Call& call) {
  std::vector<KernelsShape> shapes;
  shapes.reserve(call.outputs.size());
  for (size_t i = 0; i < call.outputs.size(); ++i) {
    shapes.push_back({static_cast<KernelsDType>(proposed_dtype(call, i)), -1, {}});
  }
  const ShownCall shown(call, false);
  call_plugin([&](KernelsMessage* why) { return op.infer(shown.problem(), shapes.data(), why); });

  ops::Results results;
  for (const KernelsShape& shape : shapes) {
    const KernelsTensorSpec& spec = call.op->outputs[results.size()];
    const DType dtype{shape.dtype};
    const bool valid =
        shape.rank >= 0 && shape.rank <= KERNELS_MAX_RANK && size_of(dtype) > 0 &&
        std::all_of(shape.extents, shape.extents + shape.rank, [](int64_t extent) { return extent >= 0; });
    if (!valid) fail(KERNELS_FAILED, "its plugin gave no valid shape for ", spec.name);
    if (ops::own_dtypes(*call.op, spec).bits != 0 && !ops::allowed_dtypes(call, spec).contains(dtype)) {
      fail(KERNELS_FAILED, "its plugin gave ", spec.name, " the dtype ", dtype,
           ", which its rules do not allow");
    }
    results.push_back({Shape(shape.extents, shape.extents + shape.rank), dtype});
  }
  return results;
}

void lower_in_plugin(const KernelsOp& op, const ops::Call& call, ops::Lowering& lowering) {
  PluginLowering(call, lowering).run(op);
}

}  // namespace kernels::core
