#include "microkernels/winograd.hpp"

#define HWY_TARGET_INCLUDE "microkernels/winograd.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class V>
HWY_INLINE V half(V value) {
  return hn::Mul(value, hn::Set(hn::DFromV<V>(), 0.5));
}

// Each transform along one axis, from kIn values to kOut.
template <int kTaps>
struct Source {
  static constexpr int kIn = planes_of(kTaps), kOut = kIn;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    if constexpr (kTaps == 3) {
      out[0] = hn::Sub(in[0], in[2]);
      out[1] = hn::Add(in[1], in[2]);
      out[2] = hn::Sub(in[2], in[1]);
    } else if constexpr (kTaps == 2) {
      out[0] = hn::Sub(in[0], in[1]);
      out[1] = in[1];
    }
    out[kOut - 1] = kTaps == 1 ? in[0] : hn::Sub(in[kIn - 1], in[1]);
  }
};

template <int kTaps>
struct Filter {
  static constexpr int kIn = kTaps, kOut = planes_of(kTaps);
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    out[0] = in[0];
    out[kOut - 1] = in[kIn - 1];
    if constexpr (kTaps == 3) {
      out[1] = half(hn::Add(hn::Add(in[0], in[2]), in[1]));
      out[2] = half(hn::Sub(hn::Add(in[0], in[2]), in[1]));
    } else if constexpr (kTaps == 2) {
      out[1] = hn::Add(in[0], in[1]);
    }
  }
};

template <int kTaps>
struct Target {
  static constexpr int kIn = planes_of(kTaps), kOut = results_of(kTaps);
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    if constexpr (kTaps == 1) {
      out[0] = in[0];
    } else {
      out[0] = hn::Add(in[0], kTaps == 3 ? hn::Add(in[1], in[2]) : in[1]);
      out[1] = hn::Add(in[kIn - 1], kTaps == 3 ? hn::Sub(in[1], in[2]) : in[1]);
    }
  }
};

template <int kTaps>
struct OutGrad {
  static constexpr int kIn = results_of(kTaps), kOut = planes_of(kTaps);
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    out[0] = in[0];
    out[kOut - 1] = in[kIn - 1];
    if constexpr (kTaps >= 2) out[1] = hn::Add(in[0], in[1]);
    if constexpr (kTaps == 3) out[2] = hn::Sub(in[0], in[1]);
  }
};

template <int kTaps>
struct FilterGrad {
  static constexpr int kIn = planes_of(kTaps), kOut = kTaps;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    if constexpr (kTaps == 1) {
      out[0] = in[0];
    } else {
      const V shared = kTaps == 3 ? half(hn::Add(in[1], in[2])) : in[1];
      out[0] = hn::Add(in[0], shared);
      out[kOut - 1] = hn::Add(in[kIn - 1], shared);
      if constexpr (kTaps == 3) out[1] = half(hn::Sub(in[1], in[2]));
    }
  }
};

// WinogradTransforms the rows and then the columns of one vector of channels.
template <class Height, class Width, class T, class Write>
HWY_INLINE void transform_tile(const T* from, int64_t row_stride, int64_t column_stride, const Write& write) {
  Vector<T> rows[Height::kIn][Width::kOut], in[planes_of(kMostPieceTaps)], out[Height::kOut];
#pragma GCC unroll 4
  for (int i = 0; i < Height::kIn; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Width::kIn; ++j) {
      in[j] = hn::LoadU(Tag<T>(), from + i * row_stride + j * column_stride);
    }
    Width::apply(in, rows[i]);
  }
#pragma GCC unroll 4
  for (int j = 0; j < Width::kOut; ++j) {
#pragma GCC unroll 4
    for (int i = 0; i < Height::kIn; ++i) in[i] = rows[i][j];
    Height::apply(in, out);
#pragma GCC unroll 4
    for (int i = 0; i < Height::kOut; ++i) write(i, j, out[i]);
  }
}

template <class T, class Height, class Width>
void to_planes(const WinogradTiles& given, const std::byte* space, std::byte* planes) {
  const WinogradTiles tiles = given;  // stores of vectors may alias anything but a local
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(space) + corner.left;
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
bool to_space(const WinogradTiles& given, const std::byte* planes, const std::byte* start, std::byte* space) {
  const WinogradTiles tiles = given;
  const Tag<T> d;
  const int64_t row_before = start != nullptr ? 0 : tiles.row_stride,
                column_before = start != nullptr ? 0 : tiles.column_stride;
  auto spoilt = hn::Zero(d);  // x - x is zero for just the finite values
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(planes) + corner.other;
    T* to = reinterpret_cast<T*>(space) + corner.left;
    const T* before = start != nullptr ? reinterpret_cast<const T*>(start) : to;
    for (int64_t lane = 0; lane < tiles.vectors * kLanes<T>; lane += kLanes<T>) {
      transform_tile<Height, Width>(
          from + lane, Width::kIn * tiles.plane_stride, tiles.plane_stride,
          [&](int i, int j, Vector<T> value) HWY_ATTR {
            spoilt = hn::Or(spoilt, hn::Sub(value, value));
            hn::StoreU(hn::Add(value, hn::LoadU(d, before + lane + i * row_before + j * column_before)), d,
                       to + lane + i * tiles.row_stride + j * tiles.column_stride);
          });
    }
  }
  return hn::AllFalse(d, hn::IsNaN(spoilt));
}

template <class T, int kHeight = kMostPieceTaps, int kWidth = kMostPieceTaps>
WinogradTransforms transforms(int64_t height, int64_t width) {
  if constexpr (kHeight > 1) {
    if (height < kHeight) return transforms<T, kHeight - 1, kWidth>(height, width);
  }
  if constexpr (kWidth > 1) {
    if (width < kWidth) return transforms<T, kHeight, kWidth - 1>(height, width);
  }
  return {to_planes<T, Source<kHeight>, Source<kWidth>>, to_planes<T, Filter<kHeight>, Filter<kWidth>>,
          to_space<T, Target<kHeight>, Target<kWidth>>, to_planes<T, OutGrad<kHeight>, OutGrad<kWidth>>,
          to_space<T, FilterGrad<kHeight>, FilterGrad<kWidth>>};
}

}  // namespace

WinogradTransforms winograd_transforms(DType dtype, int64_t height, int64_t width) {
  return dtype == DType::float64 ? transforms<double>(height, width) : transforms<float>(height, width);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
WinogradTransforms winograd_transforms_for(DType compute_type, int64_t height_taps, int64_t width_taps) {
  return KERNELS_DISPATCH(winograd_transforms)(compute_type, height_taps, width_taps);
}
}  // namespace kernels::cpu
#endif
