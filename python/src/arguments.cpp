#include "arguments.hpp"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

namespace kernels::python {
namespace {

template <class Spec>
size_t index_of(const char* name, const Spec* specs, size_t count) {
  const auto matches = [&](const Spec& spec) {
    return *name == *spec.name && std::strcmp(name, spec.name) == 0;
  };
  return std::find_if(specs, specs + count, matches) - specs;
}

std::string names_of(const KernelsTensorSpec* specs, size_t count) {
  std::string names;
  for (size_t i = 0; i < count; ++i) names.append(i > 0 ? ", " : "").append(specs[i].name);
  return names;
}

bool is_list(nb::handle value) { return PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()); }

// A tuple, so that converting one item cannot change the others.
nb::tuple items_of(nb::handle sequence) {
  return nb::borrow<nb::tuple>(take(PySequence_Tuple(sequence.ptr())));
}

double real_of(nb::handle value, std::string_view name) {
  const double real = PyFloat_AsDouble(value.ptr());
  if (real != -1 || PyErr_Occurred() == nullptr) return real;
  PyErr_Clear();
  refuse(name, " must hold real numbers, but has a ", class_name(value));
}

int32_t flag_of(nb::handle value, std::string_view name) {
  if (PyBool_Check(value.ptr())) return static_cast<int32_t>(value.is(Py_True));
  if (nb::hasattr(value, "item")) return flag_of(call_python(value.attr("item")), name);
  return static_cast<int32_t>(count_of(value, name, 1));
}

}  // namespace

Arguments::Arguments(const KernelsSchema& schema, const Given& given, const Selection* planned) try
    : schema_(schema) {
  if (given.positional > schema.num_inputs) {
    refuse("got ", std::to_string(given.positional), " positional arguments, but its inputs are ",
           names_of(schema.inputs, schema.num_inputs), ". Attributes go by name");
  }
  call_.num_inputs = given.positional;
  std::copy_n(given.values, given.positional, given_inputs_.begin());
  if (planned != nullptr) named_ = *planned;

  for (size_t i = 0; i < given.named(); ++i) {
    const char* name = text_of(PyTuple_GetItem(given.names, i), "a keyword");
    const nb::handle value = given.values[given.positional + i];
    const std::string_view word = name;
    // An op's own attribute hides an option of the same name.
    const bool is_attribute = index_of(name, schema.attrs, schema.num_attrs) < schema.num_attrs;
    if (word == "out") {
      if (!value.is_none()) out_ = value;
    } else if (!is_attribute && take_input(name, value)) {
      continue;
    } else if (planned != nullptr && word != "stream") {
      refuse("a plan takes only its inputs, out and stream; ", word, " belongs to prepare");
    } else if (is_attribute ? !value.is_none() : !take_option(word, value)) {
      take_attribute(name, value);
    }
  }
  if (out_.is_valid()) place_outputs();

  const int64_t* next = integers_.data();
  for (KernelsAttr& attr : std::span(attrs_.data(), call_.num_attrs))
    attr.ints = std::exchange(next, next + attr.count);
  call_.op = schema.name;
  call_.attrs = attrs_.data();
  call_.options = &options_;
  call_.inputs = input_tensors_.data();
  call_.outputs = output_tensors_.data();
} catch (const Error& error) {
  throw Error(error.status(), std::string(schema.name) + ": " + error.what());
}

bool Arguments::take_input(const char* name, nb::handle value) {
  const size_t index = index_of(name, schema_.inputs, schema_.num_inputs);
  if (index == schema_.num_inputs) return false;
  if (given_inputs_[index].is_valid()) refuse("input ", name, " is given twice");
  given_inputs_[index] = value;
  call_.num_inputs = std::max(call_.num_inputs, index + 1);
  return true;
}

// None leaves an option at its default.
bool Arguments::take_option(std::string_view name, nb::handle value) {
  const bool given = !value.is_none();
  if (name == "backend") {
    call_.backend = optional_text_of(value, name);
  } else if (name == "kernel") {
    options_.kernel = optional_text_of(value, name);
  } else if (name == "layout") {
    if (given) check(kernels_parse_layout(text_of(value, name), &call_.layout));
  } else if (name == "outputs") {
    if (given) select_outputs(value);
  } else if (name == "threads") {
    if (given) options_.threads = static_cast<int32_t>(count_of(value, name, INT32_MAX));
  } else if (name == "allow_tf32") {
    if (given) options_.allow_tf32 = flag_of(value, name);
  } else if (name == "allow_winograd") {
    if (given) options_.allow_winograd = flag_of(value, name);
  } else if (name == "deterministic") {
    if (given) options_.allow_nondeterministic = 1 - flag_of(value, name);
  } else if (name == "constant_filter") {
    if (given) options_.constant_filter = flag_of(value, name);
  } else if (name == "workspace_limit") {
    if (given) options_.workspace_limit = count_of(value, name);
    options_.limit_workspace = static_cast<int32_t>(given);
  } else if (name == "stream") {
    if (given) stream_ = reinterpret_cast<void*>(count_of(value, name));
  } else {
    return false;
  }
  return true;
}

// The runtime checks the name, and the kind against the schema.
void Arguments::take_attribute(const char* name, nb::handle value, bool may_convert) {
  if (call_.num_attrs == attrs_.size()) refuse("no op has that many attributes");
  KernelsAttr attr{name, KERNELS_ATTR_INT};
  if (PyLong_Check(value.ptr())) {
    if (PyBool_Check(value.ptr())) attr.kind = KERNELS_ATTR_BOOL;
    attr.integer = integer_of(value, name);
  } else if (PyUnicode_Check(value.ptr())) {
    attr.kind = KERNELS_ATTR_STRING;
    attr.text = text_of(value, name);
  } else if (is_list(value) || PyRange_Check(value.ptr())) {
    constexpr size_t kLongest = 1 << 16;
    if (nb::len(value) > kLongest) refuse(name, " has more than ", std::to_string(kLongest), " entries");
    const nb::tuple items = items_of(value);
    const size_t index = index_of(name, schema_.attrs, schema_.num_attrs);
    const bool has_reals = index < schema_.num_attrs && schema_.attrs[index].kind == KERNELS_ATTR_FLOATS;
    attr.kind = has_reals ? KERNELS_ATTR_FLOATS : KERNELS_ATTR_INTS;
    attr.count = items.size();
    integers_.reserve(KERNELS_MAX_ATTRS);
    for (const nb::handle item : items)
      integers_.push_back(has_reals ? std::bit_cast<int64_t>(real_of(item, name)) : integer_of(item, name));
  } else if (PyFloat_Check(value.ptr())) {
    attr.kind = KERNELS_ATTR_FLOAT;
    attr.real = PyFloat_AsDouble(value.ptr());
  } else if (may_convert && nb::hasattr(value, "tolist")) {  // the scalars and vectors of array libraries
    return take_attribute(name, converted_.emplace_back(call_python(value.attr("tolist"))), false);
  } else if (PyIndex_Check(value.ptr()) != 0) {
    attr.integer = integer_of(value, name);
  } else if (!value.is_none()) {
    refuse(name, " is a ", class_name(value), ", but an attribute is a number, a str or a list of numbers");
  }
  attrs_[call_.num_attrs++] = attr;
}

void Arguments::select_outputs(nb::handle names) {
  const nb::tuple items = is_list(names) ? items_of(names) : nb::make_tuple(names);
  if (items.empty()) refuse("outputs names no output");
  for (const nb::handle item : items) {
    const char* name = text_of(item, "each entry of outputs");
    const size_t index = index_of(name, schema_.outputs, schema_.num_outputs);
    if (index == schema_.num_outputs) {
      refuse("unknown output \"", name, "\". It has: ", names_of(schema_.outputs, schema_.num_outputs));
    }
    if ((call_.wanted >> index & 1U) != 0) refuse("output ", name, " is named twice");
    call_.wanted |= 1U << index;
    named_.add(index);
  }
}

// `out` lines up with the outputs named or planned if it is as long, and otherwise with the schema's.
void Arguments::place_outputs() {
  const bool several = PyTuple_CheckExact(out_.ptr()) || PyList_Check(out_.ptr());  // a Spec is a tuple too
  const nb::tuple arrays = several ? items_of(out_) : nb::make_tuple(out_);
  if (arrays.size() > schema_.num_outputs) {
    refuse("out has ", std::to_string(arrays.size()), " entries, but its outputs are ",
           names_of(schema_.outputs, schema_.num_outputs));
  }
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].is_none()) continue;
    const size_t index = arrays.size() == named_.size ? named_.indices[i] : i;
    if (named_.size > 0 && std::find(named_.begin(), named_.end(), index) == named_.end()) {
      refuse("out gives ", schema_.outputs[index].name, ", which is not among the outputs asked for");
    }
    given_outputs_[index] = arrays[i];
    call_.num_outputs = std::max(call_.num_outputs, index + 1);
  }
  if (call_.num_outputs == 0 && named_.size == 0) refuse("out holds no array");
}

const Family* Arguments::read_tensors(Use use) {
  for (size_t i = 0; i < call_.num_inputs; ++i) {
    if (!given_inputs_[i].is_valid() || given_inputs_[i].is_none()) continue;
    const KernelsTensorSpec& spec = schema_.inputs[i];
    const bool keep = use == Use::describe && options_.constant_filter != 0 && !constant_filter_.is_valid() &&
                      (spec.flags & KERNELS_TENSOR_FILTER) != 0;
    if (!inputs_[i].read(given_inputs_[i], keep ? Use::keep : use, {schema_.name, spec.name}, stream_)) {
      return &inputs_[i].family();
    }
    if (keep) constant_filter_ = inputs_[i].keeper();
    input_tensors_[i] = inputs_[i].tensor();
  }
  for (size_t i = 0; i < call_.num_outputs; ++i) {
    if (!given_outputs_[i].is_valid()) continue;
    const std::string name = std::string("the output ") + schema_.outputs[i].name;
    outputs_[i].read(given_outputs_[i], use == Use::read ? Use::write : use, {schema_.name, name.c_str()},
                     stream_);
    output_tensors_[i] = outputs_[i].tensor();
  }
  return nullptr;
}

nb::object Arguments::run(const KernelsPlan& plan, const Selection& selection) {
  const auto* found = std::find_if(inputs_.begin(), inputs_.end(), [](const View& view) {
    return view.tensor() != nullptr && !view.family().is_spec;
  });
  const View* model = found != inputs_.end() ? found : nullptr;
  for (const size_t i : selection) {
    if (given_outputs_[i].is_valid()) continue;
    outputs_[i].allocate(*kernels_plan_output(&plan, i), model, {schema_.name, schema_.outputs[i].name},
                         stream_);
    output_tensors_[i] = outputs_[i].tensor();
  }

  KernelsRunOptions options{sizeof options, stream_.value_or(nullptr)};
  View workspace;
  auto bytes = static_cast<int64_t>(kernels_plan_workspace_bytes(&plan));
  // The heap would cost a tiny call a tenth of its time.
  std::array<std::byte, 4096> small;
  const bool on_host = model != nullptr && model->tensor()->device.device_type == kDLCPU;
  if (on_host && bytes <= std::ssize(small)) {
    options.workspace = {small.data(), 0};
    options.workspace_bytes = small.size();
  } else if (bytes > 0 && model != nullptr && !on_host && !model->family().empty.is_none()) {
    // Device memory is scarce, and the caller's library may have taken all of it for its own cache.
    workspace.allocate({nullptr, model->tensor()->device, 1, to_dlpack(DType::uint8), &bytes}, model,
                       {schema_.name, "the workspace"}, stream_);
    options.workspace = {workspace.tensor()->data, workspace.tensor()->byte_offset};
    options.workspace_bytes = bytes;
  }
  {
    const WithoutGil released;
    check(kernels_plan_run(&plan, call_.inputs, call_.num_inputs, call_.outputs, schema_.num_outputs,
                           &options));
  }

  const auto result = [&](size_t i) {
    return given_outputs_[i].is_valid() ? outputs_[i].written(given_outputs_[i]) : outputs_[i].result();
  };
  if (selection.size == 1) return result(selection.indices[0]);
  nb::list results;
  for (const size_t i : selection) results.append(result(i));
  return items_of(results);
}

}  // namespace kernels::python
