// Shares an image among threads. A thread has one position in a few channels, and neighbouring threads have
// neighbouring addresses in either layout.
#pragma once

#include "forms.hpp"
#include "passes.hpp"

namespace kernels::gpu {

// A thread's channels in one tensor.
template <class F>
struct Channels {
  using Index = typename F::Index;

  Index first;
  Index lane_step;
  Index pixel_step;
  int lanes;

  GPU_INLINE Index offset(Index position, int lane = 0) const {
    return first + position * pixel_step + lane * lane_step;
  }

  template <class T>
  GPU_INLINE Pack<T, F::kLanes> load(const T* data, Index position) const {
    if constexpr (F::kAdjacent) {
      return gpu::load<F::kLanes>(data + offset(position));
    } else {
      Pack<T, F::kLanes> pack{};
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) {
        if (i == 0 || i < lanes) pack.lane[i] = data[offset(position, i)];
      }
      return pack;
    }
  }

  template <class T>
  GPU_INLINE void store(T* data, Index position, const Pack<T, F::kLanes>& pack) const {
    if constexpr (F::kAdjacent) {
      gpu::store(data + offset(position), pack);
    } else {
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) {
        if (i == 0 || i < lanes) data[offset(position, i)] = pack.lane[i];
      }
    }
  }
};

template <class F>
class Sites {
 public:
  using Index = typename F::Index;

  struct Site {
    Index sample;
    Index channel;  // of the first lane
    Index position;
  };

  Sites(const Planes& planes, int64_t positions)
      : groups_(ceil_divide(planes.channels, F::kLanes)),
        positions_(positions),
        batch_(static_cast<Index>(planes.batch)),
        channels_(static_cast<Index>(planes.channels)),
        channels_last_(planes.channels_last) {}

  int64_t items() const { return int64_t{batch_} * groups_.value() * positions_.value(); }

  GPU_INLINE Site locate(Index item) const {
    Site site;
    if (F::kAdjacent || channels_last_) {
      site.channel = groups_.take(item) * (F::kAdjacent ? F::kLanes : 1);
      site.position = positions_.take(item);
    } else {
      site.position = positions_.take(item);
      site.channel = groups_.take(item);
    }
    site.sample = item;
    return site;
  }

  // The site's channels in a tensor whose planes have `plane` elements.
  GPU_INLINE Channels<F> channels(const Site& site, Index plane) const {
    const Index start = site.sample * channels_ * plane;
    if constexpr (F::kAdjacent) return {start + site.channel, 1, channels_, F::kLanes};
    int lanes = 1;
    GPU_UNROLL
    for (int i = 1; i < F::kLanes; ++i) lanes += site.channel + i * groups_.value() < channels_ ? 1 : 0;
    const Index channel_step = channels_last_ ? 1 : plane;
    return {start + site.channel * channel_step, groups_.value() * channel_step,
            channels_last_ ? channels_ : 1, lanes};
  }

 private:
  Divisor<Index> groups_;
  Divisor<Index> positions_;
  Index batch_;
  Index channels_;
  bool channels_last_;
};

}  // namespace kernels::gpu
