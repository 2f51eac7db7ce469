// A thread takes one row at a time or, where the axis is not the innermost, a strip of neighbouring columns.
// It passes over that part two or three times, while it stays in cache.
#include <kernels/passes.hpp>

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "softmax/kernels.hpp"
#include "tile/range.hpp"

#define HWY_TARGET_INCLUDE "softmax/softmax.cpp"
#include <hwy/foreach_target.h>

#include "microkernels/vector_math.hpp"
#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// In both kinds of part, `each` calls visit(offset, count, column) for every vector, `sum` adds up the
// results of such a function for each line, and `PerLine::at` gives the lines' values for the vector at a
// column. `next` is the distance to the part that follows.
template <class T>
struct SoftmaxRow {
  using V = Vector<T>;
  struct PerLine {
    Compute<T> value;
    HWY_INLINE V at(int64_t /*column*/) const { return hn::Set(Tag<T>(), value); }
    HWY_INLINE void invert() { value = 1 / value; }
  };

  int64_t length;

  int64_t next() const { return length; }

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) const {
    for_each_vector(Tag<T>(), {0, length},
                    [&](int64_t at, int64_t count) SIMD_INLINE { visit(at, count, 0); });
  }

  HWY_INLINE void maximum(const T* x, PerLine& found) const {
    const Tag<T> d;
    V largest = hn::Neg(hn::Inf(d));
    each([&](int64_t at, int64_t count, int64_t /*column*/) SIMD_INLINE {
      const V own = load_n(d, x + at, count);
      largest =
          raised_to(largest, count < kLanes<T> ? hn::IfThenElse(hn::FirstN(d, count), own, largest) : own);
    });
    found.value = hn::ReduceMax(d, largest);
  }

  template <class Term>
  HWY_INLINE void sum(const Term& term, PerLine& found) const {
    found.value = sum_along_row(Tag<T>(), length,
                                [&](int64_t at, int64_t count) SIMD_INLINE { return term(at, count, 0); });
  }
};

inline constexpr int64_t kStripColumns = 1024, kLeastStripColumns = 64;

template <class T>
struct SoftmaxStrip {
  using V = Vector<T>;
  struct PerLine {
    std::array<Compute<T>, kStripColumns> values;
    int64_t count;
    HWY_INLINE void fill(int64_t columns, Compute<T> value) {
      count = round_up(columns, kLanes<T>);
      std::fill_n(values.begin(), count, value);
    }
    HWY_INLINE V at(int64_t column) const { return hn::LoadU(Tag<T>(), &values[column]); }
    HWY_INLINE void invert() {
      for (int64_t i = 0; i < count; i += kLanes<T>)
        hn::StoreU(hn::Div(constant(at(i), 1), at(i)), Tag<T>(), &values[i]);
    }
  };

  int64_t length, pitch, columns;

  int64_t next() const { return columns; }

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) const {
    for (int64_t row = 0; row < length; ++row) {
      for (int64_t column = 0; column < columns; column += kLanes<T>)
        visit(row * pitch + column, columns - column, column);
    }
  }

  HWY_INLINE void maximum(const T* x, PerLine& found) const {
    found.fill(columns, -std::numeric_limits<Compute<T>>::infinity());
    each([&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
      hn::StoreU(raised_to(found.at(column), load_n(Tag<T>(), x + at, count)), Tag<T>(),
                 &found.values[column]);
    });
  }

  template <class Term>
  HWY_INLINE void sum(const Term& term, PerLine& found) const {
    PerLine carries;
    carries.fill(columns, 0);
    found.fill(columns, 0);
    each([&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
      add_compensated(Tag<T>(), term(at, count, column), &found.values[column], &carries.values[column]);
    });
  }
};

// The exponentials wait in the result, unless that would round them.
template <class Part, class T>
HWY_FLATTEN void exponentiate(Part part, const T* x, T* out) {
  const Tag<T> d;
  constexpr bool kKeeps = std::is_same_v<T, Compute<T>>;
  typename Part::PerLine largest, factors;
  part.maximum(x, largest);
  const auto exponential = [&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
    return exp(hn::Sub(load_n(d, x + at, count), largest.at(column)));
  };
  part.sum(
      [&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
        const auto term = exponential(at, count, column);
        prefetch(x + at + part.next(), 0);
        if constexpr (kKeeps) store_n(term, d, out + at, count);
        return term;
      },
      factors);
  factors.invert();
  part.each([&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
    store_n(hn::Mul(kKeeps ? load_n(d, out + at, count) : exponential(at, count, column), factors.at(column)),
            d, out + at, count);
  });
}

template <class Part, class T>
HWY_FLATTEN void differentiate_softmax(Part part, const T* out, const T* out_grad, T* x_grad) {
  const Tag<T> d;
  typename Part::PerLine sums;
  part.sum([&](int64_t at, int64_t count, int64_t /*column*/)
               SIMD_INLINE { return hn::Mul(load_n(d, out + at, count), load_n(d, out_grad + at, count)); },
           sums);
  part.each([&](int64_t at, int64_t count, int64_t column) SIMD_INLINE {
    store_n(hn::Mul(load_n(d, out + at, count), hn::Sub(load_n(d, out_grad + at, count), sums.at(column))), d,
            x_grad + at, count);
  });
}

template <class T>
class Softmax final : public Kernel {
 public:
  explicit Softmax(const Problem& problem)
      : lines_(problem),
        strips_{lines_.inner, strip_columns(problem.threads())},
        loop_(problem.threads(), lines_.outer * strips_.count(),
              (3.0 * sizeof(T) + tuning::kFunctionCost) * lines_.extent * strips_[0].size()) {}

  void run(const Run& run) const override {
    const auto *first = run.input<T>(0), *second = run.input<T>(1);
    auto* result = run.output<T>(0);
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t item = begin; item < end; ++item) {
        int64_t slab = item;
        const Range strip = strips_.take(slab);
        const int64_t at = slab * lines_.extent * lines_.inner + strip.begin;
        const auto compute = [&](auto part) {
          second == nullptr ? exponentiate(part, first + at, result + at)
                            : differentiate_softmax(part, first + at, second + at, result + at);
        };
        lines_.inner == 1 ? compute(SoftmaxRow<T>{lines_.extent})
                          : compute(SoftmaxStrip<T>{lines_.extent, lines_.inner, strip.size()});
      }
    });
  }

 private:
  int64_t strip_columns(int threads) const {
    const int64_t fitting = std::min(tuning::softmax_strip_bytes() / (lines_.extent * int64_t{sizeof(T)}),
                                     lines_.inner / ceil_div(threads, lines_.outer));
    return std::clamp(round_up(fitting, kLeastStripColumns), kLeastStripColumns, kStripColumns);
  }

  plugin::Softmax lines_;
  Tiling strips_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_softmax(const Problem& problem) { return make_for_dtype<Softmax>(problem.dtype(), problem); }

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_softmax)
