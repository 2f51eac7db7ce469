// call, prepare, infer, explain and the functions of single ops. They use Python's vectorcall convention
// directly: the tuple and dict of *args and **kwargs would cost a tiny call a fifth of its time.

#include <memory>

#include "arguments.hpp"

namespace kernels::python {
namespace {

using PlanHandle = std::unique_ptr<KernelsPlan, decltype(&kernels_plan_destroy)>;

struct Plan {
  // A constant filter is known by its address, which no other array may get while the plan lives.
  nb::object filter;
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

nb::object call(const KernelsSchema& schema, const Given& given) {
  Arguments arguments(schema, given);
  if (const Family* family = arguments.read_tensors(Use::read)) {
    const nb::object tracked = call_python(family->track, to_str(schema.name));
    return take(
        call_or_sleep(PyObject_Vectorcall, tracked.ptr(), given.values, given.positional, given.names));
  }
  const PlanHandle plan = plan_with(kernels_prepare_cached, arguments.call());
  return arguments.run(*plan, arguments.selection(*plan));
}

nb::object prepare(const KernelsSchema& schema, const Given& given) {
  Arguments arguments(schema, given);
  arguments.read_tensors(Use::describe);
  PlanHandle plan = [&] {
    const WithoutGil released;  // it may pack a filter
    return plan_with(kernels_prepare, arguments.call());
  }();
  const Selection selection = arguments.selection(*plan);
  return nb::cast(Plan{arguments.constant_filter(), std::move(plan), &schema, selection});
}

nb::object run(const Plan& plan, const Given& given) {
  Arguments arguments(*plan.schema, given, &plan.selection);
  if (arguments.read_tensors(Use::read) != nullptr) {
    refuse(plan.schema->name,
           ": an input requires a gradient or is being traced, and a plan records neither. ",
           "Call the op by name, or for a gradient use torch.no_grad() or detach the input");
  }
  return arguments.run(*plan.handle, plan.selection);
}

nb::object infer(const KernelsSchema& schema, const Given& given) {
  Arguments arguments(schema, given);
  arguments.read_tensors(Use::describe);
  nb::object outputs = nb::dict();
  check(visit_all<size_t, const DLTensor*>(
      [&](auto visit, void* context) { return kernels_infer(runtime(), &arguments.call(), visit, context); },
      [&](size_t index, const DLTensor* output) {
        outputs[to_str(schema.outputs[index].name)] = describe(*output);
      }));
  return outputs;
}

// A list of (output, the fields of one axis's rule), in the order of the axes.
nb::object infer_axes(const KernelsSchema& schema, const Given& given) {
  Arguments arguments(schema, given);
  arguments.read_tensors(Use::describe);
  nb::list rules;
  check(visit_all<size_t, size_t, const KernelsAxisRule*>(
      [&](auto visit, void* context) {
        return kernels_infer_axes(runtime(), &arguments.call(), visit, context);
      },
      [&](size_t output, size_t /*axis*/, const KernelsAxisRule* rule) {
        rules.append(nb::make_tuple(to_str(schema.outputs[output].name), rule->input, rule->axis, rule->scale,
                                    rule->offset, rule->divisor, rule->held_inputs, rule->held_axes,
                                    rule->aligned_inputs, rule->windowed_inputs, rule->step, rule->first,
                                    rule->span, rule->period));
      }));
  return rules;
}

// The steps, and the refusal that they end in, or None.
nb::object explain(const KernelsSchema& schema, const Given& given) {
  Arguments arguments(schema, given);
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

// The bodies that Python's calls reach. `self` is the function's module.
using Body = nb::object(PyObject* self, Given given);

template <auto body>
nb::object by_name(PyObject* /*self*/, Given given) {
  const KernelsSchema& schema = schema_of(given.take_first());
  return body(schema, given);
}

nb::object on_plan(PyObject* self, Given given) {
  return run(nb::cast<const Plan&>(nb::handle(self)), given);
}

const KernelsSchema*& schema_in(PyObject* module) {
  return *static_cast<const KernelsSchema**>(PyModule_GetState(module));
}

nb::object as_op(PyObject* self, Given given) { return call(*schema_in(self), given); }

template <Body body>
PyObject* entry(PyObject* self, PyObject* const* values, Py_ssize_t positional, PyObject* names) noexcept {
  try {
    return body(self, {values, static_cast<size_t>(positional), names}).release().ptr();
  } catch (nb::python_error& error) {
    error.restore();
  } catch (const Error& error) {
    set_error(error);
  } catch (const std::bad_alloc&) {
    set_error({KERNELS_OUT_OF_MEMORY, "out of memory"});
  } catch (const std::exception& error) {
    set_error({KERNELS_FAILED, error.what()});
  }
  return nullptr;
}

// Python does not own a function's definition, so that is never freed.
template <Body body>
PyMethodDef* define(const char* name, const char* doc) {
  return new PyMethodDef{name, reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(entry<body>)),
                         METH_FASTCALL | METH_KEYWORDS, doc};
}

// A function of the package.
template <Body body>
nb::object make_function(const char* name, const char* doc, nb::handle self) {
  return take(PyCFunction_NewEx(define<body>(name, doc), self.ptr(), nb::str("libkernels").ptr()));
}

// The schema sits in a module of its own, since only a function bound to a module is pickled by its name.
nb::object function_of(nb::handle op, nb::handle doc) {
  static PyModuleDef holder{PyModuleDef_HEAD_INIT, "libkernels", nullptr, sizeof(void*)};
  const nb::object module = take(PyModule_Create(&holder));
  const KernelsSchema& schema = *(schema_in(module.ptr()) = &schema_of(op));
  return make_function<as_op>(schema.name, text_of(doc.inc_ref(), "the docstring"), module);
}

constexpr const char* kCallDoc = R"(call(op, /, *inputs, **keywords)
--

Run an op, and return its output, or a tuple of several, as the first input's kind of array.

Inputs are DLPack arrays, or None for an absent one. Keywords are inputs, the op's attributes, or:

out: an array to write to, or a tuple of them with None for an output to skip.
outputs: the names of the outputs to compute, in the order to return them.
backend: by default, the one that claims the arrays' device.
layout: "NCHW" or "NHWC", to pack the tensors to it.
kernel: the name of a kernel to try first.
threads, workspace_limit (bytes), allow_tf32 (False), allow_winograd (False), deterministic (True).
stream: a device stream's handle; by default the current stream of the arrays' library.)";

}  // namespace

void bind_calls(nb::module_& module) {
  const auto summary = [](const Plan& plan) { return to_str(kernels_plan_summary(plan.handle.get())); };
  nb::class_<Plan> plan(module, "Plan",
                        "A prepared call. It is immutable, and runs on several threads at once.");
  plan.def_prop_ro("summary", summary)
      .def_prop_ro("workspace_bytes",
                   [](const Plan& self) { return kernels_plan_workspace_bytes(self.handle.get()); })
      .def_prop_ro("memory_bytes",
                   [](const Plan& self) {
                     const KernelsPlanMemory memory = kernels_plan_memory(self.handle.get());
                     return memory.own_bytes + memory.shared_bytes;
                   })
      .def("__repr__", [=](const Plan& self) {
        return nb::str("<Plan of {}: {}>").format(to_str(self.schema->name), summary(self));
      });
  const char* doc = "Run on inputs with the prepared shapes and strides. Also takes out and stream.";
  plan.attr("__call__") =
      take(PyDescr_NewMethod(reinterpret_cast<PyTypeObject*>(plan.ptr()), define<on_plan>("__call__", doc)));

  module.attr("call") = make_function<by_name<call>>("call", kCallDoc, module);
  module.attr("prepare") = make_function<by_name<prepare>>("prepare", nullptr, module);
  module.attr("infer") = make_function<by_name<infer>>("infer", nullptr, module);
  module.attr("infer_axes") = make_function<by_name<infer_axes>>("infer_axes", nullptr, module);
  module.attr("explain") = make_function<by_name<explain>>("explain", nullptr, module);
  module.def("function_of", function_of);
}

}  // namespace kernels::python
