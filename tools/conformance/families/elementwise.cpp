// The elementwise ops. Every tensor of a call has one shape, and every attribute is a float.
#include <cmath>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

class Elementwise final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis /*emphasis*/) const override {
    CaseSpec spec;
    spec.has_data_format = false;
    spec.x = generate_any_shape(random);
    spec.elements = product(spec.x);
    spec.terms = random.pick(
        {Fill::reals, Fill::reals, Fill::integers, Fill::moderate, Fill::moderate, Fill::poisoned});
    for (const KernelsAttrSpec& attr : std::span(forward.attrs, forward.num_attrs)) {
      if (attr.default_value == nullptr || random.percent(60))
        spec.attrs.emplace_back(attr.name, random.pick({0.125, 0.5, 1.0, 2.5}));
    }
    return spec;
  }

  // A pass that only adds is held to the bound of sums, which is the tighter one.
  Tolerance tolerance(const Case& drawn) const override {
    const bool only_adds = drawn.schema->accuracy != KERNELS_ACCURACY_FUNCTION &&
                           find_attr(*drawn.schema, "activation") == nullptr;
    return {only_adds ? Accuracy::sums : Accuracy::scaled};
  }

  // Near a zero of a function, its terms cancel. They are no larger than x or 1, times the gradient that is
  // given.
  std::vector<double> error_scales(const Case& drawn, const std::vector<Array>& inputs,
                                   size_t output) const override {
    if (inputs.front().shape != drawn.outputs[output]->shape) return {1};
    std::vector<double> scales = (drawn.order == 0 ? inputs.front() : inputs.back()).numbers();
    for (double& scale : scales) scale = drawn.order == 0 ? std::fmin(std::abs(scale), 1.0) : std::abs(scale);
    return scales;
  }
};

}  // namespace

const Family& elementwise_family() {
  static const Elementwise family;
  return family;
}

}  // namespace kernels::conformance
