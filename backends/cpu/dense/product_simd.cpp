#include "dense/product.hpp"

#define HWY_TARGET_INCLUDE "dense/product_simd.cpp"
#include <hwy/foreach_target.h>

#include "common/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using dense::Offsets;
using dense::Product;

constexpr int kMostVectors = HWY_REGISTERS >= 32 ? 4 : 3;
// Sums start afresh after this many terms, which keeps long ones accurate.
constexpr int64_t kLongestSum = 384;

// As many rows as leave registers for the operands. Each row also takes an address register.
constexpr int tile_rows(int vectors) { return std::min(8, (HWY_REGISTERS - 1 - vectors) / vectors); }

template <class T, bool kLanewise, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& product, const Offsets* rows, int64_t tiles) {
  const Tag<T> d;
  const auto* right = reinterpret_cast<const T*>(product.right);
  for (; tiles > 0; --tiles, rows += kRows) {
    const T* left[kRows];
    Vector<T> sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      left[row] = reinterpret_cast<const T*>(product.left) + rows[row].left;
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::Zero(d);
    }

    const Offsets* step = product.steps.data();
    const Offsets* const end = step + product.steps.size();
    do {
      Vector<T> columns[kVectors];
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) columns[i] = hn::LoadU(d, right + step->other + i * kLanes<T>);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        const auto factor =
            kLanewise ? hn::LoadU(d, left[row] + step->left) : hn::Set(d, left[row][step->left]);
#pragma GCC unroll 4
        for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::MulAdd(factor, columns[i], sums[row][i]);
      }
    } while (++step != end);

    auto* const result = reinterpret_cast<T*>(product.out);
    const auto* const start = reinterpret_cast<const T*>(product.start);
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      T* out = result + rows[row].other;
      const T* before = start != nullptr ? start : out;
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) {
        hn::StoreU(hn::Add(sums[row][i], hn::LoadU(d, before + i * kLanes<T>)), d, out + i * kLanes<T>);
      }
    }
  }
}

// Whole tiles first, then the rows that are left, by ever smaller tiles.
template <class T, bool kLanewise, int kVectors, int kRows = tile_rows(kVectors)>
void multiply_rows(const Product& product, const Offsets* rows, int64_t count) {
  if (count >= kRows) multiply_tiles<T, kLanewise, kRows, kVectors>(product, rows, count / kRows);
  if constexpr (kRows > 1) {
    constexpr int kFewer = kRows > 4 ? 4 : kRows / 2;
    multiply_rows<T, kLanewise, kVectors, kFewer>(product, rows + count / kRows * kRows, count % kRows);
  }
}

template <class T, bool kLanewise, int kVectors = kMostVectors>
void multiply(const Product& product) {
  if constexpr (kVectors > 1) {
    if (product.vectors < kVectors) return multiply<T, kLanewise, kVectors - 1>(product);
  }
  const int64_t steps = std::ssize(product.steps);
  const int64_t length = steps <= kLongestSum ? steps : ceil_div(steps, ceil_div(steps, kLongestSum));
  Product part = product;
  for (int64_t first = 0; first < steps; first += length) {
    part.steps = product.steps.subspan(first, std::min(length, steps - first));
    multiply_rows<T, kLanewise, kVectors>(part, part.rows.data(), std::ssize(part.rows));
    part.start = nullptr;
  }
}

template <class T>
dense::Arithmetic arithmetic(DType dtype) {
  static_assert(kMostVectors * sizeof(Vector<T>) <= sizeof dense::kZeros);
  return {dtype, sizeof(T), kLanes<T>, kMostVectors, multiply<T, false>, multiply<T, true>};
}

}  // namespace

dense::Arithmetic dense_arithmetic(DType dtype) {
  return dtype == DType::float64 ? arithmetic<double>(DType::float64) : arithmetic<float>(DType::float32);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
dense::Arithmetic dense::arithmetic_for(DType dtype) { return KERNELS_DISPATCH(dense_arithmetic)(dtype); }
}  // namespace kernels::cpu
#endif
