// The data of a strict case: what tells a result's own terms from those of its neighbours.
#include <algorithm>
#include "conformance/case_spec.hpp"

namespace kernels::conformance {
namespace {

// Arithmetic on subnormal numbers is a hundred times slower on some CPUs.
constexpr double kMostSubnormalWork = 2e6;

// Floating-point inputs whose values are drawn, and not computed by the forward op.
std::vector<size_t> drawn_inputs(const Case& drawn) {
  std::vector<size_t> indices;
  for (size_t i = 0; i < drawn.inputs.size(); ++i) {
    const auto& input = drawn.inputs[i];
    if (input && input->has_data && !input->is_derived() && input->dtype == drawn.id.dtype &&
        input->size() > 0) {
      indices.push_back(i);
    }
  }
  return indices;
}

// An Lp norm's x keeps the signs that it was drawn with, since they suit its p. Under a negative p it keeps
// its range too: a large value would be lost in the sum, as the infinity that replaces it is.
Fill base_like(Fill fill, Fill drawn, const Attrs& attrs) {
  const auto is_negative_p = [](const Attr& attr) { return attr.name == "norm_type" && attr.real < 0; };
  if (drawn == Fill::negatives) return drawn;
  if (fill != Fill::wide && fill != Fill::wide_positives) return fill;
  if (std::ranges::any_of(attrs, is_negative_p)) return drawn;
  return drawn == Fill::reals || drawn == Fill::integers ? fill : Fill::wide_positives;
}

void fill_terms(Fill fill, const CaseSpec& spec, Case& drawn) {
  for (const size_t index : drawn_inputs(drawn)) {
    Operand& input = *drawn.inputs[index];
    if (input.summed) input.fill = index == 0 && spec.x_fill ? base_like(fill, input.fill, spec.attrs) : fill;
  }
  drawn.tolerance.accuracy = Accuracy::sums;
}

// One input is subnormal, and the others are of ordinary size, so every term of that input is subnormal too.
void fill_subnormal_terms(Random& random, const CaseSpec& spec, Case& drawn) {
  const bool may_flush = drawn.tolerance.has_products() && drawn.id.dtype == DType::bfloat16;
  // The reference's powers of subnormal float64 numbers underflow.
  const bool underflows = drawn.tolerance.has_powers && drawn.id.dtype == DType::float64;
  std::vector<size_t> terms = drawn_inputs(drawn);
  std::erase_if(terms, [&](size_t index) { return !drawn.inputs[index]->summed; });
  if (may_flush || underflows || terms.empty() || spec.work > kMostSubnormalWork) return;
  fill_terms(Fill::positives, spec, drawn);
  drawn.inputs[terms[random.between(0, std::ssize(terms) - 1)]]->fill = Fill::large_subnormals;
  drawn.tolerance.accuracy = Accuracy::subnormal_sums;
}

void generate_terms(Random& random, const CaseSpec& spec, Case& drawn) {
  if (drawn.tolerance.accuracy != Accuracy::sums && drawn.tolerance.accuracy != Accuracy::exact_sums) return;
  if (spec.has_long_sums) {
    if (drawn.promises_locality()) {
      fill_terms(random.percent(80) ? Fill::constant : Fill::positives, spec, drawn);
    }
  } else if (random.percent(15)) {
    fill_subnormal_terms(random, spec, drawn);
  } else if (drawn.promises_locality() && random.percent(75)) {
    fill_terms(random.pick({Fill::wide, Fill::wide, Fill::wide_positives, Fill::sparse, Fill::impulses,
                            Fill::constant}),
               spec, drawn);
  }
}

void generate_outliers(Random& random, Case& drawn) {
  const bool huge = drawn.promises_locality() && random.percent(45) && !drawn.tolerance.has_activation;
  std::vector<size_t> inputs = drawn_inputs(drawn);
  std::erase_if(inputs, [&](size_t index) {
    const Operand& input = *drawn.inputs[index];
    // One huge value at several places can cancel itself, and other winners can give a constant gradient's
    // sum again. The reference's result would then hide that the terms are others.
    if (huge && input.is_broadcast()) return true;
    return !input.summed && drawn.inputs.back() && drawn.inputs.back()->fill == Fill::constant;
  });
  if (inputs.empty()) return;
  drawn.outliers = {inputs[random.between(0, std::ssize(inputs) - 1)], huge};
}

}  // namespace

void generate_strict_data(Random& random, const CaseSpec& spec, Case& drawn) {
  if (drawn.tolerance.is_exact() || drawn.tolerance.accuracy == Accuracy::scaled ||
      !kFloats.contains(drawn.id.dtype))
    return;
  generate_terms(random, spec, drawn);
  if (drawn.damage == Damage::none) generate_outliers(random, drawn);
}

}  // namespace kernels::conformance
