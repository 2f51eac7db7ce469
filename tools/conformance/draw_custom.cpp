#include <algorithm>
#include <sstream>
#include "conformance/sketch.hpp"

namespace kernels::conformance {
namespace {

constexpr int kGuesses = 2000;

Shape guess_shape(Random& random) {
  Shape shape(random.between(1, 5));
  for (int64_t& extent : shape) extent = random.between(1, 5);
  if (random.percent(50)) shape.back() = draw_channels(random);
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
      return {spec.name, random.pick({0.25, 0.5, 1.0, 2.0})};
    case KERNELS_ATTR_BOOL:
      return {spec.name, random.percent(50)};
    default:
      return {spec.name, guess_choice(random, spec.choices != nullptr ? spec.choices : "")};
  }
}

void guess_call(Random& random, const KernelsSchema& schema, Case& drawn) {
  drawn.inputs.clear();
  drawn.attrs.clear();
  const Shape first = guess_shape(random);
  for (const KernelsTensorSpec& spec : std::span(schema.inputs, schema.num_inputs)) {
    const Shape shape = drawn.inputs.empty() ? first : guess_related_shape(random, first);
    std::optional<Operand>& input = drawn.inputs.emplace_back();
    if ((spec.flags & KERNELS_TENSOR_OPTIONAL) != 0 && random.percent(40)) continue;
    const bool is_index = (spec.flags & KERNELS_TENSOR_INDEX) != 0;
    input = {spec.name, is_index ? random.pick({DType::int32, DType::int64}) : drawn.id.dtype, shape,
             dense_strides(shape)};
    input->fill = is_index ? Fill::positions : Fill::reals;
  }
  for (const KernelsAttrSpec& spec : std::span(schema.attrs, schema.num_attrs)) {
    if (spec.default_value == nullptr || random.percent(40)) drawn.attrs.push_back(guess_attr(random, spec));
  }
}

}  // namespace

void draw_custom(const Runtime& runtime, Random& random, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  drawn.accuracy = Accuracy::unknown;
  drawn.plane = 1;  // 0 is the only index that every op can be trusted to take
  std::string refusal = "its outputs are too large";
  for (int guess = 0; guess < kGuesses; ++guess) {
    guess_call(random, schema, drawn);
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

}  // namespace kernels::conformance
