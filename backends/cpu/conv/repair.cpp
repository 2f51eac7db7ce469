#include "conv/repair.hpp"

#include <atomic>
#include <cmath>
#include <optional>

#include "conv/terms.hpp"
#include "platform/tuning.hpp"
#include "tile/epilogue.hpp"
#include "tile/range.hpp"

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
  ExactSums(const Layer& layer, const Run& run)
      : results(layer), first_(run.input<T>(0)), second_(run.input<T>(1)), bias_(run.input<T>(2)) {}

  Compute<T> operator()(const Results::Result& result) {
    return static_cast<Compute<T>>(
        sum(results.terms(result), bias_ == nullptr ? 0 : load_one(bias_ + result.inner)));
  }

  const Results results;

 private:
  double sum(const Terms& terms, double start) {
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
  const T* bias_;
  Line culprit_{};
};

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

bool is_suspect(double value, Suspects suspects) {
  return suspects == Suspects::nans ? std::isnan(value) : !std::isfinite(value);
}

template <class T>
void repair_results(const Layer& layer, const Run& run, Suspects suspects) {
  const Epilogue epilogue(layer.dtype, layer.post_ops);
  constexpr double kCheckCost = 16;  // of looking at one result
  ParallelLoop(layer.threads, Results(layer).count(), kCheckCost)
      .run([&](int64_t begin, int64_t end, int) HWY_ATTR {
        ExactSums<T> sums(layer, run);
        for (Results::Result result = sums.results[begin]; begin < end;
             ++begin, sums.results.advance(result)) {
          T* place = run.output<T>(0) + sums.results.offset(result);
          if (!is_suspect(load_one(place), suspects)) continue;
          const Compute<T> sum = sums(result);
          epilogue.finish(&sum, {reinterpret_cast<std::byte*>(place)}, {});
        }
      });
}

template <class T>
void repair_sums(const Layer& layer, const Run& run, Suspects suspects, Compute<T>* tile, int64_t offset,
                 Block block) {
  // The axes go in the tile's order, so that its rows can be passed over in vectors.
  block = reversed(block);
  merge_axes(block);
  const BlockAxis along = block[0];
  int64_t rows = 1;
  for (const BlockAxis& axis : std::span(block).subspan(1)) rows *= axis.count;
  std::optional<ExactSums<T>> sums;
  for (int64_t row = 0; row < rows; ++row) {
    int64_t rest = row, first = offset;
    Compute<T>* values = tile;
    for (const BlockAxis& axis : std::span(block).subspan(1)) {
      const int64_t index = Tiling{axis.count, 1}.take(rest).begin;
      first += index * axis.from;
      values += index * axis.to;
    }
    if (along.to == 1 && all_finite<Compute<T>>(values, 0, along.count)) continue;
    if (!sums) sums.emplace(layer, run);
    for (int64_t i = 0; i < along.count; ++i) {
      Compute<T>& value = values[i * along.to];
      if (is_suspect(value, suspects)) value = (*sums)(sums->results.at_offset(first + i * along.from));
    }
  }
}

}  // namespace

void repair_block(const Layer& layer, const Run& run, Suspects suspects, void* tile, int64_t offset,
                  const Block& block) {
  with_float_type(layer.dtype, [&]<class T>(std::type_identity<T>) {
    repair_sums<T>(layer, run, suspects, static_cast<Compute<T>*>(tile), offset, block);
  });
}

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

void repair_tile(const Layer& layer, const Run& run, Suspects suspects, void* tile, int64_t offset,
                 const Block& block) {
  if (std::ranges::any_of(block, [](const BlockAxis& axis) { return axis.count <= 0; })) return;
  KERNELS_DISPATCH(repair_block)(layer, run, suspects, tile, offset, block);
}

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

bool padding_can_spoil(const Problem& problem, const Layer& layer) {
  if (!multiplies_padding(layer)) return false;
  if (layer.constant_filter == nullptr) return true;
  const void* finite = plugin::share_filter(problem, "whether it is finite", sizeof(bool), [&](void* answer) {
    *static_cast<bool*>(answer) =
        is_finite(layer, layer.constant_filter, plugin::element_count(problem.input(1)));
  });
  return !*static_cast<const bool*>(finite);
}

bool padding_may_have_spoiled(const Layer& layer, const Run& run) {
  const int64_t weights = plugin::element_count(run.problem().input(1));
  return weights * tuning::kResultsPerScannedWeight > plugin::element_count(run.problem().output(0)) ||
         !is_finite(layer, run.input(1), weights);
}

KernelPtr repairing_padding(const Problem& problem, const Layer& layer, KernelPtr kernel) {
  return padding_can_spoil(problem, layer) ? std::make_unique<RepairingPadding>(layer, std::move(kernel))
                                           : std::move(kernel);
}

}  // namespace kernels::cpu
#endif
