// call, prepare, infer and explain. Each takes the op's name, a tuple of inputs and a dict of keywords.

#include <memory>

#include "arguments.hpp"

namespace kernels::python {
namespace {

using PlanHandle = std::unique_ptr<KernelsPlan, decltype(&kernels_plan_destroy)>;

struct Plan {
  PlanHandle handle;
  const KernelsSchema* schema;
  Selection selection;
};

const KernelsSchema& schema_of(nb::handle op) {
  const KernelsSchema* schema = nullptr;
  check(kernels_schema(runtime(), text_of(op, "the op's name"), &schema));
  return *schema;
}

PlanHandle plan_with(decltype(&kernels_prepare) prepare, const KernelsCall& call) {
  KernelsPlan* plan = nullptr;
  check(prepare(runtime(), &call, &plan));
  return {plan, kernels_plan_destroy};
}

nb::object call(nb::handle op, const nb::tuple& inputs, const nb::dict& keywords) {
  Arguments arguments(schema_of(op), inputs, keywords);
  if (const Family* family = arguments.read_tensors(Use::read)) return family->track(op, inputs, keywords);
  const PlanHandle plan = plan_with(kernels_prepare_cached, arguments.call());
  return arguments.run(*plan, arguments.selection(*plan));
}

Plan prepare(nb::handle op, const nb::tuple& inputs, const nb::dict& keywords) {
  const KernelsSchema& schema = schema_of(op);
  Arguments arguments(schema, inputs, keywords);
  arguments.read_tensors(Use::describe);
  PlanHandle plan = [&] {
    const nb::gil_scoped_release release;  // it may pack a filter
    return plan_with(kernels_prepare, arguments.call());
  }();
  const Selection selection = arguments.selection(*plan);
  return {std::move(plan), &schema, selection};
}

nb::object run(const Plan& plan, const nb::args& inputs, const nb::kwargs& keywords) {
  Arguments arguments(*plan.schema, inputs, keywords, &plan.selection);
  if (arguments.read_tensors(Use::read) != nullptr) {
    refuse(plan.schema->name, ": an input requires a gradient, which a plan does not record. ",
           "Use torch.no_grad(), detach it, or call the op by name");
  }
  return arguments.run(*plan.handle, plan.selection);
}

nb::dict infer(nb::handle op, const nb::tuple& inputs, const nb::dict& keywords) {
  const KernelsSchema& schema = schema_of(op);
  Arguments arguments(schema, inputs, keywords);
  arguments.read_tensors(Use::describe);
  nb::dict outputs;
  check(visit_all<size_t, const DLTensor*>(
      [&](auto visit, void* context) { return kernels_infer(runtime(), &arguments.call(), visit, context); },
      [&](size_t index, const DLTensor* output) {
        outputs[to_str(schema.outputs[index].name)] = describe(*output);
      }));
  return outputs;
}

// The steps, and the refusal that they end in, or None.
nb::tuple explain(nb::handle op, const nb::tuple& inputs, const nb::dict& keywords) {
  Arguments arguments(schema_of(op), inputs, keywords);
  arguments.read_tensors(Use::describe);
  nb::list steps;
  const KernelsStatus status = visit_all<const KernelsExplanation*>(
      [&](auto visit, void* context) {
        return kernels_explain(runtime(), &arguments.call(), visit, context);
      },
      [&](const KernelsExplanation* step) {
        steps.append(nb::make_tuple(step->depth, step->outcome, to_str(step->op), to_str(step->kernel),
                                    to_str(step->detail), name_of(Layout{step->layout}), step->priority,
                                    step->workspace_bytes));
      });
  if (status != KERNELS_DECLINED) check(status);
  return nb::make_tuple(steps, to_str(status == KERNELS_OK ? nullptr : kernels_last_error()));
}

}  // namespace

void bind_calls(nb::module_& module) {
  nb::class_<Plan>(module, "Plan", "A prepared call. It is immutable, and runs on several threads at once.")
      .def("__call__", run, "Run on inputs with the prepared shapes and strides. Also takes out and stream.")
      .def_prop_ro("summary",
                   [](const Plan& plan) { return to_str(kernels_plan_summary(plan.handle.get())); })
      .def_prop_ro("workspace_bytes",
                   [](const Plan& plan) { return kernels_plan_workspace_bytes(plan.handle.get()); })
      .def("__repr__", [](const Plan& plan) {
        return nb::str("<Plan of {}: {}>")
            .format(to_str(plan.schema->name), to_str(kernels_plan_summary(plan.handle.get())));
      });
  module.def("call", call, nb::arg().none(), nb::arg(), nb::arg());
  module.def("prepare", prepare, nb::arg().none(), nb::arg(), nb::arg());
  module.def("infer", infer, nb::arg().none(), nb::arg(), nb::arg());
  module.def("explain", explain, nb::arg().none(), nb::arg(), nb::arg());
}

}  // namespace kernels::python
