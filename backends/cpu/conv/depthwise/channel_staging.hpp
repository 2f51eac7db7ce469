// Copies between tensors and tiles. A tile holds the compute type, as [block][pixel][lane].
#if defined(KERNELS_CPU_DEPTHWISE_CHANNEL_STAGING) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_CHANNEL_STAGING
#undef KERNELS_CPU_DEPTHWISE_CHANNEL_STAGING
#else
#define KERNELS_CPU_DEPTHWISE_CHANNEL_STAGING
#endif

#include "conv/depthwise/prefetch.hpp"
#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// Consecutive pixels of some channels. Distances are in elements.
struct Patch {
  int64_t channels;
  int64_t pixels;
  int64_t channel_stride;  // in the tensor
  int64_t pixel_stride;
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
    for (int64_t lane = 0; lane < std::min(kStep, own.channels); lane += kSide<Real>) {
      T* planes[kSide<Real>];
#pragma GCC unroll 4
      for (int i = 0; i < kSide<Real>; ++i) {
        planes[i] = tensor + std::min(start + lane + i, own.channels - 1) * own.channel_stride;
      }
      Real* lanes = tile + block * own.block_stride + lane;
      for (int64_t pixel = 0; pixel < own.pixels - kStep; pixel += kStep) {
        move(planes, lanes + pixel * kStep, pixel);
      }
      move(planes, lanes + (own.pixels - kStep) * kStep, own.pixels - kStep);
    }
  }
}

// Calls move(channels, lanes) for each vector of channels, in the tensor's order.
template <class T, class Real, class Move>
HWY_INLINE void for_each_vector(T* tensor, Real* tile, const Patch& patch, const Move& move) {
  constexpr int64_t kStep = kLanes<std::remove_const_t<Real>>;
  const Patch own = patch;
  for (int64_t pixel = 0; pixel < own.pixels; ++pixel, tensor += own.pixel_stride) {
    Real* lanes = tile + pixel * kStep;
    for (int64_t channel = 0; channel < own.channels - kStep; channel += kStep, lanes += own.block_stride) {
      move(tensor + channel, lanes);
    }
    move(tensor + own.channels - kStep, lanes);
  }
}

// Calls move(element, lane) for each lane, whatever the strides are.
template <class T, class Real, class Move>
HWY_INLINE void for_each_lane(T* tensor, Real* tile, const Patch& patch, const Move& move) {
  constexpr int64_t kStep = kLanes<std::remove_const_t<Real>>;
  const Patch own = patch;
  for (int64_t block = 0; block * kStep < own.channels; ++block, tile += own.block_stride) {
    const int64_t start = block_start<std::remove_const_t<Real>>(block, own.channels);
    for (int64_t lane = 0; lane < std::min(kStep, own.channels); ++lane) {
      T* channel = tensor + (start + lane) * own.channel_stride;
#pragma GCC unroll 4
      for (int64_t pixel = 0; pixel < own.pixels; ++pixel) {
        move(channel + pixel * own.pixel_stride, tile + pixel * kStep + lane);
      }
    }
  }
}

template <class T>
void load_patch(const void* from, Compute<T>* tile, const Patch& patch) {
  using Real = Compute<T>;
  const Tag<T> d;
  const T* tensor = static_cast<const T*>(from);
  if (patch.channels < kLanes<T>) std::fill_n(tile, patch.pixels * kLanes<T>, Real{0});
  if (patch.channel_stride == 1 && patch.channels >= kLanes<T>) {
    for_each_vector(tensor, tile, patch,
                    [d](const T* channels, Real* lanes) HWY_ATTR { hn::Store(load(d, channels), d, lanes); });
  } else if (patch.pixel_stride == 1 && patch.pixels >= kLanes<T>) {
    for_each_square(tensor, tile, patch, [d](const T* const* planes, Real* lanes, int64_t pixel) HWY_ATTR {
      Vector<T> rows[kSide<Real>];
#pragma GCC unroll 4
      for (int i = 0; i < kSide<Real>; ++i) rows[i] = load(d, planes[i] + pixel);
      transpose_squares(d, rows);
#pragma GCC unroll 4
      for (int i = 0; i < kSide<Real>; ++i) store_parts(rows[i], d, lanes + i * kLanes<T>);
    });
  } else {
    for_each_lane(tensor, tile, patch,
                  [](const T* element, Real* lane) HWY_ATTR { *lane = load_one(element); });
  }
}

template <class T>
void store_patch(void* to, const Compute<T>* tile, const Patch& patch) {
  using Real = Compute<T>;
  const Tag<T> d;
  T* tensor = static_cast<T*>(to);
  if (patch.channel_stride == 1 && patch.channels >= kLanes<T>) {
    for_each_vector(tensor, tile, patch,
                    [d](T* channels, const Real* lanes) HWY_ATTR { store(hn::Load(d, lanes), d, channels); });
  } else if (patch.pixel_stride == 1 && patch.pixels >= kLanes<T>) {
    for_each_square(tensor, tile, patch, [d](T* const* planes, const Real* lanes, int64_t pixel) HWY_ATTR {
      Vector<T> rows[kSide<Real>];
#pragma GCC unroll 4
      for (int i = 0; i < kSide<Real>; ++i) rows[i] = load_parts(d, lanes + i * kLanes<T>);
      transpose_squares(d, rows);
      // Backwards, so that the last channel's own lane overwrites the unused ones after it.
#pragma GCC unroll 4
      for (int i = kSide<Real> - 1; i >= 0; --i) store(rows[i], d, planes[i] + pixel);
    });
  } else {
    for_each_lane(tensor, tile, patch,
                  [](T* element, const Real* lane) HWY_ATTR { store_one(*lane, element); });
  }
}

// Where a tensor's elements lie, and how to stage them. It hides the dtype, so that the code above it exists
// only for float and double.
template <class Real>
struct ChannelFormat {
  void (*load)(const void*, Real*, const Patch&);
  void (*store)(void*, const Real*, const Patch&);
  int64_t element_bytes;
  int64_t sample_stride;
  int64_t channel_stride;
  int64_t slice_stride;
  int64_t pixel_stride;

  // With a multiplier, the slices are the tensor's channels within a group.
  template <class T>
  static ChannelFormat of(Layout layout, int64_t channels, int64_t slices, int64_t pixels,
                          int64_t multiplier) {
    ChannelFormat format{load_patch<T>,   store_patch<T>, sizeof(T), channels * slices * pixels,
                         slices * pixels, pixels,         1};
    if (layout == Layout::NHWC) {
      format.channel_stride = multiplier;
      format.slice_stride = multiplier > 1 ? 1 : channels * pixels;
      format.pixel_stride = channels * multiplier;
    }
    return format;
  }

  int64_t byte_offset(int64_t sample, int64_t channel, int64_t slice, int64_t pixel) const {
    return (sample * sample_stride + channel * channel_stride + slice * slice_stride + pixel * pixel_stride) *
           element_bytes;
  }
  Patch patch(int64_t channels, int64_t pixels, int64_t block_stride) const {
    return {channels, pixels, channel_stride, pixel_stride, block_stride};
  }

  // Loads from a tensor that is constant, and stores to one that is not.
  template <class Byte, class Tile>
  void move(Byte* tensor, Tile* tile, const Patch& patch) const {
    if constexpr (std::is_const_v<Byte>) {
      load(tensor, tile, patch);
    } else {
      store(tensor, tile, patch);
    }
  }

  void prefetch(const char* first, int64_t channels, int64_t pixels, depthwise::PrefetchQueue& queue) const {
    if (pixel_stride == 1) {
      queue.add(first, pixels * element_bytes, channels, channel_stride * element_bytes);
    } else {
      queue.add(first, channels * channel_stride * element_bytes, pixels, pixel_stride * element_bytes);
    }
  }
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
