// Turns a family's sketch into a call of any of its ops: which tensors, in which views, with which options.
#include <algorithm>
#include <numeric>
#include "conformance/draw_custom.hpp"
#include "conformance/sketch.hpp"

namespace kernels::conformance {
namespace {

// The reference is slow, so most cases are small. The large ones are there to be split across threads.
struct Budget {
  double elements;
  double work;
  double least_share;

  bool admits(const Sketch& sketch) const {
    const double share = std::max(sketch.elements / elements, sketch.work / work);
    return share >= least_share && share <= 1;
  }
};

Emphasis draw_emphasis(Random& random, const Mode& mode) {
  if (mode.corners) return Emphasis::corners;
  return mode.strict && random.percent(10) ? Emphasis::long_sums : Emphasis::usual;
}

Budget draw_budget(Random& random, bool large, Emphasis emphasis) {
  if (large) return {2e6, 4e8, emphasis == Emphasis::usual ? 0.15 : 0};
  if (emphasis == Emphasis::corners) return {4e4, 4e6, 0};
  if (emphasis == Emphasis::long_sums) return {3e5, 2.5e7, 0};
  const int64_t size = random.between(0, 99);
  return size < 55 ? Budget{8e3, 5e5, 0} : size < 91 ? Budget{4e4, 4e6, 0.1} : Budget{3e5, 2.5e7, 0.25};
}

// Nothing for an op that a plugin defines.
std::optional<Sketch> draw_sketch(Random& random, const std::string& forward, Emphasis emphasis) {
  const size_t rank = mentions(forward, "3d") ? 3 : 2;
  const auto among = [&](std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, forward) > 0;
  };
  if (among({"conv2d", "conv3d", "depthwise_conv2d", "depthwise_conv2d_bias", "depthwise_conv3d_bias",
             "conv2d_transpose", "conv3d_transpose", "depthwise_conv2d_transpose"})) {
    return draw_convolution(random, forward, rank, emphasis);
  }
  if (among({"fused_conv2d_add_act", "fused_conv3d_add_act", "fused_conv2d_transpose_add_act",
             "fused_conv3d_transpose_add_act"})) {
    const bool transposed = mentions(forward, "transpose"), depthwise = random.percent(30);
    Sketch sketch = draw_convolution(
        random, std::string(depthwise ? "depthwise_" : "") + (transposed ? "transpose" : ""), rank, emphasis);
    const auto is_groups = [](const Attr& attr) { return attr.name == "groups"; };
    if (depthwise && std::ranges::none_of(sketch.attrs, is_groups))
      sketch.attrs.emplace_back("groups", std::max<int64_t>(sketch.x[1], 1));
    fuse(random, sketch);
    return sketch;
  }
  if (among({"batch_norm", "group_norm", "instance_norm"}))
    return draw_normalization(random, forward, emphasis);
  if (among({"pool2d", "pool3d", "lp_pool2d", "max_pool2d_with_index", "max_pool3d_with_index"})) {
    return draw_pooling(random, forward, rank, emphasis);
  }
  if (among({"fractional_max_pool2d", "fractional_max_pool3d"})) return draw_fractional(random, rank);
  if (among({"unpool", "unpool3d"})) return draw_unpool(random, rank);
  if (among({"unfold", "fold"})) return draw_patches(random, forward);
  if (among({"strided_slice", "strided_slice_raw"})) return draw_slice(random, forward);
  return std::nullopt;
}

Operand operand_of(const char* name, DType dtype, const Shape& shape) {
  return {name, dtype, shape, dense_strides(shape)};
}

Shape forward_shape(const Runtime& runtime, const Case& drawn, const Sketch& sketch) {
  const std::string forward = forward_op_of(drawn.id.op);
  Operands inputs{operand_of("x", drawn.id.dtype, sketch.x)};
  if (!sketch.filter.empty()) inputs.emplace_back(operand_of("filter", drawn.id.dtype, sketch.filter));
  if (forward.starts_with("unpool")) inputs.emplace_back(operand_of("indices", DType::int32, sketch.x));
  return runtime.op(forward).infer(descriptors(inputs, kHost), sketch.attrs).at(0).shape();
}

// The schema's names say which tensor of the forward call each input is like.
Operand draw_input(Random& random, const Case& drawn, const Sketch& sketch, const Shape& out,
                   const char* name) {
  const std::string_view role = name;
  const auto holding = [&](const Shape& shape, Fill fill, DType dtype) {
    Operand operand = operand_of(name, dtype, shape);
    operand.fill = fill;
    return operand;
  };
  const DType dtype = drawn.id.dtype;
  const Fill terms = drawn.accuracy == Accuracy::bits ? Fill::bits : sketch.terms;
  if (role == "x" || role == "input") {
    Operand x = holding(sketch.x, sketch.x_fill.value_or(terms), dtype);
    x.summed = !sketch.x_selects;
    return x;
  }
  if (role == "filter" || role == "grad_filter_grad") return holding(sketch.filter, terms, dtype);
  if (role == "bias") return holding(sketch.bias, terms, dtype);
  if (role == "out_grad" || role == "grad_out" || role == "residual_data") return holding(out, terms, dtype);
  if (role == "out") return holding(out, sketch.x_fill ? Fill::forward_out : terms, dtype);
  if (role == "mask") return holding(out, Fill::forward_mask, DType::int32);
  if (role == "indices") return holding(sketch.x, Fill::positions, random.pick({DType::int32, DType::int64}));
  return holding(sketch.x, terms, dtype);
}

void draw_inputs(const Runtime& runtime, Random& random, const Sketch& sketch, Case& drawn) {
  const bool is_forward = drawn.id.op == forward_op_of(drawn.id.op);
  const bool is_pooling_twice = drawn.id.op == "pool2d_double_grad";
  drawn.attrs = drawn.forward_attrs = sketch.attrs;
  drawn.accuracy = is_forward || is_pooling_twice ? sketch.forward : sketch.backward;
  drawn.plane = sketch.plane;
  drawn.is_convolution = !sketch.filter.empty();
  drawn.has_activation =
      drawn.id.op.starts_with("fused") && std::ranges::count(drawn.attrs, "identity", &Attr::text) == 0;
  drawn.more_roundings = drawn.has_activation;

  const Shape out = forward_shape(runtime, drawn, sketch);
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  for (const KernelsTensorSpec& spec : std::span(schema.inputs, schema.num_inputs)) {
    std::optional<Operand>& input = drawn.inputs.emplace_back();
    const bool needed = (spec.flags & KERNELS_TENSOR_OPTIONAL) == 0 || (is_pooling_twice && sketch.x_selects);
    if (!needed && random.percent(mentions(spec.name, "grad") ? 25 : 50)) continue;
    input = draw_input(random, drawn, sketch, out, spec.name);
    input->has_data = (spec.flags & KERNELS_TENSOR_SHAPE_ONLY) == 0;
    drawn.more_roundings += (input->name == "bias" && is_forward) || input->name == "grad_filter_grad" ||
                            input->name == "residual_data";
    if (input->name == "mask" || input->name == "indices") {
      drawn.damage = random.percent(75) ? Damage::none
                                        : random.pick({Damage::skipped, Damage::outside, Damage::scrambled});
      if (input->size() == 0 || (input->name == "indices" && drawn.damage == Damage::scrambled)) {
        drawn.damage = Damage::none;
      }
    }
  }
  // The gradient of fractional pooling follows its mask, whatever u it is given.
  for (Attr& attr : drawn.attrs) {
    if (attr.name == "random_u" && !is_forward && random.percent(50)) {
      attr.real = random.pick({0.0, 0.125, 0.875});
    }
  }
}

void draw_outputs(const Runtime& runtime, Random& random, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  std::vector<std::string> names;
  if (schema.num_outputs > 1 && random.percent(65)) {
    const int64_t all = (int64_t{1} << schema.num_outputs) - 1;
    const int64_t wanted = random.percent(25) ? all : random.between(1, all);
    for (size_t i = 0; i < schema.num_outputs; ++i) {
      // A running statistic has no output without its input.
      const std::string name = schema.outputs[i].name;
      const bool lacks = drawn.accuracy == Accuracy::normalized && name.ends_with("_out") &&
                         find_operand(drawn.inputs, name.substr(0, name.find('_'))) == nullptr;
      if ((wanted >> i & 1) != 0 && !lacks) names.push_back(name);
    }
  }
  infer_outputs(runtime, names, drawn);
}

// A NaN must reach the outputs whose windows hold it, and no others. Filter gradients are left to strict
// cases: the others allow a product with a zero of the padding.
void maybe_poison(Random& random, Case& drawn) {
  const auto is_filter_grad = [](const auto& output) { return output && output->name == "filter_grad"; };
  if (drawn.accuracy != Accuracy::sums || drawn.id.op.starts_with("lp_") || drawn.has_activation) return;
  if (mentions(drawn.id.op, "double") || std::ranges::any_of(drawn.outputs, is_filter_grad)) return;
  if (!random.percent(drawn.id.mode.corners ? 50 : 20)) return;
  (mentions(drawn.id.op, "_grad") ? drawn.inputs.back() : drawn.inputs.front())->fill = Fill::poisoned;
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

void draw_view(Random& random, const Style& style, const KernelsTensorSpec& spec, bool is_input,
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

void draw_views_and_options(const Runtime& runtime, Random& random, const Style& style, Case& drawn) {
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  for (size_t i = 0; i < drawn.inputs.size(); ++i) {
    if (drawn.inputs[i]) draw_view(random, style, schema.inputs[i], true, *drawn.inputs[i]);
  }
  for (size_t i = 0; i < drawn.outputs.size(); ++i) {
    if (drawn.outputs[i]) draw_view(random, style, schema.outputs[i], false, *drawn.outputs[i]);
  }
  if (random.percent(6)) drawn.layout = random.pick({Layout::NCHW, Layout::NHWC});
  drawn.options.threads = random.pick({0, 1, 1, 2, 2, 2, 3, 4, 7});
  drawn.options.constant_filter = drawn.is_convolution && random.percent(25);
  drawn.concurrent = random.percent(20);
  drawn.data_seed = random.bits();
}

void maybe_widen_mask(Random& random, Case& drawn) {
  if (!random.percent(40)) return;
  for (Operands* operands : {&drawn.inputs, &drawn.outputs}) {
    for (auto& operand : *operands) {
      if (operand && operand->name == "mask") operand->dtype = DType::int64;
    }
  }
}

}  // namespace

Case draw_case(const Runtime& runtime, const CaseId& id) {
  Random random(id.op + ' ' + name_of(id.dtype) + ' ' + std::to_string(id.seed) + ' ' +
                std::to_string(id.index));
  Case drawn;
  drawn.id = id;
  const Emphasis emphasis = draw_emphasis(random, id.mode);
  const Budget budget = draw_budget(random, id.mode.large, emphasis);
  std::optional<Sketch> sketch;
  do {
    sketch = draw_sketch(random, forward_op_of(id.op), emphasis);
  } while (sketch && !budget.admits(*sketch));

  Style style{false, random.percent(50), random.percent(22)};
  if (sketch) {
    style.channels_last_shape =
        sketch->has_data_format && random.percent(style.channels_last_memory ? 50 : 10);
    if (style.channels_last_shape) {
      sketch->attrs.emplace_back("data_format", sketch->x.size() == 5 ? "NDHWC" : "NHWC");
      std::rotate(sketch->x.begin() + 1, sketch->x.begin() + 2, sketch->x.end());
    }
    (sketch->statistics.empty() ? draw_inputs : draw_normalization_inputs)(runtime, random, *sketch, drawn);
  } else {
    draw_custom(runtime, random, drawn);
    style.channels_last_shape = drawn.has_channels_last();
  }
  draw_outputs(runtime, random, drawn);
  if (!sketch) draw_output_dtypes(runtime, random, drawn);
  if (!id.mode.strict) maybe_poison(random, drawn);
  draw_views_and_options(runtime, random, style, drawn);
  if (id.mode.allow_winograd && drawn.is_convolution) {
    drawn.options.allow_winograd = true;
    drawn.accuracy = Accuracy::sums;
  }
  if (id.mode.strict && sketch) draw_strict_data(random, *sketch, drawn);
  if ((id.mode.strict || id.mode.corners) && sketch) maybe_widen_mask(random, drawn);
  return drawn;
}

}  // namespace kernels::conformance
