#include "conformance/family.hpp"

#include <map>

namespace kernels::conformance {
namespace {

Shape forward_shape(const Runtime& runtime, const Case& drawn, const CaseSpec& spec) {
  std::vector<Tensor> inputs{Tensor(nullptr, drawn.id.dtype, spec.x)};
  if (!spec.filter.empty()) inputs.emplace_back(nullptr, drawn.id.dtype, spec.filter);
  for (const Shape& other : spec.others) inputs.emplace_back(nullptr, drawn.id.dtype, other);
  if (has_input(*drawn.forward, KERNELS_ROLE_INDICES)) inputs.emplace_back(nullptr, DType::int32, spec.x);
  return runtime.op(drawn.forward->name).infer(inputs, spec.attrs).at(0).shape();
}

// `out` is the shape of the forward call's result.
Operand generate_input(Random& random, const Case& drawn, const CaseSpec& spec, const Shape& out,
                       size_t index) {
  const KernelsMeaning& meaning = drawn.schema->input_meanings[index];
  const auto holding = [&](const Shape& shape, Fill fill, DType dtype = DType::any) {
    return drawn.input(index, dtype == DType::any ? drawn.id.dtype : dtype, shape, fill);
  };
  const Fill terms = drawn.tolerance.accuracy == Accuracy::bits ? Fill::bits : spec.terms;
  const bool is_special = spec.x_fill && meaning.is_gradient == 0;
  switch (meaning.role) {
    case KERNELS_ROLE_FILTER:
      return holding(spec.filter, terms);
    case KERNELS_ROLE_BIAS:
      return holding(spec.bias, terms);
    case KERNELS_ROLE_RESIDUAL:
      return holding(out, terms);
    case KERNELS_ROLE_RESULT:
      return holding(out, is_special ? Fill::forward_out : terms);
    case KERNELS_ROLE_MASK:
      return holding(out, Fill::forward_mask, DType::int32);
    case KERNELS_ROLE_INDICES:
      return holding(spec.x, Fill::positions, random.pick({DType::int32, DType::int64}));
    default:
      if (index > 0 && index <= spec.others.size()) return holding(spec.others[index - 1], terms);
      return holding(spec.x, is_special ? *spec.x_fill : terms);
  }
}

Damage generate_damage(Random& random, const Operand& positions) {
  const Damage damage =
      random.percent(75) ? Damage::none : random.pick({Damage::skipped, Damage::outside, Damage::scrambled});
  const bool has_windows = positions.meaning.role == KERNELS_ROLE_MASK;
  return positions.size() == 0 || (!has_windows && damage == Damage::scrambled) ? Damage::none : damage;
}

}  // namespace

void Family::generate_inputs(const Runtime& runtime, Random& random, const CaseSpec& spec,
                             Case& drawn) const {
  const Shape out = forward_shape(runtime, drawn, spec);
  const KernelsSchema& schema = *drawn.schema;
  // The second gradient of a maximum finds the winners again, from inputs that an average can do without.
  const bool needs_all = drawn.order == 2 && drawn.tolerance.data_selects;
  for (size_t i = 0; i < schema.num_inputs; ++i) {
    std::optional<Operand>& input = drawn.inputs.emplace_back();
    const bool is_needed = (schema.inputs[i].flags & KERNELS_TENSOR_OPTIONAL) == 0 || needs_all;
    if (!is_needed && !spec.others.empty() && i > spec.others.size()) continue;
    if (!is_needed && random.percent(schema.input_meanings[i].is_gradient != 0 ? 25 : 50)) continue;
    input = generate_input(random, drawn, spec, out, i);
    if (input->has_role(KERNELS_ROLE_MASK) || input->has_role(KERNELS_ROLE_INDICES))
      drawn.damage = generate_damage(random, *input);
  }
  // A gradient follows its mask, whatever random number it is given.
  for (const KernelsRule& rule : rules_of(schema, KERNELS_RULE_RANDOM)) {
    for (Attr& attr : drawn.attrs) {
      if (attr.name == rule.name && drawn.order > 0 && random.percent(50))
        attr.real = random.pick({0.0, 0.125, 0.875});
    }
  }
}

Tolerance Family::tolerance(const Case& drawn) const {
  const KernelsAccuracy stated = drawn.schema->accuracy;
  return {stated == KERNELS_ACCURACY_EXACT  ? Accuracy::bits
          : stated == KERNELS_ACCURACY_SUMS ? Accuracy::sums
                                            : Accuracy::scaled};
}

std::vector<double> Family::error_scales(const Case& /*drawn*/, const std::vector<Array>& /*inputs*/,
                                         size_t /*output*/) const {
  return {0};
}

const Family* family_of(const KernelsSchema& schema) {
  static const std::map<std::string_view, const Family*> families{{"cast", &cast_family()},
                                                                  {"convolution", &convolution_family()},
                                                                  {"elementwise", &elementwise_family()},
                                                                  {"matmul", &matmul_family()},
                                                                  {"normalization", &normalization_family()},
                                                                  {"patches", &patches_family()},
                                                                  {"pooling", &pooling_family()},
                                                                  {"rearranging", &rearranging_family()},
                                                                  {"reduction", &reduction_family()},
                                                                  {"resampling", &resampling_family()},
                                                                  {"slice", &slice_family()},
                                                                  {"softmax", &softmax_family()}};
  return schema.family == nullptr ? nullptr : families.at(schema.family);
}

}  // namespace kernels::conformance
