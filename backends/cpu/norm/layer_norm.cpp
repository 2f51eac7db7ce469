// Layer norm, and group norm of tiny planes, where each set is a row of a matrix. A thread passes over a few
// rows two or three times, while they stay in cache. Rows and parameters of 16 bits go through buffers of
// float32.
#include <cmath>
#include <kernels/passes.hpp>

#include "norm/kernels.hpp"
#include "tile/pack.hpp"
#include "tile/summing_loop.hpp"

#define HWY_TARGET_INCLUDE "norm/layer_norm.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class Real>
struct RowMoments {
  Real mean, variance, inverse;
};

// A parameter for each element of each group's row. It may be absent.
template <class Real>
struct RowParameter {
  const Real* values;
  Real absent;

  HWY_INLINE Vector<Real> load(int64_t at, int64_t count) const {
    return values != nullptr ? load_n(Tag<Real>(), values + at, count) : hn::Set(Tag<Real>(), absent);
  }
};

// Deviations are taken from a row's first element, so that a large mean costs no digits. There is a row for
// each of `moments`. The first belongs to `group`, and the others to the next groups in turn.
template <class Real>
HWY_FLATTEN void standardize_rows(const Real* x, RowParameter<Real> scale, RowParameter<Real> bias, Real* y,
                                  int64_t length, int64_t group, int64_t groups, Real epsilon,
                                  std::span<RowMoments<Real>> moments) {
  const Tag<Real> d;
  const auto size = static_cast<Real>(length);
  const int64_t rows = std::ssize(moments);
  std::array<Real, tuning::kMostGroupedRows> origins, offsets;
  const auto shifted = [&](int64_t row, int64_t at, int64_t count) SIMD_INLINE {
    return hn::Sub(load_n(d, x + row * length + at, count), hn::Set(d, origins[row]));
  };
  const auto deviation = [&](int64_t row, int64_t at, int64_t count) SIMD_INLINE {
    return hn::Sub(shifted(row, at, count), hn::Set(d, offsets[row]));
  };
  for (int64_t row = 0; row < rows; ++row) {
    origins[row] = x[row * length];
    offsets[row] =
        sum_along_row(d, length,
                      [&](int64_t at, int64_t count) SIMD_INLINE { return shifted(row, at, count); }) /
        size;
  }
  for (int64_t row = 0; row < rows; ++row) {
    moments[row].variance = sum_along_row(d, length,
                                          [&](int64_t at, int64_t count) SIMD_INLINE {
                                            // Memory would otherwise be idle during this pass.
                                            prefetch(x + (rows + row) * length + at, 0);
                                            if (y != nullptr) prefetch(y + row * length + at, 0);
                                            const auto own = deviation(row, at, count);
                                            return hn::Mul(own, own);
                                          }) /
                            size;
  }
  for (int64_t row = 0; row < rows; ++row) {
    auto& [mean, variance, inverse] = moments[row];
    mean = origins[row] + offsets[row];
    inverse = 1 / std::sqrt(variance + epsilon);
    // Squares that leave the range of float32 are taken again in float64.
    if (sizeof(Real) == sizeof(float) && (std::isinf(variance) || variance + epsilon < 0x1p-80F)) {
      double squares = 0;
      for (const Real value : std::span(x + row * length, length))
        squares += std::pow(static_cast<double>(value - origins[row] - offsets[row]), 2);
      variance = static_cast<Real>(squares / size);
      inverse = static_cast<Real>(1 / std::sqrt(squares / size + epsilon));
    }
  }
  for (int64_t row = 0; y != nullptr && row < rows; ++row, group = group + 1 == groups ? 0 : group + 1) {
    const auto inverse = hn::Set(d, moments[row].inverse);
    for_each_vector(d, {0, length}, [&](int64_t at, int64_t count) SIMD_INLINE {
      const auto normalized = hn::Mul(deviation(row, at, count), inverse);
      store_n(hn::MulAdd(normalized, scale.load(group * length + at, count),
                         bias.load(group * length + at, count)),
              d, y + row * length + at, count);
    });
  }
}

// It adds the row's terms of scale_grad and of bias_grad to `sums`, if given, which has `pitch` elements for
// each.
template <class Real>
HWY_FLATTEN void differentiate_row(const Real* x, RowParameter<Real> scale, const Real* y_grad, Real* x_grad,
                                   int64_t length, const RowMoments<Real>& moments, Real* sums,
                                   int64_t pitch) {
  const Tag<Real> d;
  const auto mean = hn::Set(d, moments.mean), inverse = hn::Set(d, moments.inverse);
  const auto normalized = [&](int64_t at, int64_t count) SIMD_INLINE {
    return hn::Mul(hn::Sub(load_n(d, x + at, count), mean), inverse);
  };
  const auto scaled = [&](int64_t at, int64_t count) SIMD_INLINE {
    return hn::Mul(load_n(d, y_grad + at, count), scale.load(at, count));
  };
  const auto size = static_cast<Real>(length);
  const auto by_variance =
      hn::Set(d, sum_along_row(d, length, [&](int64_t at, int64_t count) SIMD_INLINE {
                   const auto own = normalized(at, count), gradient = load_n(d, y_grad + at, count);
                   if (sums != nullptr) {
                     hn::StoreU(hn::MulAdd(gradient, own, hn::LoadU(d, sums + at)), d, sums + at);
                     hn::StoreU(hn::Add(gradient, hn::LoadU(d, sums + pitch + at)), d, sums + pitch + at);
                   }
                   return hn::Mul(scaled(at, count), own);
                 }) / size);
  if (x_grad == nullptr) return;
  const auto by_mean = hn::Set(d, sum_along_row(d, length, scaled) / size);
  for_each_vector(d, {0, length}, [&](int64_t at, int64_t count) SIMD_INLINE {
    store_n(
        hn::Mul(hn::Sub(scaled(at, count), hn::MulAdd(normalized(at, count), by_variance, by_mean)), inverse),
        d, x_grad + at, count);
  });
}

template <class Real>
class LayerNorm final : public Kernel {
 public:
  explicit LayerNorm(const Problem& problem)
      : sets_(problem),
        is_gradient_(problem.direction() != plugin::Direction::forward),
        is_staged_(size_of(sets_.dtype) != sizeof(Real)),
        length_(sets_.set_size()),
        together_(is_gradient_ ? 1 : tuning::grouped_rows(length_)),
        pitch_(round_up(length_, kCacheLine / sizeof(Real))),
        widen_(BlockCopier::copying(sets_.dtype, compute_type(sets_.dtype))),
        round_(BlockCopier::copying(compute_type(sets_.dtype), sets_.dtype)),
        has_sums_(is_gradient_ && (problem.has_output(1) || problem.has_output(2))),
        loop_(problem.threads(), {.chunks = is_gradient_ ? sets_.groups : 1,
                                  .chunk_steps = sets_.batch * (is_gradient_ ? 1 : sets_.groups),
                                  .cost = 1.0 * sets_.batch * sets_.groups *
                                          (3.0 * length_ * sizeof(Real) + tuning::kNormChannelCost),
                                  .sums = has_sums_ ? 2 * pitch_ : 0,
                                  .scratch_bytes = scratch_bytes(problem)}) {
    workspace_bytes = loop_.workspace_bytes();
  }

  void run(const Run& run) const override {
    const auto start = [&](Arena arena) {
      const Buffers buffers = lay_out(run.problem(), arena);
      return [&, buffers, scale = parameter(run, 1, 1, buffers.scale),
              bias = parameter(run, 2, 0, buffers.bias)](int64_t group, Range steps, Real* sums) {
        is_gradient_ ? differentiate(run, group, steps, scale, buffers, sums)
                     : standardize(run, steps, scale, bias, buffers);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t group, Range part, const Real* sums) {
      for (const size_t output : {1, 2}) {
        const int64_t first = output == 1 ? 0 : pitch_;
        const Range own = part.moved(-first).within({0, length_});
        if (run.output(output) == nullptr || own.empty()) continue;
        const DType dtype = from_dlpack(run.problem().output(output).dtype);
        BlockCopier::copying(compute_type(dtype), dtype)(
            sums + first + own.begin,
            run.output<std::byte>(output) + (group * length_ + own.begin) * size_of(dtype),
            {{{own.size(), 1, 1}}});
      }
    });
  }

 private:
  // A worker's scratch. Each buffer has room only if the call needs it. The last two have a row for
  // scale_grad and one for bias_grad.
  struct Buffers {
    Real *scale, *bias, *x, *y_grad, *result, *sums, *carries;
  };

  // A gradient gets the bias for its dtype alone, perhaps without data.
  bool copies_parameter(const Problem& problem, size_t input) const {
    return problem.has_input(input) && !(is_gradient_ && input == 2) &&
           (sets_.plane > 1 || problem.input(input).dtype.bits != 8 * sizeof(Real));
  }
  Buffers lay_out(const Problem& problem, Arena& arena) const {
    const auto take = [&](bool is_needed, int64_t count) { return arena.take<Real>(is_needed ? count : 0); };
    const int64_t rows = together_ * length_, parameters = sets_.groups * length_;
    return {take(copies_parameter(problem, 1), parameters),
            take(copies_parameter(problem, 2), parameters),
            take(is_staged_, rows),
            take(is_staged_ && is_gradient_, rows),
            take(is_staged_, rows),
            take(has_sums_, 2 * pitch_),
            take(has_sums_, 2 * pitch_)};
  }
  int64_t scratch_bytes(const Problem& problem) const {
    Arena arena;
    lay_out(problem, arena);
    return arena.bytes();
  }

  RowParameter<Real> parameter(const Run& run, size_t input, Real absent, Real* buffer) const {
    if (!copies_parameter(run.problem(), input)) return {run.input<Real>(input), absent};
    BlockCopier::copying(from_dlpack(run.problem().input(input).dtype), compute_type(sets_.dtype))(
        run.input(input), buffer, {{{sets_.plane, 0, 1}, {sets_.channels, 1, sets_.plane}}});
    return {buffer, absent};
  }
  int64_t bytes_before(int64_t row) const {
    return row * length_ * static_cast<int64_t>(size_of(sets_.dtype));
  }
  const Real* read(const Run& run, size_t input, Range rows, Real* buffer) const {
    if (!is_staged_) return run.input<Real>(input) + rows.begin * length_;
    widen_(run.input<std::byte>(input) + bytes_before(rows.begin), buffer, {{{rows.size() * length_, 1, 1}}});
    return buffer;
  }
  // Calls compute(result) with where these rows of output 0 are to go, or with null if it is not wanted.
  template <class Compute>
  void write(const Run& run, Range rows, Real* buffer, const Compute& compute) const {
    std::byte* const to =
        run.output(0) == nullptr ? nullptr : run.output<std::byte>(0) + bytes_before(rows.begin);
    const bool rounds = is_staged_ && to != nullptr;
    compute(rounds ? buffer : reinterpret_cast<Real*>(to));
    if (rounds) round_(buffer, to, {{{rows.size() * length_, 1, 1}}});
  }

  void standardize(const Run& run, Range rows, RowParameter<Real> scale, RowParameter<Real> bias,
                   const Buffers& buffers) const {
    auto *means = run.output<Real>(1), *variances = run.output<Real>(2);
    std::array<RowMoments<Real>, tuning::kMostGroupedRows> moments;
    for (int64_t first = rows.begin; first < rows.end; first += together_) {
      const Range some{first, std::min(rows.end, first + together_)};
      write(run, some, buffers.result, [&](Real* y) {
        standardize_rows(read(run, 0, some, buffers.x), scale, bias, y, length_, first % sets_.groups,
                         sets_.groups, static_cast<Real>(sets_.epsilon),
                         std::span(moments).first(some.size()));
      });
      for (int64_t row = first; row < some.end; ++row) {
        const RowMoments<Real>& own = moments[row - first];
        if (means != nullptr) means[row] = own.mean;
        if (variances != nullptr) variances[row] = sets_.inverse_deviation ? own.inverse : own.variance;
      }
    }
  }

  void differentiate(const Run& run, int64_t group, Range samples, RowParameter<Real> scale,
                     const Buffers& buffers, Real* totals) const {
    if (scale.values != nullptr) scale.values += group * length_;
    for (Real* each : {totals, buffers.sums, buffers.carries})
      std::fill_n(each, has_sums_ ? 2 * pitch_ : 0, 0);
    for (int64_t sample = samples.begin; sample < samples.end; ++sample) {
      const int64_t row = sample * sets_.groups + group;
      const Real saved = run.input<Real>(4)[row];
      const RowMoments<Real> moments{
          run.input<Real>(3)[row], saved,
          sets_.inverse_deviation ? saved : static_cast<Real>(1 / std::sqrt(saved + sets_.epsilon))};
      write(run, {row, row + 1}, buffers.result, [&](Real* x_grad) {
        differentiate_row(read(run, 0, {row, row + 1}, buffers.x), scale,
                          read(run, 5, {row, row + 1}, buffers.y_grad), x_grad, length_, moments,
                          has_sums_ ? buffers.sums : nullptr, pitch_);
      });
      if (!has_sums_ || (samples.end - 1 - sample) % kPlainSumVectors != 0) continue;
      const Tag<Real> d;
      for (int64_t i = 0; i < 2 * pitch_; i += kLanes<Real>)
        add_compensated(d, hn::LoadU(d, buffers.sums + i), totals + i, buffers.carries + i);
      std::fill_n(buffers.sums, 2 * pitch_, 0);
    }
  }

  plugin::Normalization sets_;
  bool is_gradient_, is_staged_;
  int64_t length_;    // of a row
  int64_t together_;  // the rows that are taken at once
  int64_t pitch_;     // of the sums
  BlockCopier widen_, round_;
  bool has_sums_;
  SummingLoop<Real> loop_;
};

}  // namespace

KernelPtr make_row_norm(const Problem& problem) {
  return with_compute_type(problem.dtype(), [&]<class Real>(std::type_identity<Real>) {
    return KernelPtr(new LayerNorm<Real>(problem));
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Offer kernels::cpu::make_layer_norm(const Problem& problem) {
  const plugin::Normalization sets(problem);
  Objection objection(problem);
  const bool is_forward = problem.direction() == plugin::Direction::forward;
  const bool repeats_parameters = is_forward && sets.layout == Layout::NCHW;
  objection.require((sets.plane == 1 || repeats_parameters) && !sets.across_batch,
                    "needs sets that are the rows of a matrix");
  objection.prefer(sets.plane < tuning::kLeastNormPlane, "the planes are large");
  objection.prefer(
      (sets.plane == 1 && sets.groups == 1) || sets.set_size() >= tuning::least_norm_row(is_forward),
      "the sets are too short");
  if (objection) return objection;
  return KERNELS_DISPATCH(make_row_norm)(problem);
}
#endif
