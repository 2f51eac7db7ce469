// A thread takes a few rows at a time or, where the axis is not the innermost, a strip of neighbouring
// columns. It passes over that part two or three times, while it stays in cache.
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

// In both kinds of part, `each` calls visit(offset, count, line) for every vector, `sum` adds up the results
// of such a function for each line, and `PerLine::at` gives the values for the vector that starts in a line.
// `next` is the distance to the part that follows.
template <class T>
struct SoftmaxRows {
  using V = Vector<T>;
  struct PerLine {
    std::array<Compute<T>, tuning::kMostGroupedRows> values;
    int64_t count;
    HWY_INLINE V at(int64_t row) const { return hn::Set(Tag<T>(), values[row]); }
    HWY_INLINE void invert() {
      for (int64_t row = 0; row < count; ++row) values[row] = 1 / values[row];
    }
  };

  int64_t length, rows;

  int64_t next() const { return rows * length; }

  template <class Visit>
  HWY_INLINE void each(const Visit& visit) const {
    for (int64_t row = 0; row < rows; ++row)
      for_each_vector(Tag<T>(), {0, length},
                      [&](int64_t at, int64_t count) SIMD_INLINE { visit(row * length + at, count, row); });
  }

  HWY_INLINE void maximum(const T* x, PerLine& found) const {
    const Tag<T> d;
    for (int64_t row = 0; row < rows; ++row, x += length) {
      V largest = hn::Neg(hn::Inf(d));
      for_each_vector(d, {0, length}, [&](int64_t at, int64_t count) SIMD_INLINE {
        const V own = load_n(d, x + at, count);
        largest =
            raised_to(largest, count < kLanes<T> ? hn::IfThenElse(hn::FirstN(d, count), own, largest) : own);
      });
      found.values[row] = hn::ReduceMax(d, largest);
    }
  }

  template <class Term>
  HWY_INLINE void sum(const Term& term, PerLine& found) const {
    found.count = rows;
    for (int64_t row = 0; row < rows; ++row)
      found.values[row] = sum_along_row(Tag<T>(), length, [&](int64_t at, int64_t count) SIMD_INLINE {
        return term(row * length + at, count, row);
      });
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

// The exponentials of short rows wait in a buffer, as whole vectors, since a load that overlaps a partial
// store stalls. Others wait in the result, unless that would round them.
template <bool kIsShort, class Part, class T>
HWY_FLATTEN void exponentiate(Part part, const T* x, T* out) {
  const Tag<T> d;
  constexpr bool kKeeps = !kIsShort && std::is_same_v<T, Compute<T>>;
  std::array<Vector<T>, kIsShort ? tuning::kMostGroupedElements / kLanes<T> + tuning::kMostGroupedRows : 1>
      buffer;
  size_t written = 0, read = 0;
  typename Part::PerLine largest, factors;
  part.maximum(x, largest);
  const auto exponential = [&](int64_t at, int64_t count, int64_t line) SIMD_INLINE {
    return exp(hn::Sub(load_n(d, x + at, count), largest.at(line)));
  };
  part.sum(
      [&](int64_t at, int64_t count, int64_t line) SIMD_INLINE {
        const auto term = exponential(at, count, line);
        prefetch(x + at + part.next(), 0);
        prefetch(out + at + (kIsShort ? 0 : part.next()), 0);
        if constexpr (kIsShort) buffer[written++] = term;
        if constexpr (kKeeps) store_n(term, d, out + at, count);
        return term;
      },
      factors);
  factors.invert();
  part.each([&](int64_t at, int64_t count, int64_t line) SIMD_INLINE {
    const auto term = kIsShort ? buffer[read++]
                      : kKeeps ? load_n(d, out + at, count)
                               : exponential(at, count, line);
    store_n(hn::Mul(term, factors.at(line)), d, out + at, count);
  });
}

template <class Part, class T>
HWY_FLATTEN void differentiate_softmax(Part part, const T* out, const T* out_grad, T* x_grad) {
  const Tag<T> d;
  typename Part::PerLine sums;
  part.sum([&](int64_t at, int64_t count, int64_t /*line*/)
               SIMD_INLINE { return hn::Mul(load_n(d, out + at, count), load_n(d, out_grad + at, count)); },
           sums);
  part.each([&](int64_t at, int64_t count, int64_t line) SIMD_INLINE {
    store_n(hn::Mul(load_n(d, out + at, count), hn::Sub(load_n(d, out_grad + at, count), sums.at(line))), d,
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
      const auto compute = [&]<class Part>(int64_t at, Part part) {
        if (second != nullptr) return differentiate_softmax(part, first + at, second + at, result + at);
        constexpr bool kMayBeShort = std::is_same_v<Part, SoftmaxRows<T>>;
        part.length <= tuning::kMostGroupedElements ? exponentiate<kMayBeShort>(part, first + at, result + at)
                                                    : exponentiate<false>(part, first + at, result + at);
      };
      const int64_t group = lines_.inner == 1 ? tuning::grouped_rows(lines_.extent) : 1;
      for (int64_t item = begin; item < end; item += group) {
        if (lines_.inner == 1) {
          compute(item * lines_.extent, SoftmaxRows<T>{lines_.extent, std::min(group, end - item)});
          continue;
        }
        int64_t slab = item;
        const Range strip = strips_.take(slab);
        compute(slab * lines_.extent * lines_.inner + strip.begin,
                SoftmaxStrip<T>{lines_.extent, lines_.inner, strip.size()});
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
