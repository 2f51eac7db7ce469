// Calls of batch, group, instance and layer norm.
#include <cmath>

#include "conformance/family.hpp"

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

bool is_mean(KernelsRole role) { return role == KERNELS_ROLE_MEAN || role == KERNELS_ROLE_RUNNING_MEAN; }
bool is_variance(KernelsRole role) {
  return role == KERNELS_ROLE_VARIANCE || role == KERNELS_ROLE_RUNNING_VARIANCE;
}
bool is_saved(KernelsRole role) { return role == KERNELS_ROLE_MEAN || role == KERNELS_ROLE_VARIANCE; }

// Whether an optional input must be there.
bool is_read(const CaseSpec& spec, KernelsRole role) {
  return (is_mean(role) || is_variance(role)) && is_saved(role) != spec.has_global_statistics;
}

CaseSpec generate_norm(Random& random, bool has_groups, bool across_batch, Emphasis emphasis) {
  Shape extents = generate_extents(random, random.pick({2, 2, 2, 3}));
  if (random.percent(30)) extents.resize(random.between(0, 1));
  for (int64_t& extent : extents) {
    if (emphasis == Emphasis::corners) extent = random.between(1, 5);
  }
  int64_t batch = random.percent(15) ? random.between(5, 300) : generate_batch(random);
  int64_t groups = generate_channels(random), width = 1;
  if (has_groups) {
    width = random.percent(50) ? random.between(1, 10) : std::exchange(groups, random.between(1, 8));
  }
  maybe_empty(random, batch, width);
  if (emphasis == Emphasis::long_sums && !extents.empty()) {
    groups = std::min<int64_t>(groups, random.between(1, 5));
    extents.back() *= random.between(20, 200);
  }

  CaseSpec spec;
  const int64_t channels = groups * width;
  spec.x = image_shape(batch, channels, extents);
  spec.bias = {channels};
  spec.statistics = has_groups ? Shape{batch, groups} : Shape{across_batch ? channels : batch * channels};
  if (has_groups) spec.attrs.emplace_back("groups", groups);
  if (across_batch) spec.has_global_statistics = add_batch_attrs(random, spec.attrs);
  if (random.percent(40)) spec.attrs.emplace_back("epsilon", random.pick({1e-6, 1e-3, 0.5}));
  spec.work = spec.elements = product(spec.x);
  return spec;
}

CaseSpec generate_layer_norm(Random& random, Emphasis emphasis) {
  CaseSpec spec;
  spec.has_data_format = false;
  spec.x = generate_any_shape(random);
  if (spec.x.empty() || emphasis == Emphasis::long_sums)
    spec.x = {random.between(1, 9), 8 * random.between(1, 4000)};
  const int64_t rank = std::ssize(spec.x), axis = random.percent(65) ? rank - 1 : random.between(0, rank - 1);
  spec.statistics.assign(spec.x.begin(), spec.x.begin() + axis);
  spec.bias.assign(spec.x.begin() + axis, spec.x.end());
  if (random.percent(50)) spec.bias = {static_cast<int64_t>(product(spec.bias))};
  spec.attrs = {{"begin_norm_axis", random.percent(25) ? axis - rank : axis}};
  if (random.percent(40)) spec.attrs.emplace_back("epsilon", random.pick({1e-6, 1e-3, 0.5}));
  spec.work = spec.elements = product(spec.x);
  return spec;
}

// The values of the input that has this role, or none if it is absent.
std::vector<double> values_of(const Case& drawn, const std::vector<Array>& inputs, KernelsRole role,
                              bool is_gradient = false) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] && drawn.inputs[i]->has_role(role) &&
        (drawn.inputs[i]->meaning.is_gradient != 0) == is_gradient)
      return inputs[i].numbers();
  }
  return {};
}

// A bound on the inverse deviations that a gradient is given. Group and layer norm save the variances in
// their place.
double largest_inverse_deviation(const Case& drawn, const std::vector<Array>& inputs) {
  const std::vector<double> saved = values_of(drawn, inputs, KERNELS_ROLE_VARIANCE);
  if (find_operand(drawn.inputs, "variance") == nullptr) return largest_finite(saved);
  const Attr epsilon = attr_of(drawn, "epsilon");
  return 1 / std::sqrt((saved.empty() ? 1 : std::ranges::min(saved)) +
                       (epsilon.text.empty() ? epsilon.real : std::stod(epsilon.text)));
}

class Normalization final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    if (find_attr(forward, "begin_norm_axis") != nullptr) return generate_layer_norm(random, emphasis);
    return generate_norm(random, find_attr(forward, "groups") != nullptr,
                         has_input(forward, KERNELS_ROLE_RUNNING_MEAN), emphasis);
  }

  void generate_inputs(const Runtime& /*runtime*/, Random& random, const CaseSpec& spec,
                       Case& drawn) const override {
    const DType dtype = drawn.id.dtype, wide = size_of(dtype) == 2 ? DType::float32 : dtype;
    for (size_t i = 0; i < drawn.schema->num_inputs; ++i) {
      const uint32_t flags = drawn.schema->inputs[i].flags;
      const KernelsRole role = drawn.schema->input_meanings[i].role;
      std::optional<Operand>& input = drawn.inputs.emplace_back();
      const bool is_optional = (flags & KERNELS_TENSOR_OPTIONAL) != 0;
      if (is_optional && !is_read(spec, role) && random.percent(35)) continue;
      if (role == KERNELS_ROLE_DATA || role == KERNELS_ROLE_RESULT) {
        input = drawn.input(i, dtype, spec.x);
      } else if (role == KERNELS_ROLE_SCALE || role == KERNELS_ROLE_BIAS) {
        input = drawn.input(i, random.pick({dtype, wide}), spec.bias);
      } else {
        const bool is_computed = drawn.order > 0 && is_saved(role) && is_read(spec, role);
        input = drawn.input(i, wide, spec.statistics,
                            is_computed         ? Fill::statistics
                            : is_variance(role) ? Fill::positives
                                                : Fill::reals);
      }
    }
    if (drawn.id.mode.strict && !spec.has_global_statistics && random.percent(50))
      drawn.inputs[0]->fill = random.pick({Fill::offset, Fill::offset, Fill::constant, Fill::impulses});
    if (random.percent(15))
      (drawn.order > 0 ? drawn.inputs.back() : drawn.inputs.front())->fill = Fill::poisoned;
  }

  // These are the sizes of the terms that may cancel in each output.
  std::vector<double> error_scales(const Case& drawn, const std::vector<Array>& inputs,
                                   size_t index) const override {
    constexpr double kDeviations = 16;  // how far a normalised value may lie from 0
    const auto largest = [&](KernelsRole role, bool is_gradient = false) {
      return std::max(1.0, largest_finite(values_of(drawn, inputs, role, is_gradient)));
    };
    const Operand& output = *drawn.outputs[index];
    if (is_variance(output.meaning.role)) return {0};
    if (is_mean(output.meaning.role)) return {1 + largest(KERNELS_ROLE_DATA)};
    if (output.has_role(KERNELS_ROLE_RESULT)) return {kDeviations * largest(KERNELS_ROLE_SCALE)};
    const double given = largest(KERNELS_ROLE_RESULT, true);
    if (output.has_role(KERNELS_ROLE_DATA))
      return {kDeviations * given * largest(KERNELS_ROLE_SCALE) *
              std::max(1.0, largest_inverse_deviation(drawn, inputs))};
    return {given * static_cast<double>(drawn.inputs[0]->size()) /
            static_cast<double>(std::max<int64_t>(output.size(), 1))};
  }
};

}  // namespace

const Family& normalization_family() {
  static const Normalization family;
  return family;
}

}  // namespace kernels::conformance
