#include "dense/winograd_transforms.hpp"

#define HWY_TARGET_INCLUDE "dense/winograd_simd.cpp"
#include <hwy/foreach_target.h>

#include "common/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using dense::Offsets;
using dense::Tiles;

// Each transform along one axis, from kIn values to kOut.
struct Source {
  static constexpr int kIn = 4, kOut = 4;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    out[0] = hn::Sub(in[0], in[2]);
    out[1] = hn::Add(in[1], in[2]);
    out[2] = hn::Sub(in[2], in[1]);
    out[3] = hn::Sub(in[3], in[1]);
  }
};

struct Filter {
  static constexpr int kIn = 3, kOut = 4;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    const V half = hn::Set(hn::DFromV<V>(), 0.5), ends = hn::Add(in[0], in[2]);
    out[0] = in[0];
    out[1] = hn::Mul(hn::Add(ends, in[1]), half);
    out[2] = hn::Mul(hn::Sub(ends, in[1]), half);
    out[3] = in[2];
  }
};

struct Target {
  static constexpr int kIn = 4, kOut = 2;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    out[0] = hn::Add(in[0], hn::Add(in[1], in[2]));
    out[1] = hn::Add(in[3], hn::Sub(in[1], in[2]));
  }
};

struct OutGrad {
  static constexpr int kIn = 2, kOut = 4;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    out[0] = in[0];
    out[1] = hn::Add(in[0], in[1]);
    out[2] = hn::Sub(in[0], in[1]);
    out[3] = in[1];
  }
};

struct FilterGrad {
  static constexpr int kIn = 4, kOut = 3;
  template <class V>
  static HWY_INLINE void apply(const V* in, V* out) {
    const V half = hn::Set(hn::DFromV<V>(), 0.5), mean = hn::Mul(hn::Add(in[1], in[2]), half);
    out[0] = hn::Add(in[0], mean);
    out[1] = hn::Mul(hn::Sub(in[1], in[2]), half);
    out[2] = hn::Add(in[3], mean);
  }
};

// Applies a transform along the rows and then the columns of one vector of channels.
template <class Transform, class T, class Write>
HWY_INLINE void transform_tile(const T* from, int64_t row_stride, int64_t column_stride, const Write& write) {
  Vector<T> rows[Transform::kIn][Transform::kOut], in[Transform::kIn], out[Transform::kOut];
#pragma GCC unroll 4
  for (int i = 0; i < Transform::kIn; ++i) {
#pragma GCC unroll 4
    for (int j = 0; j < Transform::kIn; ++j)
      in[j] = hn::LoadU(Tag<T>(), from + i * row_stride + j * column_stride);
    Transform::apply(in, rows[i]);
  }
#pragma GCC unroll 4
  for (int j = 0; j < Transform::kOut; ++j) {
#pragma GCC unroll 4
    for (int i = 0; i < Transform::kIn; ++i) in[i] = rows[i][j];
    Transform::apply(in, out);
#pragma GCC unroll 4
    for (int i = 0; i < Transform::kOut; ++i) write(i, j, out[i]);
  }
}

template <class T, class Transform>
void to_planes(const Tiles& given, const std::byte* space, std::byte* planes) {
  const Tiles tiles = given;  // stores of vectors may alias anything but a local
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(space) + corner.left;
    T* to = reinterpret_cast<T*>(planes) + corner.other;
    for (int64_t vector = 0; vector < tiles.vectors; ++vector, from += kLanes<T>, to += kLanes<T>) {
      transform_tile<Transform>(from, tiles.row_stride, tiles.column_stride,
                                [&](int i, int j, Vector<T> value) HWY_ATTR {
                                  hn::StoreU(value, Tag<T>(), to + (4 * i + j) * tiles.plane_stride);
                                });
    }
  }
}

template <class T, class Transform>
bool to_space(const Tiles& given, const std::byte* planes, const std::byte* start, std::byte* space) {
  const Tiles tiles = given;
  const Tag<T> d;
  auto spoilt = hn::Zero(d);  // x - x is zero for just the finite values
  for (const Offsets corner : tiles.corners) {
    const T* from = reinterpret_cast<const T*>(planes) + corner.other;
    T* to = reinterpret_cast<T*>(space) + corner.left;
    for (int64_t vector = 0; vector < tiles.vectors; ++vector, from += kLanes<T>, to += kLanes<T>) {
      const auto bias = start != nullptr
                            ? hn::LoadU(d, reinterpret_cast<const T*>(start) + vector * kLanes<T>)
                            : hn::Zero(d);
      transform_tile<Transform>(
          from, 4 * tiles.plane_stride, tiles.plane_stride, [&](int i, int j, Vector<T> value) HWY_ATTR {
            spoilt = hn::Or(spoilt, hn::Sub(value, value));
            hn::StoreU(hn::Add(value, bias), d, to + i * tiles.row_stride + j * tiles.column_stride);
          });
    }
  }
  return hn::AllFalse(d, hn::IsNaN(spoilt));
}

template <class T>
constexpr dense::Transforms kTransforms{to_planes<T, Source>, to_planes<T, Filter>, to_space<T, Target>,
                                        to_planes<T, OutGrad>, to_space<T, FilterGrad>};

}  // namespace

dense::Transforms winograd_transforms(DType dtype) {
  return dtype == DType::float64 ? kTransforms<double> : kTransforms<float>;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {
dense::Transforms dense::transforms_for(DType compute_type) {
  return KERNELS_DISPATCH(winograd_transforms)(compute_type);
}
}  // namespace kernels::cpu
#endif
