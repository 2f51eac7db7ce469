#include "conformance/custom_ops.hpp"

#include <algorithm>
#include <sstream>
#include "conformance/case_spec.hpp"
#include "conformance/numbers.hpp"

namespace kernels::conformance {
namespace {

constexpr int kGuesses = 2000;
constexpr int kGradientGuesses = 20;

Shape guess_shape(Random& random) {
  Shape shape(random.between(1, 5));
  for (int64_t& extent : shape) extent = random.between(1, 5);
  if (random.percent(50)) shape.back() = generate_channels(random);
  return shape;
}

// Most ops want inputs of one shape, or a vector as long as one of its axes.
Shape guess_related_shape(Random& random, const Shape& first) {
  if (random.percent(65)) return first;
  if (random.percent(70)) return {first[random.between(0, std::ssize(first) - 1)]};
  return guess_shape(random);
}

std::string guess_choice(Random& random, const char* choices) {
  std::vector<std::string> all;
  std::istringstream list(choices);
  for (std::string choice; std::getline(list, choice, '|');) all.push_back(choice);
  return all.empty() ? "" : all[random.between(0, std::ssize(all) - 1)];
}

Attr guess_attr(Random& random, const KernelsAttrSpec& spec) {
  switch (spec.kind) {
    case KERNELS_ATTR_INT:
      return {spec.name, random.between(0, 4)};
    case KERNELS_ATTR_INTS: {
      Shape values(random.between(1, 4));
      for (int64_t& value : values) value = random.between(random.percent(70) ? 1 : 0, 3);
      return {spec.name, values};
    }
    case KERNELS_ATTR_FLOAT:
    case KERNELS_ATTR_FLOATS:
      return {spec.name, random.pick({0.25, 0.5, 1.0, 2.0})};
    case KERNELS_ATTR_BOOL:
      return {spec.name, random.percent(50)};
    default:
      return {spec.name, guess_choice(random, spec.choices != nullptr ? spec.choices : "")};
  }
}

// Shapes that follow a pattern: like the first up to some input, and from there on all of one other shape.
// Filters fit the first, and it may be empty for an op that sees such inputs.
std::vector<Shape> guess_pattern(Random& random, const KernelsSchema& schema, bool may_be_empty) {
  Shape first = guess_shape(random);
  if (may_be_empty && random.percent(10)) first[random.between(0, std::ssize(first) - 1)] = 0;
  const Shape other = random.percent(25) ? Shape() : guess_related_shape(random, first);
  std::vector<Shape> shapes(random.between(1, static_cast<int64_t>(schema.num_inputs)), first);
  shapes.resize(schema.num_inputs, other);
  for (size_t i = 1; i < shapes.size() && first.size() > 2; ++i) {
    if ((schema.inputs[i].flags & KERNELS_TENSOR_FILTER) == 0) continue;
    shapes[i].assign(first.size(), random.pick({1, 3}));
    shapes[i][0] = shapes[i][1] = first[1];
  }
  return shapes;
}

// Those that the tensor's rules allow; none if it has no rule.
std::vector<DType> own_dtypes(const KernelsSchema& schema, const std::string& tensor, DType of_call) {
  DTypeSet dtypes;
  for (const KernelsRule& rule : rules_of(schema, KERNELS_RULE_DTYPES)) {
    if (tensor == rule.name) dtypes.bits |= rule.dtypes;
  }
  return (dtypes.contains(DType::any) ? dtypes | DTypeSet{of_call} : dtypes).list();
}

DType pick_dtype(Random& random, const std::vector<DType>& dtypes, DType otherwise) {
  return dtypes.empty() ? otherwise : dtypes[random.between(0, std::ssize(dtypes) - 1)];
}

// Wide integers beside data of another dtype are mostly positions or lengths, whatever their flags say.
Fill fill_of(const KernelsTensorSpec& spec, DType dtype, DType of_call) {
  const bool is_index = (spec.flags & KERNELS_TENSOR_INDEX) != 0 ||
                        (dtype != of_call && !is_floating(dtype) && size_of(dtype) >= 4);
  return is_index ? Fill::positions : Fill::reals;
}

// Without a `pattern`, each input's shape is guessed by itself.
void guess_call(Random& random, const KernelsSchema& schema, const std::vector<Shape>& pattern, Case& drawn) {
  drawn.inputs.clear();
  drawn.attrs.clear();
  const Shape first = pattern.empty() ? guess_shape(random) : pattern.front();
  for (const KernelsTensorSpec& spec : std::span(schema.inputs, schema.num_inputs)) {
    const Shape shape = drawn.inputs.empty() ? first
                        : pattern.empty()    ? guess_related_shape(random, first)
                                             : pattern[drawn.inputs.size()];
    std::optional<Operand>& input = drawn.inputs.emplace_back();
    if ((spec.flags & KERNELS_TENSOR_OPTIONAL) != 0 && random.percent(40)) continue;
    const DType dtype = pick_dtype(random, own_dtypes(schema, spec.name, drawn.id.dtype), drawn.id.dtype);
    input = {spec.name, dtype, shape, dense_strides(shape)};
    input->fill = fill_of(spec, dtype, drawn.id.dtype);
    input->has_data = input->size() > 0;
  }
  for (const KernelsAttrSpec& spec : std::span(schema.attrs, schema.num_attrs)) {
    if (is_run_time(schema, spec.name)) {
      drawn.attrs.emplace_back(spec.name, generate_run_time_value(random));
    } else if (spec.default_value == nullptr || random.percent(40)) {
      drawn.attrs.push_back(guess_attr(random, spec));
    }
  }
}

Case blank_case(const Runtime& runtime, const CaseId& id) {
  Case blank(runtime, id);
  blank.plane = 1;  // 0 is the only index that every op can be trusted to take
  return blank;
}

// Gives the case the inputs and attributes of a call that the op accepts.
void guess_accepted_call(const Runtime& runtime, Random& random, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  // The kernels listed for an op with a lowering include those of its parts.
  const bool is_lowered = std::ranges::any_of(
      runtime.kernels(drawn.id.op), [&](const KernelInfo& kernel) { return kernel.op != drawn.id.op; });
  const bool sees_empty = is_lowered || (schema.flags & KERNELS_OP_SEES_EMPTY) != 0;
  std::string refusal = "its outputs are too large";
  for (int guess = 0; guess < kGuesses + kGuesses / 4; ++guess) {
    // For an op that ABI 1.0 could define, patterns come last, so that it keeps the cases of version 0.1.
    const bool has_pattern =
        guess >= kGuesses || ((sees_empty || schema.num_inputs > 8) && random.percent(75));
    guess_call(random, schema, has_pattern ? guess_pattern(random, schema, sees_empty) : std::vector<Shape>(),
               drawn);
    try {
      const std::vector<Tensor> outputs =
          runtime.op(drawn.id.op).infer(descriptors(drawn.inputs, kHost), drawn.attrs);
      if (std::ranges::all_of(outputs,
                              [](const Tensor& out) { return !out || product(out.shape()) < 1e6; })) {
        return;
      }
    } catch (const Error& error) {
      refusal = error.what();
    }
  }
  throw Error(KERNELS_DECLINED, "could not guess a call that the op accepts; the last try: " + refusal);
}

bool accepts_outputs(const Runtime& runtime, const Case& drawn) {
  const std::array tensors{descriptors(drawn.inputs, kHost), descriptors(drawn.outputs, kHost)};
  const Arguments inputs(tensors[0]);
  const Arguments outputs(tensors[1]);
  const std::vector<KernelsAttr> attrs = raw_attrs(drawn.attrs);
  const KernelsCall call{.struct_size = sizeof call,
                         .op = drawn.id.op.c_str(),
                         .inputs = inputs.data(),
                         .num_inputs = inputs.size(),
                         .outputs = outputs.data(),
                         .num_outputs = outputs.size(),
                         .attrs = attrs.data(),
                         .num_attrs = attrs.size()};
  return kernels_infer(runtime.get(), &call, [](void*, size_t, const DLTensor*) {}, nullptr) == KERNELS_OK;
}

template <class Spec>
bool has_name(const Spec* specs, size_t count, const std::string& name) {
  return std::any_of(specs, specs + count, [&](const Spec& spec) { return name == spec.name; });
}

// Throws unless the forward call says what to give the gradient op.
void check_names(const KernelsSchema& forward, const KernelsSchema& gradient) {
  const auto need = [&](bool holds, const std::string& otherwise) {
    if (!holds) throw Error(KERNELS_DECLINED, otherwise + " of " + forward.name);
  };
  bool is_seeded = false;
  for (size_t i = 0; i < gradient.num_inputs; ++i) {
    const KernelsMeaning& meaning = gradient.input_meanings[i];
    const bool is_of_output = has_name(forward.outputs, forward.num_outputs, meaning.primal);
    is_seeded |= is_of_output && meaning.is_gradient != 0;
    need(is_of_output ||
             (meaning.is_gradient == 0 && has_name(forward.inputs, forward.num_inputs, meaning.primal)) ||
             (gradient.inputs[i].flags & KERNELS_TENSOR_OPTIONAL) != 0,
         std::string("the input ") + gradient.inputs[i].name + " matches no tensor");
  }
  need(is_seeded, "no input is named as the gradient of an output");
  need(std::any_of(gradient.output_meanings, gradient.output_meanings + gradient.num_outputs,
                   [&](const KernelsMeaning& meaning) {
                     return meaning.is_gradient != 0 &&
                            has_name(forward.inputs, forward.num_inputs, meaning.primal);
                   }),
       "no output is named as the gradient of an input");
  for (const KernelsAttrSpec& spec : std::span(gradient.attrs, gradient.num_attrs)) {
    need(spec.default_value != nullptr || has_name(forward.attrs, forward.num_attrs, spec.name),
         std::string("the attribute ") + spec.name + " is not one");
  }
}

// Throws if the gradient op refuses the call that matches the forward one.
GradientCall match_gradient(const Runtime& runtime, Case forward, const CaseId& id) {
  const KernelsSchema& of_forward = runtime.schema(forward.id.op);
  const KernelsSchema& schema = runtime.schema(id.op);
  std::vector<std::string> wanted;
  for (const KernelsTensorSpec& spec : std::span(of_forward.outputs, of_forward.num_outputs)) {
    const auto is_about_it = [&](const KernelsMeaning& meaning) {
      return std::string_view(meaning.primal) == spec.name;
    };
    if ((spec.flags & KERNELS_TENSOR_OPTIONAL) == 0 ||
        std::any_of(schema.input_meanings, schema.input_meanings + schema.num_inputs, is_about_it))
      wanted.emplace_back(spec.name);
  }
  infer_outputs(runtime, wanted, forward);

  Case gradient = blank_case(runtime, id);
  for (size_t i = 0; i < schema.num_inputs; ++i) {
    const KernelsMeaning& meaning = schema.input_meanings[i];
    const Operand* like = meaning.is_gradient != 0 ? nullptr : find_operand(forward.inputs, meaning.primal);
    if (like == nullptr) like = find_operand(forward.outputs, meaning.primal);
    std::optional<Operand>& input = gradient.inputs.emplace_back();
    if (like == nullptr) continue;
    input = *like;
    input->name = schema.inputs[i].name;
    input->meaning = meaning;
    input->fill = fill_of(schema.inputs[i], input->dtype, id.dtype);
  }
  for (const Attr& attr : forward.attrs) {
    if (has_name(schema.attrs, schema.num_attrs, attr.name)) gradient.attrs.push_back(attr);
  }
  wanted.clear();
  for (size_t i = 0; i < schema.num_outputs; ++i) {
    const KernelsMeaning& meaning = schema.output_meanings[i];
    const Operand* primal = meaning.is_gradient != 0 ? find_operand(forward.inputs, meaning.primal) : nullptr;
    if (primal != nullptr && kFloats.contains(primal->dtype)) wanted.emplace_back(schema.outputs[i].name);
  }
  if (wanted.empty()) throw Error(KERNELS_DECLINED, "no input with a gradient holds real numbers");
  infer_outputs(runtime, wanted, gradient);
  for (const auto& output : gradient.outputs) {
    if (output && output->shape != find_operand(forward.inputs, output->meaning.primal)->shape) {
      throw Error(KERNELS_DECLINED, output->name + " lacks the shape of " + output->meaning.primal);
    }
  }
  return {std::move(forward), std::move(gradient)};
}

}  // namespace

void generate_custom(const Runtime& runtime, Random& random, Case& drawn) {
  drawn = blank_case(runtime, drawn.id);
  try {
    guess_accepted_call(runtime, random, drawn);
  } catch (const Error&) {
    // A gradient's shapes may be too closely tied to guess, and yet follow from those of its forward call.
    if (drawn.schema->gradient_of == nullptr) throw;
    drawn = generate_gradient_call(runtime, random, drawn.id).gradient;
    drawn.outputs.clear();
  }
}

void generate_output_dtypes(const Runtime& runtime, Random& random, Case& drawn) {
  for (auto& output : drawn.outputs) {
    if (!output) continue;
    const DType inferred = output->dtype;
    output->dtype =
        pick_dtype(random, own_dtypes(runtime.schema(drawn.id.op), output->name, drawn.id.dtype), inferred);
    if (output->dtype != inferred && !accepts_outputs(runtime, drawn)) output->dtype = inferred;
  }
}

double generate_run_time_value(Random& random) { return random.pick({0.125, 0.25, 0.5, 0.75}); }

GradientCall generate_gradient_call(const Runtime& runtime, Random& random, const CaseId& gradient) {
  Case forward = blank_case(runtime, {runtime.schema(gradient.op).gradient_of, gradient.dtype});
  check_names(runtime.schema(forward.id.op), runtime.schema(gradient.op));
  for (int guess = 1;; ++guess) {
    guess_accepted_call(runtime, random, forward);
    try {
      return match_gradient(runtime, forward, gradient);
    } catch (const Error& error) {
      if (guess == kGradientGuesses) throw Error(KERNELS_DECLINED, error.what());
    }
  }
}

}  // namespace kernels::conformance
