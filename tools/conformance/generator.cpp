// Turns a family's spec into a call of any of its ops: which tensors, in which views, with which options.
#include <algorithm>
#include <numeric>
#include "conformance/custom_ops.hpp"
#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

// The reference is slow, so most cases are small. The large ones are there to be split across threads.
struct Budget {
  double elements;
  double work;
  double least_share;

  bool admits(const CaseSpec& spec) const {
    const double share = std::max(spec.elements / elements, spec.work / work);
    return share >= least_share && share <= 1;
  }
};

Emphasis generate_emphasis(Random& random, const Mode& mode) {
  if (mode.corners) return Emphasis::corners;
  return mode.strict && random.percent(10) ? Emphasis::long_sums : Emphasis::usual;
}

Budget generate_budget(Random& random, bool large, Emphasis emphasis) {
  if (large) return {2e6, 4e8, emphasis == Emphasis::usual ? 0.15 : 0};
  if (emphasis == Emphasis::corners) return {4e4, 4e6, 0};
  if (emphasis == Emphasis::long_sums) return {3e5, 2.5e7, 0};
  const int64_t size = random.between(0, 99);
  return size < 55 ? Budget{8e3, 5e5, 0} : size < 91 ? Budget{4e4, 4e6, 0.1} : Budget{3e5, 2.5e7, 0.25};
}

void generate_outputs(const Runtime& runtime, Random& random, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  std::vector<std::string> names;
  if (schema.num_outputs > 1 && random.percent(65)) {
    const int64_t all = (int64_t{1} << schema.num_outputs) - 1;
    const int64_t wanted = random.percent(25) ? all : random.between(1, all);
    const std::vector<Tensor> usual =
        runtime.op(drawn.id.op).infer(descriptors(drawn.inputs, kHost), drawn.attrs);
    for (size_t i = 0; i < schema.num_outputs; ++i) {
      const bool lacks =
          (i >= usual.size() || !usual[i]) && (schema.outputs[i].flags & KERNELS_TENSOR_OPTIONAL) == 0;
      if ((wanted >> i & 1) != 0 && !lacks) names.emplace_back(schema.outputs[i].name);
    }
  }
  infer_outputs(runtime, names, drawn);
}

// A NaN must reach the outputs whose windows hold it, and no others. Filter gradients are left to strict
// cases: the others allow a product with a zero of the padding.
void maybe_poison(Random& random, Case& drawn) {
  const auto is_filter_grad = [](const auto& output) {
    return output && output->has_role(KERNELS_ROLE_FILTER);
  };
  if (drawn.tolerance.accuracy != Accuracy::sums || drawn.tolerance.has_powers ||
      drawn.tolerance.has_activation)
    return;
  if (drawn.order == 2 || std::ranges::any_of(drawn.outputs, is_filter_grad)) return;
  if (!random.percent(drawn.id.mode.corners ? 50 : 20)) return;
  (drawn.order == 1 ? drawn.inputs.back() : drawn.inputs.front())->fill = Fill::poisoned;
}

// Strides for axes in that order, outermost first, with gaps, steps and reversals.
Shape odd_strides(Random& random, const Shape& shape, std::vector<size_t> order) {
  const auto any_axis = [&] { return random.between(0, std::ssize(order) - 1); };
  if (random.percent(30)) {
    const int64_t first = any_axis();
    std::swap(order[first], order[any_axis()]);
  }
  Shape strides(shape.size());
  const size_t gapped = order[any_axis()];
  int64_t next = random.pick({1, 1, 1, 2, 3});
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (*axis == gapped) next += random.between(0, std::min<int64_t>(next, 5));
    strides[*axis] = random.percent(15) ? -next : next;
    next *= std::max<int64_t>(shape[*axis], 1);
  }
  return strides;
}

// How the tensors of one call lie in memory.
struct Style {
  bool channels_last_shape;
  bool channels_last_memory;
  bool odd;
};

void generate_view(Random& random, const Style& style, const KernelsTensorSpec& spec, bool is_input,
                   Operand& operand) {
  const bool is_filter = (spec.flags & KERNELS_TENSOR_FILTER) != 0;
  const bool is_image = (spec.flags & KERNELS_TENSOR_IMAGE) != 0;
  bool channels_last = is_image ? style.channels_last_memory != random.percent(4) : random.percent(10);
  if (is_filter) channels_last = random.percent(style.channels_last_memory ? 55 : 15);

  std::vector<size_t> order(operand.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (order.size() > 2 && channels_last != (is_image && style.channels_last_shape)) {
    std::rotate(order.begin() + 1, channels_last ? order.begin() + 2 : order.end() - 1, order.end());
  }
  int64_t next = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    operand.strides[*axis] = next;
    next *= std::max<int64_t>(operand.shape[*axis], 1);
  }
  operand.misalignment = random.percent(50) ? 0 : random.between(1, 15);
  if (!style.odd || order.empty() || random.percent(40)) return;
  operand.strides = odd_strides(random, operand.shape, order);
  if (is_input && !operand.is_derived() && random.percent(30)) {
    for (int64_t& stride : operand.strides) stride *= random.between(0, 1);
  }
}

void generate_views_and_options(const Runtime& runtime, Random& random, const Style& style, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  for (size_t i = 0; i < drawn.inputs.size(); ++i) {
    if (drawn.inputs[i]) generate_view(random, style, schema.inputs[i], true, *drawn.inputs[i]);
  }
  for (size_t i = 0; i < drawn.outputs.size(); ++i) {
    if (drawn.outputs[i]) generate_view(random, style, schema.outputs[i], false, *drawn.outputs[i]);
  }
  if (random.percent(6)) drawn.layout = random.pick({Layout::NCHW, Layout::NHWC});
  drawn.options.threads = random.pick({0, 1, 1, 2, 2, 2, 3, 4, 7});
  drawn.options.constant_filter = drawn.tolerance.is_convolution && random.percent(25);
  drawn.concurrent = random.percent(20);
  drawn.data_seed = random.bits();
}

void maybe_widen_mask(Random& random, Case& drawn) {
  if (!random.percent(40)) return;
  for (Operands* operands : {&drawn.inputs, &drawn.outputs}) {
    for (auto& operand : *operands) {
      if (operand && operand->has_role(KERNELS_ROLE_MASK)) operand->dtype = DType::int64;
    }
  }
}

}  // namespace

void cut_from_larger_images(Random& random, Case& drawn) {
  const auto cut = [&](Operands& operands, const KernelsTensorSpec* specs) {
    for (size_t i = 0; i < operands.size(); ++i) {
      std::optional<Operand>& image = operands[i];
      const bool is_image = image && (specs[i].flags & KERNELS_TENSOR_IMAGE) != 0 && image->shape.size() > 2;
      if (!is_image || !kFloats.contains(image->dtype) || drawn.has_channels_last() || random.percent(25))
        continue;
      const Layout layout = image->strides == dense_strides(image->shape) ? Layout::NCHW : Layout::NHWC;
      if (image->strides != dense_strides(image->shape, layout)) continue;
      Shape larger = image->shape;
      if (random.percent(70) && larger[1] > 1) larger[1] += random.pick({1, 2, 8, 16});
      if (random.percent(50)) larger[2] += random.between(1, 3);
      image->strides = dense_strides(larger, layout);
    }
  };
  cut(drawn.inputs, drawn.schema->inputs);
  cut(drawn.outputs, drawn.schema->outputs);
}

Case generate_case(const Runtime& runtime, const CaseId& id) {
  Random random(id.op + ' ' + name_of(id.dtype) + ' ' + std::to_string(id.seed) + ' ' +
                std::to_string(id.index));
  Case drawn(runtime, id);
  const Emphasis emphasis = generate_emphasis(random, id.mode);
  const Budget budget = generate_budget(random, id.mode.large, emphasis);
  std::optional<CaseSpec> spec;
  const bool has_spec = drawn.family != nullptr && (drawn.schema->flags & KERNELS_OP_PASS) == 0;
  while (has_spec && !(spec && budget.admits(*spec)))
    spec = drawn.family->generate(random, *drawn.forward, emphasis);

  Style style{false, random.percent(50), random.percent(22)};
  if (spec) {
    style.channels_last_shape = spec->has_data_format && random.percent(style.channels_last_memory ? 50 : 10);
    if (style.channels_last_shape) {
      spec->attrs.emplace_back("data_format", spec->x.size() == 5 ? "NDHWC" : "NHWC");
      std::rotate(spec->x.begin() + 1, spec->x.begin() + 2, spec->x.end());
    }
    drawn.attrs = drawn.forward_attrs = spec->attrs;
    drawn.plane = spec->plane;
    drawn.tolerance = drawn.family->tolerance(drawn);
    if (spec->has_exact_sums && drawn.tolerance.accuracy == Accuracy::sums)
      drawn.tolerance.accuracy = Accuracy::exact_sums;
    drawn.family->generate_inputs(runtime, random, *spec, drawn);
    count_roundings(drawn);
  } else {
    generate_custom(runtime, random, drawn);
    style.channels_last_shape = drawn.has_channels_last();
  }
  generate_outputs(runtime, random, drawn);
  if (!spec) generate_output_dtypes(runtime, random, drawn);
  if (!id.mode.strict) maybe_poison(random, drawn);
  generate_views_and_options(runtime, random, style, drawn);
  if (id.mode.allow_winograd && drawn.tolerance.is_convolution) {
    drawn.options.allow_winograd = true;
    drawn.tolerance.accuracy = Accuracy::sums;
  }
  if (id.mode.strict && spec) generate_strict_data(random, *spec, drawn);
  if ((id.mode.strict || id.mode.corners) && spec) maybe_widen_mask(random, drawn);
  if (id.mode.strict && spec && random.percent(25)) cut_from_larger_images(random, drawn);
  return drawn;
}

}  // namespace kernels::conformance
