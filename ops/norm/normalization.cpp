// Batch, group and instance norm, and the two passes that they share. They differ in which elements form a
// set, and in how they lay out the sets' statistics.
#include "ops/norm/normalization.hpp"

#include <algorithm>
#include <cmath>

#include "ops/axes.hpp"
#include "ops/meanings.hpp"

namespace kernels::ops {
namespace {

constexpr auto kX = tensor_spec("x", "[N, C, spatial...], of rank 2 to 5.", kImage);
constexpr auto kScale = tensor_spec("scale", "[C]; absent means 1.", kOptional);
constexpr auto kBias = tensor_spec("bias", "[C]; absent means 0.", kOptional);
constexpr auto kUnreadBias = tensor_spec("bias", "[C]; gives bias_grad its dtype.", kOptional | kShapeOnly);
constexpr auto kY = tensor_spec("y", "Shaped like x.", kImage);
constexpr auto kYGrad = tensor_spec("y_grad", "The gradient of y.", kImage);
constexpr auto kMean = tensor_spec("mean", "[C]: the running mean.", kOptional);
constexpr auto kVariance = tensor_spec("variance", "[C]: the running variance.", kOptional);
constexpr auto kMeanOut = tensor_spec("mean_out", "[C]: the new running mean; absent without mean.");
constexpr auto kVarianceOut =
    tensor_spec("variance_out", "[C]: the new running variance; absent without variance.");
constexpr std::array kGradients{tensor_spec("x_grad", "The gradient of x.", kImage),
                                tensor_spec("scale_grad", "[C]"), tensor_spec("bias_grad", "[C]")};

constexpr auto kGroups =
    attr_spec("groups", KERNELS_ATTR_INT, nullptr, "The groups of channels; it divides C.");
constexpr auto kMomentum =
    attr_spec("momentum", KERNELS_ATTR_FLOAT, "0.9", "The share of the running statistics that is kept.");
constexpr auto kUnbiased = attr_spec("unbiased_variance", KERNELS_ATTR_BOOL, "false",
                                     "Update the running variance with v * n / (n - 1).");
constexpr auto kGlobal =
    attr_spec("use_global_stats", KERNELS_ATTR_BOOL, "false", "Normalise by the running statistics.");

// ---- Inference ----

size_t index_of(const TensorSpecs& specs, std::string_view name) {
  return std::ranges::find(specs, name, &KernelsTensorSpec::name) - specs.begin();
}

MaybeValue input_named(const Call& call, std::string_view name) {
  const size_t index = index_of(call.op->inputs, name);
  return index < call.inputs.size() ? call.inputs[index] : std::nullopt;
}

// What tells the three norms apart.
struct Sets {
  int64_t groups;
  Shape statistics;  // the shape in which the op saves them
  bool across_batch = false;
  bool global = false;
  bool inverse_deviation = true;
};

const Shape& shape_of_x(const Call& call) {
  const Value& x = call.input(0);
  if (x.rank() < 2 || x.rank() > 5)
    refuse(call.describe_input(0), " has rank ", x.rank(), ", but must have rank 2 to 5");
  if (checked_product(x.spatial()) == 0) refuse(call.describe_input(0), " has a spatial extent of 0");
  return x.shape;
}

int64_t checked_groups(const Call& call) {
  const int64_t groups = call.attr("groups").integer, channels = shape_of_x(call)[1];
  if (groups < 1 || channels % groups != 0) {
    refuse("groups=", groups, " must divide the ", channels, " channels of ", call.describe_input(0));
  }
  return groups;
}

Sets batch_sets(const Call& call) {
  const int64_t channels = shape_of_x(call)[1];
  return {.groups = channels,
          .statistics = {channels},
          .across_batch = true,
          .global = uses_running_statistics(call)};
}

Sets group_sets(const Call& call) {
  const int64_t groups = checked_groups(call);
  return {.groups = groups, .statistics = {call.input(0).shape[0], groups}, .inverse_deviation = false};
}

Sets instance_sets(const Call& call) {
  const Shape& x = shape_of_x(call);
  return {.groups = x[1], .statistics = {x[0] * x[1]}};
}

Sets pass_sets(const Call& call) {
  const Shape& x = shape_of_x(call);
  const int64_t groups = x[1] == 0 && call.attr("groups").integer == 0 ? 0 : checked_groups(call);
  const bool across_batch = call.flag("across_batch"), global = call.flag("use_global_stats");
  const bool has_running = input_with(call, KERNELS_ROLE_RUNNING_MEAN) != nullptr ||
                           input_with(call, KERNELS_ROLE_RUNNING_VARIANCE) != nullptr;
  if ((global || has_running) && !(across_batch && groups == x[1])) {
    refuse("running statistics need across_batch, and one group for each channel");
  }
  return {groups, {across_batch ? 1 : x[0], groups}, across_batch, global, call.flag("inverse_deviation")};
}

void check_input(const Call& call, size_t index, const Sets& sets) {
  const KernelsTensorSpec& spec = call.op->inputs[index];
  const KernelsRole role = call.op->input_meanings[index].role;
  const Value& input = call.input(index);
  const Shape& x = call.input(0).shape;
  const bool is_image = (spec.flags & kImage) != 0;
  const bool is_saved = role == KERNELS_ROLE_MEAN || role == KERNELS_ROLE_VARIANCE;
  const Shape shape = is_image ? x : is_saved ? sets.statistics : Shape{x[1]};
  if (input.shape != shape) {
    const bool fits_last_axis = !is_image && !call.channels_last && input.shape == Shape{x.back()};
    refuse_shape(call, index, shape,
                 cat(call.describe_input(index), " must have shape ", call.as_written(spec, shape), " for ",
                     call.describe_input(0), fits_last_axis ? ". Is data_format=\"NHWC\" missing?" : ""));
  }
  if (!is_image) check_statistics_dtype(call, index);
}

Result result_of(const Call& call, size_t index, const Sets& sets) {
  const KernelsTensorSpec& spec = call.op->outputs[index];
  const KernelsMeaning& meaning = call.op->output_meanings[index];
  const Shape& x = call.input(0).shape;
  if ((spec.flags & kImage) != 0) return {x};
  const DType dtype = statistics_dtype(call);
  if (meaning.updates != nullptr) {
    const char* running = meaning.role == KERNELS_ROLE_RUNNING_MEAN ? "the input mean" : "the input variance";
    return {{x[1]}, dtype, input_with(call, meaning.role) != nullptr ? nullptr : running};
  }
  if (meaning.is_gradient == 0) return {sets.statistics, dtype};
  return {{x[1]}, parameter_gradient_dtype(call, index)};
}

// The inputs that hold the mean and the variance that a call normalises by, if it is given them.
std::array<const char*, 2> given_statistics(const Call& call, const Sets& sets) {
  const bool is_gradient = call.op->output_meanings[0].is_gradient != 0;
  if (!is_gradient) return sets.global ? std::array{"mean", "variance"} : std::array<const char*, 2>{};
  if (call.op->pass || (!sets.global && sets.inverse_deviation)) return {"saved_mean", "saved_variance"};
  return sets.global ? std::array{"mean_out", "variance_out"} : std::array{"mean", "variance"};
}

Results infer_norm(const Sets& sets, Call& call) {
  check_epsilon(call);
  for (size_t i = 1; i < call.inputs.size(); ++i) {
    if (call.inputs[i] && call.op->input_meanings[i].role != KERNELS_ROLE_OTHER) check_input(call, i, sets);
  }
  for (const char* name : given_statistics(call, sets)) {
    if (name == nullptr || input_named(call, name)) continue;
    refuse(name, " is missing; it is needed ", sets.global ? "with" : "without",
           " is_test or use_global_stats");
  }
  Results results;
  for (size_t i = 0; i < call.outputs.size(); ++i) results.push_back(result_of(call, i, sets));
  return results;
}

void norm_axis_rules(const Sets& sets, const Call& call, size_t output, AxisRules& rules) {
  const KernelsRole role = call.op->output_meanings[output].role;
  const int64_t channels = call.input(0).shape[1];
  if ((call.op->outputs[output].flags & kImage) != 0) {
    for (size_t axis = 0; axis < rules.size(); ++axis) {
      follow(rules[axis], 0, axis);
      const bool is_within_sets = axis == 0 ? sets.across_batch : axis > 1 || sets.groups != channels;
      if (sets.global || !is_within_sets) rules[axis].aligned_inputs = image_inputs(call);
    }
  } else if (rules.size() == 2) {
    sets.across_batch ? fix(rules[0], 1) : follow(rules[0], 0, 0);
    fix(rules[1], sets.groups);
  } else if (sets.across_batch || (role != KERNELS_ROLE_MEAN && role != KERNELS_ROLE_VARIANCE)) {
    follow(rules[0], 0, 1);
  } else {
    follow(rules[0], 0, 0, channels);
    hold(rules[0], 0, 1U << 1);
  }
}

// ---- Lowering ----

// Saved statistics as the passes have them, [samples, groups].
MaybeValue as_matrix(MaybeValue statistics, const Call& call, const Sets& sets) {
  if (!statistics || statistics->rank() == 2) return statistics;
  const int64_t samples = sets.across_batch ? 1 : call.input(0).shape[0], step = statistics->strides[0];
  statistics->shape = {samples, sets.groups};
  statistics->strides = {samples > 1 ? sets.groups * step : 0, step};
  return statistics;
}

Attrs pass_attrs(const Call& call, const Sets& sets, bool inverse_deviation) {
  return {{"groups", sets.groups},
          {"across_batch", sets.across_batch},
          {"use_global_stats", sets.global},
          {"inverse_deviation", inverse_deviation},
          call.attr("epsilon")};
}

void lower_norm(const Sets& sets, const Call& call, Lowering& lowering) {
  const auto& out = call.outputs;
  Attrs attrs = pass_attrs(call, sets, sets.inverse_deviation);
  std::vector<MaybeValue> outputs{out[0], as_matrix(out[out.size() - 2], call, sets),
                                  as_matrix(out.back(), call, sets)};
  if (sets.across_batch) {
    attrs.push_back(call.attr("unbiased_variance"));
    outputs.insert(outputs.end(), {out[1], out[2]});
  }
  lowering.emit("normalize",
                {call.inputs[0], input_named(call, "scale"), input_named(call, "bias"),
                 input_named(call, "mean"), input_named(call, "variance")},
                outputs, attrs);
}

void lower_norm_grad(const Sets& sets, const Call& call, Lowering& lowering) {
  const auto [mean, variance] = given_statistics(call, sets);
  lowering.emit(
      "normalize_grad",
      {call.inputs[0], call.inputs[1], call.inputs[2], as_matrix(input_named(call, mean), call, sets),
       as_matrix(input_named(call, variance), call, sets), call.inputs.back()},
      call.outputs, pass_attrs(call, sets, sets.inverse_deviation && !sets.global));
}

// An empty set leaves the running statistics as they are. They take a detour, as they may stay in place.
void lower_empty_sets(const Call& call, Lowering& lowering) {
  lowering.fill_zero(call.outputs[1]);
  lowering.fill_zero(call.outputs[2]);
  for (const size_t i : {3, 4}) {
    if (!call.outputs[i]) continue;
    const Value copy = lowering.temporary(call.input(i), call.input(i).dtype);
    lowering.emit("strided_copy", {call.inputs[i]}, {copy}, {});
    lowering.emit("strided_copy", {copy}, {call.outputs[i]}, {});
  }
}

// ---- Schemas ----

// Completes an op with all that follows from its tensors' names.
void add_norm(OpTable& table, Sets (*sets_of)(const Call&), Op op) {
  const bool is_gradient = op.outputs.empty();
  if (is_gradient) op.outputs.assign(kGradients.begin(), kGradients.end());
  for (const KernelsTensorSpec& spec : concat(op.inputs, op.outputs)) {
    if ((spec.flags & kImage) != 0) continue;
    const bool is_reserve = spec.name == std::string_view("reserve_space");
    op.rules.push_back(
        dtypes_rule(spec.name, is_reserve ? kFloats | kIntegers : DTypeSet{DType::any, DType::float32}));
  }
  if (index_of(op.outputs, "mean_out") < op.outputs.size()) {
    op.rules.insert(op.rules.end(), {alias_rule("mean_out", "mean"), alias_rule("variance_out", "variance")});
    op.meanings = {{"mean", KERNELS_ROLE_RUNNING_MEAN},
                   {"variance", KERNELS_ROLE_RUNNING_VARIANCE},
                   {.name = "mean_out", .role = KERNELS_ROLE_RUNNING_MEAN, .updates = "mean"},
                   {.name = "variance_out", .role = KERNELS_ROLE_RUNNING_VARIANCE, .updates = "variance"}};
  }
  if (is_gradient) op.rules.push_back(alias_rule("x_grad", op.inputs.back().name));
  if (std::ranges::count(op.attrs, std::string_view("momentum"), &KernelsAttrSpec::name) > 0) {
    op.rules.push_back(plugin::run_time_rule("momentum"));
  }
  op.infer = [=](Call& call) { return infer_norm(sets_of(call), call); };
  op.accuracy = KERNELS_ACCURACY_NORMALIZED;
  op.axes = [=](const Call& /*given*/, const Call& call, size_t output, AxisRules& rules) {
    norm_axis_rules(sets_of(call), call, output, rules);
  };
  if (!op.pass) {
    op.lower = [=](const Call& call, Lowering& lowering) {
      (is_gradient ? lower_norm_grad : lower_norm)(sets_of(call), call, lowering);
    };
    op.needs = {{is_gradient ? "normalize_grad" : "normalize"}};
    op.gradient = is_gradient ? "" : op.name + "_grad";
  }
  add_op(table, std::move(op));
}

void add_batch_norm(OpTable& table) {
  const AttrSpecs attrs{kEpsilon,
                        kAnyRankFormat,
                        kMomentum,
                        attr_spec("is_test", KERNELS_ATTR_BOOL, "false",
                                  "As use_global_stats, unless trainable_statistics is set."),
                        kGlobal,
                        attr_spec("trainable_statistics", KERNELS_ATTR_BOOL, "false",
                                  "Use the batch's statistics despite is_test."),
                        kUnbiased};
  const auto saved_mean = tensor_spec("saved_mean", "[C]: the mean that was used.");
  const auto saved_variance = tensor_spec("saved_variance", "[C]: 1 / sqrt(variance + epsilon).");
  const auto optional = [](KernelsTensorSpec spec) { return tensor_spec(spec.name, spec.doc, kOptional); };
  add_norm(
      table, batch_sets,
      {.name = "batch_norm",
       .doc = "Normalises each channel over the batch.",
       .inputs = {kX, kMean, kVariance, kScale, kBias},
       .outputs = {tensor_spec("out", kY.doc, kImage), kMeanOut, kVarianceOut, saved_mean, saved_variance},
       .attrs = attrs});
  add_norm(
      table, batch_sets,
      {.name = "batch_norm_grad",
       .doc = "The gradients of batch_norm.",
       .inputs = {kX, kScale, kUnreadBias, optional(kMeanOut), optional(kVarianceOut), optional(saved_mean),
                  optional(saved_variance), tensor_spec("reserve_space", "Not read.", kOptional | kShapeOnly),
                  tensor_spec("out_grad", "The gradient of out.", kImage)},
       .attrs = attrs});
}

void add_group_norm(OpTable& table) {
  const auto mean = tensor_spec("mean", "[N, groups]");
  const auto variance = tensor_spec("variance", "[N, groups]: biased, and without epsilon.");
  add_norm(table, group_sets,
           {.name = "group_norm",
            .doc = "Normalises each group of channels of each sample.",
            .inputs = {kX, kScale, kBias},
            .outputs = {kY, mean, variance},
            .attrs = {kEpsilon, kGroups, kAnyRankFormat}});
  add_norm(
      table, group_sets,
      {.name = "group_norm_grad",
       .doc = "The gradients of group_norm.",
       .inputs = {kX, kScale, kUnreadBias, tensor_spec("y", "Not read.", kImage | kOptional | kShapeOnly),
                  mean, variance, kYGrad},
       .attrs = {kEpsilon, kGroups, kAnyRankFormat}});
}

void add_instance_norm(OpTable& table) {
  const auto mean = tensor_spec("saved_mean", "[N * C]");
  const auto variance = tensor_spec("saved_variance", "[N * C]: 1 / sqrt(variance + epsilon).");
  add_norm(table, instance_sets,
           {.name = "instance_norm",
            .doc = "Normalises each channel of each sample.",
            .inputs = {kX, kScale, kBias},
            .outputs = {kY, mean, variance},
            .attrs = {kEpsilon, kAnyRankFormat}});
  add_norm(table, instance_sets,
           {.name = "instance_norm_grad",
            .doc = "The gradients of instance_norm.",
            .inputs = {kX, kScale, kUnreadBias, mean, variance, kYGrad},
            .attrs = {kEpsilon, kAnyRankFormat}});
}

void add_passes(OpTable& table) {
  const auto mean = tensor_spec("saved_mean", "[N, groups], or [1, groups] with across_batch.");
  const auto variance = tensor_spec("saved_variance", "Likewise.");
  const AttrSpecs attrs{
      kGroups, attr_spec("across_batch", KERNELS_ATTR_BOOL, "false", "A set spans all samples."), kGlobal,
      attr_spec("inverse_deviation", KERNELS_ATTR_BOOL, "false",
                "saved_variance holds 1 / sqrt(variance + epsilon)."),
      kEpsilon};
  add_norm(table, pass_sets,
           {.name = "normalize",
            .doc = "The moments of sets of elements, and an affine map by them.",
            .inputs = {kX, kScale, kBias, kMean, kVariance},
            .outputs = {kY, mean, variance, kMeanOut, kVarianceOut},
            .attrs = concat(attrs, {kMomentum, kUnbiased}),
            .lower_empty = lower_empty_sets,
            .pass = true,
            .direction = plugin::Direction::forward});
  add_norm(table, pass_sets,
           {.name = "normalize_grad",
            .doc = "The gradients of normalize.",
            .inputs = {kX, kScale, kUnreadBias, mean, variance, kYGrad},
            .attrs = attrs,
            .pass = true,
            .direction = plugin::Direction::backward});
}

}  // namespace

bool uses_running_statistics(const Call& call) {
  return (call.flag("is_test") && !call.flag("trainable_statistics")) || call.flag("use_global_stats");
}

void check_epsilon(const Call& call) {
  const double epsilon = call.attr("epsilon").real;
  if (!(epsilon >= 0) || std::isinf(epsilon))
    refuse("epsilon is ", epsilon, "; it must be finite and at least 0");
}

DType statistics_dtype(const Call& call) { return size_of(call.dtype) == 2 ? DType::float32 : call.dtype; }

void check_statistics_dtype(const Call& call, size_t input) {
  const KernelsRole role = call.op->input_meanings[input].role;
  const DType dtype = call.input(input).dtype;
  const bool is_parameter = role == KERNELS_ROLE_SCALE || role == KERNELS_ROLE_BIAS;
  if (dtype == statistics_dtype(call) || (is_parameter && dtype == call.dtype)) return;
  refuse(call.op->inputs[input].name, " must be ", statistics_dtype(call), " where x is ", call.dtype,
         ", not ", dtype);
}

// The gradient of an absent parameter may have either dtype.
DType parameter_gradient_dtype(const Call& call, size_t output) {
  if (const Value* parameter = input_with(call, call.op->output_meanings[output].role))
    return parameter->dtype;
  const MaybeValue& given = call.outputs[output];
  return given && given->dtype == call.dtype ? call.dtype : statistics_dtype(call);
}

void add_normalization_ops(OpTable& table) {
  for (const auto add : {add_batch_norm, add_group_norm, add_instance_norm, add_passes}) add(table);
}

}  // namespace kernels::ops
