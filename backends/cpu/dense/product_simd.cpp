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
// Sums start afresh after this many terms, and those sums after so many of them, which keeps long ones
// accurate.
constexpr int64_t kLongestSum = 384;
constexpr int64_t kLongestRound = 64 * kLongestSum;

// As many rows as leave registers for the operands. Each row also takes an address register.
constexpr int tile_rows(int vectors) { return std::min(8, (HWY_REGISTERS - 1 - vectors) / vectors); }

// What to fetch into the cache, a few bytes with every step.
struct Ahead {
  uintptr_t address;
  uintptr_t stride;
};

template <class T, bool kLanewise, int kRows, int kVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_tiles(const Product& product, const Offsets* rows, int64_t tiles,
                                             Ahead ahead) {
  const Tag<T> d;
  const auto* right = reinterpret_cast<const T*>(product.right);
  for (; tiles > 0; --tiles, rows += kRows) {
    const T* left[kRows];
    Vector<T> sums[kRows][kVectors];
#pragma GCC unroll 8
    for (int row = 0; row < kRows; ++row) {
      left[row] = reinterpret_cast<const T*>(product.left) + rows[row].left;
      __builtin_prefetch(reinterpret_cast<const T*>(product.out) + rows[row].other + kVectors * kLanes<T> - 1,
                         1);
#pragma GCC unroll 4
      for (int i = 0; i < kVectors; ++i) sums[row][i] = hn::Zero(d);
    }

    const auto take = [&](const Offsets* step) HWY_ATTR {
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
    };
    const Offsets* step = product.steps.data();
    const Offsets* const end = step + product.steps.size();
    // Two steps at a time save instructions for a core's other thread, but need a spare register.
    constexpr int kAtOnce = (kRows + 1) * kVectors + 1 < HWY_REGISTERS ? 2 : 1;
    if (product.steps.size() % kAtOnce != 0) take(step++);
    for (; step != end; step += kAtOnce) {
      __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += kAtOnce * ahead.stride), 0, 2);
      take(step);
      if constexpr (kAtOnce == 2) take(step + 1);
    }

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

template <class T, bool kLanewise, int kVectors, int... kRows>
constexpr auto tiles_by_rows(std::integer_sequence<int, kRows...> /*rows*/) {
  return std::array{multiply_tiles<T, kLanewise, kRows + 1, kVectors>...};
}

// Cuts the rows into tiles of nearly equal size, since a small one would wait on its own sums.
template <class T, bool kLanewise, int kVectors>
void multiply_rows(const Product& product) {
  static constexpr auto kTiles =
      tiles_by_rows<T, kLanewise, kVectors>(std::make_integer_sequence<int, tile_rows(kVectors)>());
  const int64_t rows = std::ssize(product.rows), tiles = ceil_div(rows, tile_rows(kVectors));
  if (rows == 0) return;
  const int64_t size = rows / tiles, larger = rows % tiles;
  Ahead ahead{
      reinterpret_cast<uintptr_t>(product.right + product.steps.back().other * sizeof(T)),
      product.right_streams ? static_cast<uintptr_t>(ceil_div(kVectors * sizeof(Vector<T>), tiles)) : 0};
  if (larger > 0) kTiles[size](product, product.rows.data(), larger, ahead);
  ahead.address += larger * product.steps.size() * ahead.stride;
  kTiles[size - 1](product, product.rows.data() + larger * (size + 1), tiles - larger, ahead);
}

template <class T, bool kLanewise, int kVectors = kMostVectors>
void multiply_round(const Product& product) {
  if constexpr (kVectors > 1) {
    if (product.vectors < kVectors) return multiply_round<T, kLanewise, kVectors - 1>(product);
  }
  const int64_t steps = std::ssize(product.steps);
  const int64_t length = steps <= kLongestSum ? steps : ceil_div(steps, ceil_div(steps, kLongestSum));
  Product part = product;
  for (int64_t first = 0; first < steps; first += length) {
    part.steps = product.steps.subspan(first, std::min(length, steps - first));
    multiply_rows<T, kLanewise, kVectors>(part);
    part.start = nullptr;
  }
}

// Sums each round apart, for a few rows at a time, and adds it to the result.
template <class T, bool kLanewise>
HWY_NOINLINE void multiply_by_rounds(const Product& product) {
  constexpr int64_t kRows = 24, kWidth = kMostVectors * kLanes<T>;
  HWY_ALIGN T sums[kRows * kWidth];
  Offsets rows[kRows];
  for (int64_t first = 0; first < std::ssize(product.rows); first += kRows) {
    const int64_t count = std::min(kRows, std::ssize(product.rows) - first);
    for (int64_t row = 0; row < count; ++row) rows[row] = {product.rows[first + row].left, row * kWidth};
    for (int64_t step = 0; step < std::ssize(product.steps); step += kLongestRound) {
      multiply_round<T, kLanewise>(
          {product.left, product.right, reinterpret_cast<std::byte*>(sums), dense::kZeros.data(),
           std::span(rows, count),
           product.steps.subspan(step, std::min(kLongestRound, std::ssize(product.steps) - step)),
           product.vectors});
      for (int64_t row = 0; row < count; ++row) {
        T* out = reinterpret_cast<T*>(product.out) + product.rows[first + row].other;
        const T* before =
            step == 0 && product.start != nullptr ? reinterpret_cast<const T*>(product.start) : out;
        for (int64_t i = 0; i < product.vectors * kLanes<T>; ++i) out[i] = before[i] + sums[row * kWidth + i];
      }
    }
  }
}

template <class T, bool kLanewise>
void multiply(const Product& product) {
  if (std::ssize(product.steps) > kLongestRound) return multiply_by_rounds<T, kLanewise>(product);
  multiply_round<T, kLanewise>(product);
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
