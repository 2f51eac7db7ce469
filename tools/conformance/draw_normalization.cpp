// Calls of batch, group and instance norm.
#include "conformance/sketch.hpp"

namespace kernels::conformance {
namespace {

// Returns whether the running statistics stand for the batch's.
bool add_batch_attrs(Random& random, Attrs& attrs) {
  const auto flag = [&](const char* name, int percent) {
    const bool value = random.percent(percent);
    if (value || random.percent(20)) attrs.emplace_back(name, value);
    return value;
  };
  if (random.percent(50)) attrs.emplace_back("momentum", random.pick({0.0, 0.1, 0.75, 1.0}));
  flag("unbiased_variance", 40);
  const bool is_test = flag("is_test", 30), trainable = flag("trainable_statistics", 30);
  return flag("use_global_stats", 15) || (is_test && !trainable);
}

// Whether an optional input must be there, and whether it may hold any value.
bool is_read(const Sketch& sketch, std::string_view name) {
  if (name.starts_with("saved")) return !sketch.has_global_statistics;
  return sketch.has_global_statistics && (name.starts_with("mean") || name.starts_with("variance"));
}

}  // namespace

Sketch draw_normalization(Random& random, const std::string& op, Emphasis emphasis) {
  Shape extents = draw_extents(random, random.pick({2, 2, 2, 3}));
  if (random.percent(30)) extents.resize(random.between(0, 1));
  for (int64_t& extent : extents) {
    if (emphasis == Emphasis::corners) extent = random.between(1, 5);
  }
  int64_t batch = random.percent(15) ? random.between(5, 300) : draw_batch(random);
  int64_t groups = draw_channels(random), width = 1;
  if (op == "group_norm") {
    width = random.percent(50) ? random.between(1, 10) : std::exchange(groups, random.between(1, 8));
  }
  maybe_empty(random, batch, width);
  if (emphasis == Emphasis::long_sums && !extents.empty()) {
    groups = std::min<int64_t>(groups, random.between(1, 5));
    extents.back() *= random.between(20, 200);
  }

  Sketch sketch;
  const int64_t channels = groups * width;
  sketch.x = image_shape(batch, channels, extents);
  sketch.bias = {channels};
  sketch.statistics =
      op == "group_norm" ? Shape{batch, groups} : Shape{op == "batch_norm" ? channels : batch * channels};
  if (op == "group_norm") sketch.attrs.emplace_back("groups", groups);
  if (op == "batch_norm") sketch.has_global_statistics = add_batch_attrs(random, sketch.attrs);
  if (random.percent(40)) sketch.attrs.emplace_back("epsilon", random.pick({1e-6, 1e-3, 0.5}));
  sketch.work = sketch.elements = product(sketch.x);
  return sketch;
}

void draw_normalization_inputs(const Runtime& runtime, Random& random, const Sketch& sketch, Case& drawn) {
  drawn.attrs = drawn.forward_attrs = sketch.attrs;
  drawn.accuracy = Accuracy::normalized;
  const bool is_gradient = drawn.id.op.ends_with("_grad");
  const DType dtype = drawn.id.dtype, wide = size_of(dtype) == 2 ? DType::float32 : dtype;
  const KernelsSchema& schema = runtime.schema(drawn.id.op);
  for (const KernelsTensorSpec& spec : std::span(schema.inputs, schema.num_inputs)) {
    const std::string_view name = spec.name;
    std::optional<Operand>& input = drawn.inputs.emplace_back();
    const bool is_optional = (spec.flags & KERNELS_TENSOR_OPTIONAL) != 0;
    if (is_optional && !is_read(sketch, name) && random.percent(35)) continue;
    if ((spec.flags & KERNELS_TENSOR_IMAGE) != 0) {
      input = {spec.name, dtype, sketch.x};
    } else if (name == "scale" || name == "bias") {
      input = {spec.name, random.pick({dtype, wide}), sketch.bias};
    } else {
      input = {spec.name, wide, sketch.statistics};
      const bool is_saved =
          is_gradient && (!is_optional || (name.starts_with("saved") && is_read(sketch, name)));
      input->fill = is_saved ? Fill::statistics : mentions(name, "variance") ? Fill::positives : Fill::reals;
    }
    input->strides = dense_strides(input->shape);
    input->has_data = (spec.flags & KERNELS_TENSOR_SHAPE_ONLY) == 0;
  }
  if (drawn.id.mode.strict && !sketch.has_global_statistics && random.percent(50)) {
    drawn.inputs[0]->fill = random.pick({Fill::offset, Fill::offset, Fill::constant, Fill::impulses});
  }
  if (random.percent(15)) (is_gradient ? drawn.inputs.back() : drawn.inputs.front())->fill = Fill::poisoned;
}

}  // namespace kernels::conformance
