#include "microkernels/thin_product.hpp"

#include "platform/tuning.hpp"

#define HWY_TARGET_INCLUDE "microkernels/thin_product.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Both loops keep the sums of up to kThinRows rows by kThinColumns columns, or vectors, in registers.
constexpr int kThinRows = kIsTuned ? 3 : 1, kThinColumns = 4;

// Calls visit(row, rows) for groups of the rows of A. `rows` is a std::integral_constant.
template <int kRows = kThinRows, class Visit>
HWY_INLINE void for_each_row_group(int64_t row, int64_t end, const Visit& visit) {
  // Four rows go as two and two, since a lone row waits on its own sums.
  for (; end - row >= kRows && (kRows < 3 || end - row != 4); row += kRows)
    visit(row, std::integral_constant<int, kRows>());
  if constexpr (kRows > 1) for_each_row_group<kRows - 1>(row, end, visit);
}

template <class T>
HWY_FLATTEN void multiply_by_dots(const ThinProduct& given) {
  using Real = Compute<T>;
  const ThinProduct p = given;  // a copy, which no store can change
  const Tag<T> d;
  for (int64_t column = 0; column < p.n; column += kThinColumns) {
    // Beyond the last column, that one is read again.
    std::array<const T*, kThinColumns> b;
    for (int j = 0; j < kThinColumns; ++j)
      b[j] = reinterpret_cast<const T*>(p.b) + std::min(column + j, p.n - 1) * p.b_pitch;
    for_each_row_group(0, p.m, [&](int64_t row, auto rows) SIMD_INLINE {
      const Real* a = reinterpret_cast<const Real*>(p.a) + row * p.a_pitch;
      Vector<T> sums[decltype(rows)::value][kThinColumns];
      unroll<rows * kThinColumns>([&](auto i) SIMD_INLINE { sums[i % rows][i / rows] = hn::Zero(d); });
      for_each_vector(d, {0, p.k}, [&](int64_t at, int64_t count) SIMD_INLINE {
        Vector<T> factors[decltype(rows)::value];
        unroll<rows>([&](auto i) SIMD_INLINE { factors[i] = load_n(d, a + i * p.a_pitch + at, count); });
        unroll<kThinColumns>([&](auto j) SIMD_INLINE {
          const auto values = load_n(d, b[j] + at, count);
          unroll<rows>([&](auto i) SIMD_INLINE { sums[i][j] = hn::MulAdd(factors[i], values, sums[i][j]); });
        });
      });
      unroll<rows * kThinColumns>([&](auto index) SIMD_INLINE {
        constexpr int kRow = index % rows, kColumn = index / rows;
        if (column + kColumn >= p.n) return;
        Real& result =
            reinterpret_cast<Real*>(p.c)[(row + kRow) * p.c_by_row + (column + kColumn) * p.c_by_column];
        result = hn::ReduceSum(d, sums[kRow][kColumn]) + (p.adds ? result : 0);
      });
    });
  }
}

// Sweeps along a few rows of B at a time, each of which is a stream from memory.
template <class T>
HWY_FLATTEN void multiply_by_rows(const ThinProduct& given) {
  using Real = Compute<T>;
  const ThinProduct p = given;
  const Tag<T> d;
  constexpr int64_t kAll = kLanes<T>, kWidth = kThinColumns * kAll;
  for (int64_t first = 0; first < p.k; first += tuning::kThinStreams) {
    const int64_t end = std::min(p.k, first + tuning::kThinStreams);
    const auto add = [&](int64_t column, auto vectors, int64_t count) SIMD_INLINE {
      for_each_row_group(0, p.m, [&](int64_t row, auto rows) SIMD_INLINE {
        const Real* a = reinterpret_cast<const Real*>(p.a) + row * p.a_pitch;
        Vector<T> sums[decltype(rows)::value][decltype(vectors)::value];
        unroll<rows * vectors>([&](auto i) SIMD_INLINE { sums[i % rows][i / rows] = hn::Zero(d); });
        for (int64_t step = first; step < end; ++step) {
          const T* b = reinterpret_cast<const T*>(p.b) + step * p.b_pitch + column;
          Vector<T> factors[decltype(rows)::value];
          unroll<rows>([&](auto i) SIMD_INLINE { factors[i] = hn::Set(d, a[i * p.a_pitch + step]); });
          unroll<vectors>([&](auto j) SIMD_INLINE {
            const auto values = load_n(d, b + j * kAll, count);
            unroll<rows>([&](auto i)
                             SIMD_INLINE { sums[i][j] = hn::MulAdd(factors[i], values, sums[i][j]); });
          });
        }
        unroll<rows * vectors>([&](auto index) SIMD_INLINE {
          Real* to =
              reinterpret_cast<Real*>(p.c) + (row + index % rows) * p.c_by_row + column + index / rows * kAll;
          const auto sum = sums[index % rows][index / rows];
          store_n(p.adds || first > 0 ? hn::Add(sum, load_n(d, to, count)) : sum, d, to, count);
        });
      });
    };
    int64_t column = 0;
    for (; column + kWidth <= p.n; column += kWidth)
      add(column, std::integral_constant<int, kThinColumns>(), kAll);
    for (; column < p.n; column += kAll) add(column, std::integral_constant<int, 1>(), p.n - column);
  }
}

}  // namespace

ThinLoop dot_products(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return multiply_by_dots<T>; });
}

ThinLoop scaled_rows(DType dtype) {
  return with_float_type(dtype, []<class T>(std::type_identity<T>) { return multiply_by_rows<T>; });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

ThinLoop dot_products(DType dtype) { return KERNELS_DISPATCH(dot_products)(dtype); }
ThinLoop scaled_rows(DType dtype) { return KERNELS_DISPATCH(scaled_rows)(dtype); }

}  // namespace kernels::cpu
#endif
