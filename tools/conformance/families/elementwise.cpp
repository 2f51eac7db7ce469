// The elementwise ops of one input and of two, and cast.
#include <cmath>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

void add_attrs(Random& random, const KernelsSchema& forward, Attrs& attrs) {
  for (const KernelsAttrSpec& attr : std::span(forward.attrs, forward.num_attrs)) {
    const std::string_view name = attr.name;
    if (random.percent(30)) continue;
    if (attr.kind == KERNELS_ATTR_BOOL) attrs.emplace_back(attr.name, random.percent(50));
    if (attr.kind != KERNELS_ATTR_FLOAT) continue;
    attrs.emplace_back(attr.name, name == "min" ? random.pick({-2.5, -0.5, 0.125})
                                  : name == "factor"
                                      ? random.pick({-1.5, -1.0, 0.0, 0.5, 1.0, 2.0, 2.5, 3.0, 4.0})
                                      : random.pick({0.125, 0.5, 1.0, 2.5}));
  }
}

// The shape of prelu's slopes.
Shape generate_slopes(Random& random, const Shape& x, Attrs& attrs) {
  const std::string mode = x.size() < 2 ? "all" : random.pick({"all", "channel", "channel", "element"});
  const bool channels_last = random.percent(30);
  attrs = {{"mode", mode}, {"data_format", channels_last ? "NHWC" : "NCHW"}};
  if (mode == "all") return {1};
  return mode == "channel" ? Shape{channels_last ? x.back() : x[1]} : Shape(x.begin() + 1, x.end());
}

class Elementwise final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis /*emphasis*/) const override {
    CaseSpec spec;
    spec.has_data_format = false;
    spec.x = generate_any_shape(random);
    spec.elements = product(spec.x);
    spec.terms = random.pick({Fill::reals, Fill::reals, Fill::integers, Fill::poisoned});
    if (forward.num_inputs == 1) {
      if (random.percent(35)) spec.terms = Fill::moderate;
      add_attrs(random, forward, spec.attrs);
    } else if (find_attr(forward, "mode") != nullptr) {
      spec.others = {generate_slopes(random, spec.x, spec.attrs)};
    } else {
      spec.others = {random.percent(45) ? spec.x : generate_broadcast_shape(random, spec.x)};
      if (random.percent(20)) spec.x = generate_broadcast_shape(random, spec.x);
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
    const Array& given = drawn.order == 0 ? inputs.front() : inputs.back();
    const Operand& result = *drawn.outputs[output];
    if (drawn.order == 0 && given.shape != result.shape) return {1};
    std::vector<double> scales = given.numbers();
    if (given.shape != result.shape) {
      const double terms = static_cast<double>(scales.size()) / static_cast<double>(result.size());
      // A backend may round 16-bit terms before it sums them. Those errors have random signs, and each is a
      // few hundred times the tolerance.
      const double roundings = size_of(result.dtype) == 2 ? 400 * std::sqrt(terms) : 0;
      return {(terms + roundings) * largest_finite(scales) * steepest_slope(inputs)};
    }
    for (double& scale : scales)
      scale = drawn.order == 0 || !std::isfinite(scale) ? std::fmin(std::abs(scale), 1.0) : std::abs(scale);
    return scales;
  }

 private:
  // A bound on the derivatives of an op of two inputs. Only a quotient's gradient takes its result.
  static double steepest_slope(const std::vector<Array>& inputs) {
    double largest = 1;
    for (const Array& input : inputs) largest = std::max(largest, largest_finite(input.numbers()));
    std::vector<double> inverses = inputs[1].numbers();
    for (double& inverse : inverses) inverse = 1 / inverse;
    return inputs.size() > 3 ? largest * largest_finite(inverses) : largest;
  }
};

class Cast final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& /*forward*/, Emphasis /*emphasis*/) const override {
    const std::vector<DType> dtypes = (kFloats | kIntegers).list();
    CaseSpec spec;
    spec.has_data_format = false;
    spec.x = generate_any_shape(random);
    spec.elements = product(spec.x);
    spec.attrs = {{"out_dtype", name_of(dtypes[random.between(0, std::ssize(dtypes) - 1)])}};
    return spec;
  }

  void generate_inputs(const Runtime& /*runtime*/, Random& random, const CaseSpec& spec,
                       Case& drawn) const override {
    const Fill fill = is_floating(drawn.id.dtype) ? random.pick({Fill::bits, Fill::wide, Fill::extremes})
                                                  : random.pick({Fill::bits, Fill::integers});
    drawn.inputs = {drawn.input(0, drawn.id.dtype, spec.x, fill)};
  }

  Tolerance tolerance(const Case& /*drawn*/) const override { return {Accuracy::converted}; }
};

}  // namespace

const Family& elementwise_family() {
  static const Elementwise family;
  return family;
}

const Family& cast_family() {
  static const Cast family;
  return family;
}

}  // namespace kernels::conformance
