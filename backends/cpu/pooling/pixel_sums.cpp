// Averages of large windows, channels last. Whole pixels are added in the order in which they lie, into sums
// that stay in cache: a window taken a few channels at a time is too many streams for the CPU to follow.
#include <algorithm>

#include "pooling/tile.hpp"

#define HWY_TARGET_INCLUDE "pooling/pixel_sums.cpp"
#include <hwy/foreach_target.h>

#include "pooling/place.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kPixelsAtOnce = 4;

// The sums of one window, for a run of a vector of channels or more. The last vector overlaps.
template <class T>
class PixelSums {
 public:
  static constexpr int kParts = kPartsOf<T, Tag<T>>;
  static constexpr int64_t kWidth = kParts * kLanes<T>;
  static constexpr int64_t kMostChannels = 8192 / sizeof(Compute<T>);

  explicit PixelSums(int64_t channels) : channels_(channels), padded_(round_up(channels, kWidth)) {
    std::fill_n(recent_.begin(), padded_, 0);
    std::fill_n(earlier_.begin(), padded_, 0);
  }

  HWY_INLINE void add(const T* pixel) {
    waiting_[count_++] = pixel;
    if (count_ == kPixelsAtOnce) add_waiting(std::integral_constant<int, kPixelsAtOnce>());
  }

  // Leaves the sums zero.
  HWY_INLINE void store_average(Compute<T> divisor, T* to) {
    const Tag<T> d;
    if (count_ > 0) add_waiting(count_);
    terms_ = 0;
    for (int64_t number = 0; number < padded_; number += kWidth) {
      const auto averages = array_of<kParts>([&](int part) HWY_ATTR {
        const int64_t at = number + part * kLanes<T>;
        return hn::Div(hn::Add(take(&earlier_[at]), take(&recent_[at])), hn::Set(d, divisor));
      });
      store_parts<Rounding::needed>([&](int part) HWY_ATTR { return averages[part]; }, d,
                                    to + channel_of(number));
    }
  }

 private:
  int64_t channel_of(int64_t number) const { return std::min(number, channels_ - kWidth); }

  static HWY_INLINE Vector<T> take(Compute<T>* from) {
    const Vector<T> sum = hn::Load(Tag<T>(), from);
    hn::Store(hn::Zero(Tag<T>()), Tag<T>(), from);
    return sum;
  }

  template <class Count>
  HWY_INLINE void add_waiting(Count count) {
    const Tag<T> d;
    const auto pixels = waiting_;
    const int64_t last = channels_ - kWidth, padded = padded_;
    for (int64_t number = 0; number < padded; number += kWidth) {
      const int64_t channel = std::min(number, last);
      HWY_UNROLL(2)
      for (int part = 0; part < kParts; ++part) {
        Compute<T>* at = &recent_[number + part * kLanes<T>];
        Vector<T> sum = load_part(d, pixels[0] + channel, part);
        const int known = count;
        HWY_UNROLL(4)
        for (int i = 1; i < known; ++i) sum = hn::Add(sum, load_part(d, pixels[i] + channel, part));
        hn::Store(hn::Add(hn::Load(d, at), sum), d, at);
      }
    }
    count_ = 0;
    if (++terms_ % kShortSum != 0) return;
    for (int64_t at = 0; at < padded; at += kLanes<T>) {
      hn::Store(hn::Add(hn::Load(d, &earlier_[at]), take(&recent_[at])), d, &earlier_[at]);
    }
  }

  HWY_ALIGN std::array<Compute<T>, kMostChannels> recent_;
  HWY_ALIGN std::array<Compute<T>, kMostChannels> earlier_;
  std::array<const T*, kPixelsAtOnce> waiting_;
  int64_t channels_;
  int64_t padded_;
  int count_ = 0;
  int64_t terms_ = 0;
};

template <class T>
HWY_FLATTEN void average_pixels(const Tile& tile) {
  using Sums = PixelSums<T>;
  const int64_t pixel = tile.stride / tile.step;
  for (int64_t next = 0; next < tile.planes; next += Sums::kMostChannels) {
    const int64_t first = std::min(next, tile.planes - Sums::kWidth);
    Sums sums(std::min(Sums::kMostChannels, tile.planes - first));
    for (const Row& row : tile.rows) {
      T* to = static_cast<T*>(tile.data.values) + row.target + first;
      for (const Reach& column : tile.columns) {
        const T* from = static_cast<const T*>(tile.data.source) + row.source + column.first * pixel + first;
        Taps{row.lines, 0, column.count}.walk(
            [&](const Tap& tap) HWY_ATTR { sums.add(from + tap.line.offset + tap.x * tile.stride); });
        sums.store_average(row.divisor.as<Compute<T>>() * column.divisor.as<Compute<T>>(), to);
        to += pixel;
      }
    }
  }
}

}  // namespace

Reducer pixel_reducer(const ReducerKey& key) {
  if (key.most_taps > kPixelsAtOnce * kShortSum * kShortSum) return {};
  return with_float_type(key.dtype, [&]<class T>(std::type_identity<T>) {
    return Reducer{average_pixels<T>, PixelSums<T>::kWidth, HWY_MAX_BYTES};
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
kernels::cpu::Reducer kernels::cpu::pixel_reducer(const ReducerKey& key) {
  return KERNELS_DISPATCH(pixel_reducer)(key);
}
#endif
