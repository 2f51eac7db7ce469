// Copies between tensors and tiles. A tile holds the compute type, as [block][pixel][lane].
#if defined(KERNELS_CPU_DEPTHWISE_STAGING) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_STAGING
#undef KERNELS_CPU_DEPTHWISE_STAGING
#else
#define KERNELS_CPU_DEPTHWISE_STAGING
#endif

#include "common/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Consecutive pixels of some channels. Distances are in elements.
struct Patch {
  int64_t channels;
  int64_t pixels;
  int64_t stride;        // in the tensor: between channels if it is planar, else between pixels
  int64_t block_stride;  // in the tile
};

// The first channel of a block. The last block overlaps the one before it rather than having empty lanes.
template <class Real>
constexpr int64_t block_start(int64_t block, int64_t channels) {
  return std::max<int64_t>(0, std::min(block * kLanes<Real>, channels - kLanes<Real>));
}

// Planar data is transposed in squares that are one 128-bit part of a vector wide, as shuffles within such
// parts are the cheap ones. Part p of the i-th transposed vector is pixel p * kSide + i.
template <class Real>
inline constexpr int kSide = 16 / sizeof(Real);

template <class D, size_t kCount>
HWY_INLINE void transpose_squares(D d, hn::Vec<D> (&rows)[kCount]) {
  if constexpr (kCount == 2) {
    const auto lower = hn::InterleaveLower(d, rows[0], rows[1]);
    rows[1] = hn::InterleaveUpper(d, rows[0], rows[1]);
    rows[0] = lower;
  } else {
    const auto a = hn::InterleaveLower(d, rows[0], rows[2]);
    const auto b = hn::InterleaveLower(d, rows[1], rows[3]);
    const auto c = hn::InterleaveUpper(d, rows[0], rows[2]);
    const auto e = hn::InterleaveUpper(d, rows[1], rows[3]);
    rows[0] = hn::InterleaveLower(d, a, b);
    rows[1] = hn::InterleaveUpper(d, a, b);
    rows[2] = hn::InterleaveLower(d, c, e);
    rows[3] = hn::InterleaveUpper(d, c, e);
  }
}

template <class D, class Real>
HWY_INLINE void store_parts(hn::Vec<D> value, D d, Real* tile) {
  if constexpr (hn::MaxLanes(D()) == kSide<Real>) {
    hn::Store(value, d, tile);
  } else {
    const hn::Half<D> half;
    store_parts(hn::LowerHalf(half, value), half, tile);
    store_parts(hn::UpperHalf(half, value), half, tile + hn::MaxLanes(half) * kLanes<Real>);
  }
}

template <class D, class Real>
HWY_INLINE hn::Vec<D> load_parts(D d, const Real* tile) {
  if constexpr (hn::MaxLanes(D()) == kSide<Real>) {
    return hn::Load(d, tile);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_parts(half, tile + hn::MaxLanes(half) * kLanes<Real>), load_parts(half, tile));
  }
}

// Calls move(planes, lanes, pixel) for each kSide planes and each vector of pixels. Lanes past the last
// channel repeat it. The last vector overlaps the one before it.
template <class T, class Real, class Move>
HWY_INLINE void for_each_square(T* tensor, Real* tile, const Patch& patch, const Move& move) {
  constexpr int64_t kStep = kLanes<std::remove_const_t<Real>>;
  const Patch own = patch;
  for (int64_t block = 0; block * kStep < own.channels; ++block) {
    const int64_t start = block_start<std::remove_const_t<Real>>(block, own.channels);
    for (int64_t lane = 0; lane < kStep; lane += kSide<Real>) {
      T* planes[kSide<Real>];
#pragma GCC unroll 4
      for (int i = 0; i < kSide<Real>; ++i)
        planes[i] = tensor + std::min(start + lane + i, own.channels - 1) * own.stride;
      Real* lanes = tile + block * own.block_stride + lane;
      for (int64_t pixel = 0; pixel < own.pixels - kStep; pixel += kStep)
        move(planes, lanes + pixel * kStep, pixel);
      move(planes, lanes + (own.pixels - kStep) * kStep, own.pixels - kStep);
    }
  }
}

template <class T>
void load_planar(const void* from, Compute<T>* tile, const Patch& patch) {
  using Real = Compute<T>;
  const T* tensor = static_cast<const T*>(from);
  if (patch.pixels < kLanes<T>) {
    for (int64_t lane = 0; lane < round_up(patch.channels, kLanes<T>); ++lane) {
      const int64_t block = lane / kLanes<T>;
      const int64_t channel =
          std::min(block_start<Real>(block, patch.channels) + lane % kLanes<T>, patch.channels - 1);
      for (int64_t pixel = 0; pixel < patch.pixels; ++pixel) {
        tile[block * patch.block_stride + pixel * kLanes<T> + lane % kLanes<T>] =
            load_one(tensor + channel * patch.stride + pixel);
      }
    }
    return;
  }
  for_each_square(tensor, tile, patch, [](const T* const* planes, Real* lanes, int64_t pixel) HWY_ATTR {
    const Tag<T> d;
    Vector<T> rows[kSide<Real>];
#pragma GCC unroll 4
    for (int i = 0; i < kSide<Real>; ++i) rows[i] = load(d, planes[i] + pixel);
    transpose_squares(d, rows);
#pragma GCC unroll 4
    for (int i = 0; i < kSide<Real>; ++i) store_parts(rows[i], d, lanes + i * kLanes<T>);
  });
}

// Lanes that repeat a channel hold the same values, so they are stored like the others.
template <class T>
void store_planar(void* to, const Compute<T>* tile, const Patch& patch) {
  using Real = Compute<T>;
  T* tensor = static_cast<T*>(to);
  if (patch.pixels < kLanes<T>) {
    for (int64_t channel = 0; channel < patch.channels; ++channel) {
      const int64_t block = channel / kLanes<T>;
      const Real* lane =
          tile + block * patch.block_stride + channel - block_start<Real>(block, patch.channels);
      for (int64_t pixel = 0; pixel < patch.pixels; ++pixel) {
        store_one(lane[pixel * kLanes<T>], tensor + channel * patch.stride + pixel);
      }
    }
    return;
  }
  for_each_square(tensor, tile, patch, [](T* const* planes, const Real* lanes, int64_t pixel) HWY_ATTR {
    const Tag<T> d;
    Vector<T> rows[kSide<Real>];
#pragma GCC unroll 4
    for (int i = 0; i < kSide<Real>; ++i) rows[i] = load_parts(d, lanes + i * kLanes<T>);
    transpose_squares(d, rows);
#pragma GCC unroll 4
    for (int i = 0; i < kSide<Real>; ++i) store(rows[i], d, planes[i] + pixel);
  });
}

// Calls move(channels, lanes) for each whole vector, in the tensor's order.
template <class T, class Real, class Move>
HWY_INLINE void for_each_vector(T* tensor, Real* tile, const Patch& patch, const Move& move) {
  constexpr int64_t kStep = kLanes<std::remove_const_t<Real>>;
  const Patch own = patch;
  for (int64_t pixel = 0; pixel < own.pixels; ++pixel, tensor += own.stride) {
    Real* lanes = tile + pixel * kStep;
    for (int64_t channel = 0; channel < own.channels - kStep; channel += kStep, lanes += own.block_stride) {
      move(tensor + channel, lanes);
    }
    move(tensor + own.channels - kStep, lanes);
  }
}

template <class T>
void load_interleaved(const void* from, Compute<T>* tile, const Patch& patch) {
  const Tag<T> d;
  const T* tensor = static_cast<const T*>(from);
  if (patch.channels >= kLanes<T>) {
    return for_each_vector(tensor, tile, patch, [d](const T* channels, Compute<T>* lanes) HWY_ATTR {
      hn::Store(load(d, channels), d, lanes);
    });
  }
  const auto repeat =
      hn::IndicesFromVec(d, hn::Min(hn::Iota(hn::RebindToSigned<Tag<T>>(), 0),
                                    hn::Set(hn::RebindToSigned<Tag<T>>(), patch.channels - 1)));
  for (int64_t pixel = 0; pixel < patch.pixels; ++pixel) {
    hn::Store(hn::TableLookupLanes(load_n(d, tensor + pixel * patch.stride, patch.channels), repeat), d,
              tile + pixel * kLanes<T>);
  }
}

template <class T>
void store_interleaved(void* to, const Compute<T>* tile, const Patch& patch) {
  const Tag<T> d;
  T* tensor = static_cast<T*>(to);
  if (patch.channels >= kLanes<T>) {
    return for_each_vector(tensor, tile, patch, [d](T* channels, const Compute<T>* lanes) HWY_ATTR {
      store(hn::Load(d, lanes), d, channels);
    });
  }
  for (int64_t pixel = 0; pixel < patch.pixels; ++pixel) {
    store_n(hn::Load(d, tile + pixel * kLanes<T>), d, tensor + pixel * patch.stride, patch.channels);
  }
}

// How a tensor of [sample][channel][pixel] or [sample][pixel][channel] is staged. It hides the dtype, so the
// code above it exists only for float and double.
template <class Real>
struct Format {
  void (*load)(const void*, Real*, const Patch&);
  void (*store)(void*, const Real*, const Patch&);
  int64_t element_bytes;
  int64_t sample_stride;
  int64_t channel_stride;
  int64_t pixel_stride;

  template <class T>
  static Format of(Layout layout, int64_t channels, int64_t pixels) {
    if (layout == Layout::NCHW && pixels > 1)
      return {load_planar<T>, store_planar<T>, sizeof(T), channels * pixels, pixels, 1};
    return {load_interleaved<T>, store_interleaved<T>, sizeof(T), channels * pixels, 1, channels};
  }

  int64_t byte_offset(int64_t sample, int64_t channel, int64_t pixel) const {
    return (sample * sample_stride + channel * channel_stride + pixel * pixel_stride) * element_bytes;
  }
  Patch patch(int64_t channels, int64_t pixels, int64_t block_stride) const {
    return {channels, pixels, channel_stride * pixel_stride, block_stride};
  }
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
