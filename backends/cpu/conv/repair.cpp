#include "conv/repair.hpp"

#include <atomic>
#include <cmath>

#include "conv/terms.hpp"

#define HWY_TARGET_INCLUDE "conv/repair.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Sums the terms of one result after another, in compensated float64. Most suspects are rightly NaN, and for
// the same reason as the one before, so the line of terms that settled that one is tried first.
template <class T>
class ExactSums {
 public:
  ExactSums(const T* first, const T* second) : first_(first), second_(second) {}

  double operator()(const Terms& terms, double start) {
    const auto& [outer, middle, inner, line] = terms.steps;
    if (culprit_[0] < outer.count && culprit_[1] < middle.count && culprit_[2] < inner.count &&
        std::isnan(add_line(terms, culprit_, {}).total)) {
      return NAN;
    }
    Sum sum{start};
    for (int64_t i = 0; i < outer.count; ++i) {
      for (int64_t j = 0; j < middle.count; ++j) {
        for (int64_t k = 0; k < inner.count; ++k) {
          sum = add_line(terms, {i, j, k}, sum);
          if (!std::isnan(sum.total)) continue;
          culprit_ = {i, j, k};
          return NAN;
        }
      }
    }
    return std::isfinite(sum.total) ? sum.total + sum.lost : sum.total;
  }

 private:
  using Line = std::array<int64_t, 3>;
  struct Sum {
    double total = 0;
    double lost = 0;
  };

  Sum add_line(const Terms& terms, const Line& line, Sum sum) const {
    int64_t first = terms.first, second = terms.second;
    for (size_t axis = 0; axis < line.size(); ++axis) {
      first += line[axis] * terms.steps[axis].first;
      second += line[axis] * terms.steps[axis].second;
    }
    const Terms::Step step = terms.steps.back();
    for (int64_t i = 0; i < step.count && !std::isnan(sum.total); ++i) {
      const double term =
          double{load_one(first_ + first + i * step.first)} * load_one(second_ + second + i * step.second);
      const double total = sum.total + term, added = total - sum.total;
      sum = {total, sum.lost + ((sum.total - (total - added)) + (term - added))};
    }
    return sum;
  }

  const T* first_;
  const T* second_;
  Line culprit_{};
};

template <class T>
void repair_results(const Layer& layer, const Run& run, Suspects suspects) {
  const Results results(layer);
  const T* bias = layer.has_bias ? run.input<T>(2) : nullptr;
  T* out = run.output<T>(0);
  constexpr double kCheckCost = 16;  // of looking at one result
  ParallelLoop(layer.threads, results.count(), kCheckCost).run([&](int64_t begin, int64_t end, int) HWY_ATTR {
    ExactSums<T> sum(run.input<T>(0), run.input<T>(1));
    for (Results::Result result = results[begin]; begin < end; ++begin, results.advance(result)) {
      T* place = out + results.offset(result);
      const Compute<T> value = load_one(place);
      if (suspects == Suspects::nans ? !std::isnan(value) : std::isfinite(value)) continue;
      const double start = bias == nullptr ? 0 : load_one(bias + result.inner);
      store_one(static_cast<Compute<T>>(sum(results.terms(result), start)), place);
    }
  });
}

template <class T>
bool all_finite(const void* data, int64_t begin, int64_t end) {
  const Tag<T> d;
  auto differences = hn::Zero(d);  // x - x is zero for just the finite values
  for (int64_t i = begin; i < end; i += kLanes<T>) {
    const auto values = load_n(d, static_cast<const T*>(data) + i, end - i);
    differences = hn::Or(differences, hn::Sub(values, values));
  }
  return hn::AllFalse(d, hn::IsNaN(differences));
}

}  // namespace

void repair_dense(const Layer& layer, const Run& run, Suspects suspects) {
  with_float_type(layer.dtype,
                  [&]<class T>(std::type_identity<T>) { repair_results<T>(layer, run, suspects); });
}

auto finiteness_test(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return &all_finite<T>; });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
namespace {

bool multiplies_padding(const Layer& layer) {
  // The unequal halves of a box are made up with zeros.
  if (layer.paired && layer.direction == Direction::filter_grad) return true;
  return std::ranges::any_of(layer.axes, [&](const plugin::Axis& axis) {
    // Of the last input, and of the last window's start, in the padded image.
    const int64_t last_input = axis.pad_before + axis.in - 1, last_start = (axis.out - 1) * axis.stride;
    if (layer.direction != Direction::input_grad) {
      return axis.pad_before > 0 || last_start + axis.span() - 1 > last_input;
    }
    // A window before the first or after the last would hold an input.
    return axis.span() - axis.stride > axis.pad_before || last_start + axis.stride <= last_input;
  });
}

bool is_finite(const Layer& layer, const void* data, int64_t count) {
  const auto all_finite = KERNELS_DISPATCH(finiteness_test)(layer.dtype);
  std::atomic<bool> finite = true;
  ParallelLoop(layer.threads, count, size_of(layer.dtype) / 2.0).run([&](int64_t begin, int64_t end, int) {
    if (!all_finite(data, begin, end)) finite = false;
  });
  return finite;
}

// Nothing is spoiled if the inputs that meet padding are finite, or if the output is. Whichever is smaller is
// scanned, which costs little beside the convolution.
class RepairingPadding final : public Kernel {
 public:
  RepairingPadding(const Layer& layer, KernelPtr kernel)
      : Kernel(*kernel), layer_(layer), kernel_(std::move(kernel)) {
    keeps_filter = false;
  }

  void run(const Run& run) const override {
    kernel_->run(run);
    const Problem problem = run.problem();
    const int64_t first =
        layer_.direction == Direction::filter_grad ? plugin::element_count(problem.input(0)) : 0;
    const int64_t second = plugin::element_count(problem.input(1));
    const int64_t results = plugin::element_count(problem.output(0));
    const bool sound = results <= first + second ? is_finite(layer_, run.output(0), results)
                                                 : is_finite(layer_, run.input(0), first) &&
                                                       is_finite(layer_, run.input(1), second);
    if (!sound) repair(layer_, run, Suspects::nans);
  }

 private:
  Layer layer_;
  KernelPtr kernel_;
};

}  // namespace

void repair(const Layer& layer, const Run& run, Suspects suspects) {
  KERNELS_DISPATCH(repair_dense)(layer, run, suspects);
}

KernelPtr repairing_padding(const Problem& problem, const Layer& layer, KernelPtr kernel) {
  if (!multiplies_padding(layer)) return kernel;
  if (layer.constant_filter != nullptr) {
    const void* finite =
        plugin::share_filter(problem, "whether it is finite", sizeof(bool), [&](void* answer) {
          *static_cast<bool*>(answer) =
              is_finite(layer, layer.constant_filter, plugin::element_count(problem.input(1)));
        });
    if (*static_cast<const bool*>(finite)) return kernel;
  }
  return std::make_unique<RepairingPadding>(layer, std::move(kernel));
}

}  // namespace kernels::cpu
#endif
