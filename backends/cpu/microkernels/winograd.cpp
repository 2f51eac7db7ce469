#include "microkernels/winograd.hpp"

#include "microkernels/winograd_matrices.hpp"

#define HWY_TARGET_INCLUDE "microkernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using Factors = std::array<double, WinogradMatrix::kMost>;

// Makes the factors of a sum from factor(i), for each i below `count`.
template <class Factor>
constexpr Factors factors(int count, const Factor& factor) {
  Factors all{};
  for (int i = 0; i < count; ++i) all[i] = factor(i);
  return all;
}

// The term that starts a sum: one that needs no product if there is one, or else the first. -1 if all are 0.
constexpr int leading_term(const Factors& all) {
  int first = -1;
  for (int i = 0; i < WinogradMatrix::kMost; ++i) {
    if (all[i] == 1 || (first < 0 && all[i] != 0)) first = i;
  }
  return first;
}

// The sum of kFactors[i] * in[i], in which zeros and ones cost nothing.
template <Factors kFactors, class V>
HWY_INLINE V combine(const V* in) {
  const hn::DFromV<V> d;
  using T = hn::TFromV<V>;
  constexpr int kFirst = leading_term(kFactors);
  if constexpr (kFirst < 0) {
    return hn::Zero(d);
  } else {
    V sum = in[kFirst];
    if constexpr (kFactors[kFirst] != 1) sum = hn::Mul(sum, hn::Set(d, static_cast<T>(kFactors[kFirst])));
    unroll<WinogradMatrix::kMost>([&](auto i) SIMD_INLINE {
      constexpr double kFactor = i == kFirst ? 0 : kFactors[i];
      if constexpr (kFactor == 1) {
        sum = hn::Add(sum, in[i]);
      } else if constexpr (kFactor == -1) {
        sum = hn::Sub(sum, in[i]);
      } else if constexpr (kFactor != 0) {
        sum = hn::MulAdd(in[i], hn::Set(d, static_cast<T>(kFactor)), sum);
      }
    });
    return sum;
  }
}

template <const WinogradMatrix& kMatrix>
constexpr auto kMirrored = [] {
  std::array<bool, WinogradMatrix::kMost + 1> rows{};  // from the row -1 on
  for (int row = 0; row < kMatrix.rows; ++row) rows[row + 1] = kMatrix.is_mirrored(row);
  return rows;
}();

// A transform along one axis, from kIn values to kOut: by a matrix, or by its transpose.
template <const WinogradMatrix& kMatrix>
struct Spread {
  static constexpr int kIn = kMatrix.columns, kOut = kMatrix.rows;
  // Row i, with zeros in all columns but those that leave the remainder `rest` when divided by `step`.
  static constexpr Factors row(int i, int rest, int step) {
    return factors(kIn, [=](int j) { return j % step == rest ? kMatrix.at[i][j] : 0; });
  }
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    unroll<kOut>([&](auto i) SIMD_INLINE {
      if constexpr (kMirrored<kMatrix>[i + 1]) {
        const V even = combine<row(i, 0, 2)>(in), odd = combine<row(i, 1, 2)>(in);
        out[i] = hn::Add(even, odd);
        out[i + 1] = hn::Sub(even, odd);
      } else if constexpr (!kMirrored<kMatrix>[i]) {
        out[i] = combine<row(i, 0, 1)>(in);
      }
    });
  }
};

template <const WinogradMatrix& kMatrix>
struct Gather {
  static constexpr int kIn = kMatrix.rows, kOut = kMatrix.columns;
  // Column j, with zeros for the second row of each mirrored pair.
  static constexpr Factors column(int j) {
    return factors(kIn, [=](int i) { return kMirrored<kMatrix>[i] ? 0 : kMatrix.at[i][j]; });
  }
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    V sums[kIn], differences[kIn];
    unroll<kIn>([&](auto i) SIMD_INLINE {
      sums[i] = differences[i] = in[i];
      if constexpr (kMirrored<kMatrix>[i + 1]) {
        sums[i] = hn::Add(in[i], in[i + 1]);
        differences[i] = hn::Sub(in[i], in[i + 1]);
      }
    });
    unroll<kOut>([&](auto j) SIMD_INLINE { out[j] = combine<column(j)>(j % 2 == 0 ? sums : differences); });
  }
};

template <int kSide, int kTaps>
struct Algorithm {
  static constexpr WinogradMatrices kAll{kSide, kTaps};
  static constexpr WinogradMatrix kSource = kAll.source, kFilter = kAll.filter, kTarget = kAll.target;
};

// Transforms the rows and then the columns of one vector of channels.
template <class Height, class Width, class T, class Write>
HWY_INLINE void transform_tile(const T* from, int64_t row_stride, int64_t column_stride, const Write& write) {
  Vector<T> rows[Height::kIn][Width::kOut], in[WinogradMatrix::kMost], out[Height::kOut];
#pragma GCC unroll 10
  for (int i = 0; i < Height::kIn; ++i) {
#pragma GCC unroll 10
    for (int j = 0; j < Width::kIn; ++j) {
      in[j] = hn::LoadU(Tag<T>(), from + i * row_stride + j * column_stride);
    }
    Width::apply(in, rows[i]);
  }
#pragma GCC unroll 10
  for (int j = 0; j < Width::kOut; ++j) {
#pragma GCC unroll 10
    for (int i = 0; i < Height::kIn; ++i) in[i] = rows[i][j];
    Height::apply(in, out);
#pragma GCC unroll 10
    for (int i = 0; i < Height::kOut; ++i) write(i, j, out[i]);
  }
}

template <class T, class Height, class Width>
HWY_FLATTEN void to_planes(const WinogradTiles& given, const std::byte* space, std::byte* planes) {
  const WinogradTiles tiles = given;  // stores of vectors may alias anything but a local
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(space) + corner.a;
    T* to = reinterpret_cast<T*>(planes) + corner.other;
    for (int64_t vector = 0; vector < tiles.vectors; ++vector, from += kLanes<T>, to += kLanes<T>) {
      transform_tile<Height, Width>(
          from, tiles.row_stride, tiles.column_stride, [&](int i, int j, Vector<T> value) HWY_ATTR {
            hn::StoreU(value, Tag<T>(), to + (Width::kOut * i + j) * tiles.plane_stride);
          });
    }
  }
}

template <class T, class Height, class Width>
HWY_FLATTEN bool to_space(const WinogradTiles& given, const std::byte* planes, const std::byte* start,
                          std::byte* space) {
  const WinogradTiles tiles = given;
  const Tag<T> d;
  const int64_t row_before = start != nullptr ? 0 : tiles.row_stride,
                column_before = start != nullptr ? 0 : tiles.column_stride;
  auto spoilt = hn::Zero(d);  // x - x is zero for just the finite values
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(planes) + corner.other;
    T* to = reinterpret_cast<T*>(space) + corner.a;
    const T* before = start != nullptr ? reinterpret_cast<const T*>(start) : to;
    for (int64_t lane = 0; lane < tiles.vectors * kLanes<T>; lane += kLanes<T>) {
      transform_tile<Height, Width>(
          from + lane, Width::kIn * tiles.plane_stride, tiles.plane_stride,
          [&](int i, int j, Vector<T> value) HWY_ATTR {
            const Vector<T> difference = hn::Sub(value, value);
            spoilt = hn::Or(spoilt, difference);
            value = hn::Add(value, difference);  // an infinity becomes NaN, which no activation can hide
            hn::StoreU(hn::Add(value, hn::LoadU(d, before + lane + i * row_before + j * column_before)), d,
                       to + lane + i * tiles.row_stride + j * tiles.column_stride);
          });
    }
  }
  return hn::AllFalse(d, hn::IsNaN(spoilt));
}

// Counts kHeight and kWidth down to the piece's taps, and no further than kLeast.
template <class T, int kSide, int kHeight, int kWidth, int kLeast = 1>
WinogradTransforms transforms(int64_t height, int64_t width) {
  if constexpr (kHeight > kLeast) {
    if (height < kHeight) return transforms<T, kSide, kHeight - 1, kWidth, kLeast>(height, width);
  }
  if constexpr (kWidth > kLeast) {
    if (width < kWidth) return transforms<T, kSide, kHeight, kWidth - 1, kLeast>(height, width);
  }
  using H = Algorithm<results_of(kSide, kHeight), kHeight>;
  using W = Algorithm<results_of(kSide, kWidth), kWidth>;
  return {to_planes<T, Spread<H::kSource>, Spread<W::kSource>>,
          to_planes<T, Spread<H::kFilter>, Spread<W::kFilter>>,
          to_space<T, Gather<H::kTarget>, Gather<W::kTarget>>,
          to_planes<T, Spread<H::kTarget>, Spread<W::kTarget>>,
          to_space<T, Gather<H::kFilter>, Gather<W::kFilter>>};
}

template <class T>
WinogradTransforms transforms(int side, int64_t height, int64_t width) {
  constexpr int kSmall = kTileSides[0], kLarge = kTileSides[1], kShort = kMostPieceTaps;
  if (width > kShort) return transforms<T, kLarge, 1, kMostLineTaps, kShort + 1>(height, width);
  if (height > kShort) return transforms<T, kLarge, kMostLineTaps, 1, kShort + 1>(height, width);
  return side == kSmall ? transforms<T, kSmall, kShort, kShort>(height, width)
                        : transforms<T, kLarge, kShort, kShort>(height, width);
}

}  // namespace

WinogradTransforms winograd_transforms(DType dtype, int side, int64_t height, int64_t width) {
  return with_compute_type(
      dtype, [&]<class T>(std::type_identity<T>) { return transforms<T>(side, height, width); });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
WinogradTransforms winograd_transforms_for(DType compute_type, int side, int64_t height_taps,
                                           int64_t width_taps) {
  return KERNELS_DISPATCH(winograd_transforms)(compute_type, side, height_taps, width_taps);
}
}  // namespace kernels::cpu
#endif
