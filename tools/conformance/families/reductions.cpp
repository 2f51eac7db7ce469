// The ops that sum along axes: the reductions, softmax and matmul.
#include <cmath>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

// At times it counts from the back.
int64_t as_written(Random& random, int64_t axis, const Shape& shape) {
  return random.percent(25) ? axis - std::ssize(shape) : axis;
}

// A tensor with no images. For long sums, it has one axis of many thousands.
CaseSpec generate_tensor(Random& random, Emphasis emphasis) {
  CaseSpec spec;
  spec.has_data_format = false;
  spec.x = generate_any_shape(random);
  spec.has_long_sums = emphasis == Emphasis::long_sums;
  if (spec.has_long_sums || random.percent(8)) {
    spec.x = {random.between(1, 3), random.between(2000, 40000) * random.pick({1, 8}),
              random.pick({1, 1, 2, 8})};
  }
  spec.work = spec.elements = product(spec.x);
  return spec;
}

class Reduction final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    CaseSpec spec = generate_tensor(random, emphasis);
    const bool is_maximum = forward.accuracy == KERNELS_ACCURACY_EXACT;
    if (is_maximum) std::ranges::replace(spec.x, 0, 1);
    Shape axes;
    for (int64_t axis = 0; axis < std::ssize(spec.x); ++axis) {
      if (random.percent(45))
        axes.insert(axes.begin() + random.between(0, std::ssize(axes)), as_written(random, axis, spec.x));
    }
    spec.attrs = {{"dims", axes}, {"keep_dim", random.percent(50)}};
    if (is_maximum)
      spec.x_fill = random.pick({Fill::reals, Fill::negatives, Fill::poisoned, Fill::extremes, Fill::lowest});
    if (random.percent(25)) spec.terms = Fill::integers;
    return spec;
  }

  Tolerance tolerance(const Case& drawn) const override {
    const bool is_maximum = drawn.schema->accuracy == KERNELS_ACCURACY_EXACT;
    return {.accuracy = is_maximum ? Accuracy::values : Accuracy::sums, .data_selects = is_maximum};
  }
};

class Softmax final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& /*forward*/, Emphasis emphasis) const override {
    CaseSpec spec = generate_tensor(random, emphasis);
    const int64_t axis = random.between(0, std::max<int64_t>(std::ssize(spec.x) - 1, 0));
    spec.attrs = {{"axis", random.percent(40) ? -1 : as_written(random, axis, spec.x)}};
    spec.terms = random.pick({Fill::reals, Fill::moderate, Fill::moderate, Fill::constant, Fill::poisoned});
    return spec;
  }

  void generate_inputs(const Runtime& runtime, Random& random, const CaseSpec& spec,
                       Case& drawn) const override {
    Family::generate_inputs(runtime, random, spec, drawn);
    if (drawn.order > 0) drawn.inputs[0]->fill = Fill::positives;
    if (drawn.order == 0 && random.percent(20))
      drawn.inputs[0]->fill = random.pick({Fill::offset, Fill::lowest});
  }

  // The forward results may be flushed where they would be subnormal. In the gradient, out_grad and its
  // weighted sum may cancel.
  std::vector<double> error_scales(const Case& drawn, const std::vector<Array>& inputs,
                                   size_t /*output*/) const override {
    if (drawn.order == 0) return {drawn.id.dtype == DType::float64 ? 1e-294 : 1e-32};
    const Shape& shape = inputs[0].shape;
    const int64_t axis = drawn.attrs.front().integer;
    const int64_t extent = shape.empty() ? 1 : shape[axis < 0 ? axis + std::ssize(shape) : axis];
    return {2 * largest_finite(inputs[1].numbers()) * static_cast<double>(extent)};
  }
};

class Matmul final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& /*forward*/, Emphasis emphasis) const override {
    const auto extent = [&] {
      if (emphasis == Emphasis::corners) return random.between(1, 9);
      return random.percent(15) ? 1 : random.percent(1) ? 0 : generate_channels(random);
    };
    CaseSpec spec;
    spec.has_data_format = false;
    spec.has_long_sums = emphasis == Emphasis::long_sums;
    const int64_t m = extent(), n = extent(), k = spec.has_long_sums ? random.between(1000, 9000) : extent();
    Shape batch(random.pick({0, 0, 1, 1, 2, 3}));
    for (int64_t& count : batch) count = random.between(1, 4);
    const auto factor = [&](const char* flag, int64_t rows, int64_t columns) {
      const bool is_transposed = random.percent(35);
      spec.attrs.emplace_back(flag, is_transposed);
      if (random.percent(8)) return Shape{k};
      Shape shape = random.percent(55) ? batch : generate_broadcast_shape(random, batch);
      shape.insert(shape.end(), {is_transposed ? columns : rows, is_transposed ? rows : columns});
      return shape;
    };
    spec.x = factor("transpose_x", m, k);
    spec.others = {factor("transpose_y", k, n)};
    spec.elements = product(batch) * static_cast<double>(std::max({m * k, k * n, m * n}));
    spec.work = product(batch) * static_cast<double>(m * n * k);
    spec.has_exact_sums = random.percent(25);
    if (spec.has_exact_sums) spec.terms = Fill::integers;
    return spec;
  }

  Tolerance tolerance(const Case& /*drawn*/) const override {
    return {.accuracy = Accuracy::sums, .is_matrix_product = true};
  }
};

}  // namespace

const Family& reduction_family() {
  static const Reduction family;
  return family;
}

const Family& softmax_family() {
  static const Softmax family;
  return family;
}

const Family& matmul_family() {
  static const Matmul family;
  return family;
}

}  // namespace kernels::conformance
