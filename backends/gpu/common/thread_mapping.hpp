// Shares an image among threads. A thread has one position in a few channels, and neighbouring threads have
// neighbouring addresses in either layout.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

// The planes of an image.
struct Planes {
  int64_t batch;
  int64_t channels;
  bool channels_last;

  // For work that treats all channels alike: where channels are first, samples are just more of them.
  static Planes merged(int64_t batch, int64_t channels, Layout layout) {
    if (layout == Layout::NHWC && channels > 1) return {batch, channels, true};
    return {1, batch * channels, false};
  }
};

// A thread's channels in one tensor.
template <class Traits>
struct Channels {
  using Index = typename Traits::Index;

  Index first;
  Index lane_step;
  Index pixel_step;
  int lanes;

  GPU_INLINE Index offset(Index position, int lane = 0) const {
    return first + position * pixel_step + lane * lane_step;
  }

  template <class T>
  GPU_INLINE Pack<T, Traits::kLanes> load(const T* data, Index position) const {
    if constexpr (Traits::kAdjacent) {
      return gpu::load<Traits::kLanes>(data + offset(position));
    } else {
      Pack<T, Traits::kLanes> pack{};
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) {
        if (i == 0 || i < lanes) pack.lane[i] = data[offset(position, i)];
      }
      return pack;
    }
  }

  template <class T>
  GPU_INLINE void store(T* data, Index position, const Pack<T, Traits::kLanes>& pack) const {
    if constexpr (Traits::kAdjacent) {
      gpu::store(data + offset(position), pack);
    } else {
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) {
        if (i == 0 || i < lanes) data[offset(position, i)] = pack.lane[i];
      }
    }
  }
};

template <class Traits>
class ThreadMapping {
 public:
  using Index = typename Traits::Index;

  struct Place {
    Index sample;
    Index channel;  // of the first lane
    Index position;
  };

  ThreadMapping(const Planes& planes, int64_t positions)
      : groups_(ceil_divide(planes.channels, Traits::kLanes)),
        positions_(positions),
        batch_(static_cast<Index>(planes.batch)),
        channels_(static_cast<Index>(planes.channels)),
        channels_last_(planes.channels_last) {}

  int64_t items() const { return int64_t{batch_} * groups_.value() * positions_.value(); }

  GPU_INLINE Place locate(Index item) const {
    Place place;
    if (Traits::kAdjacent || channels_last_) {
      place.channel = groups_.take(item) * (Traits::kAdjacent ? Traits::kLanes : 1);
      place.position = positions_.take(item);
    } else {
      place.position = positions_.take(item);
      place.channel = groups_.take(item);
    }
    place.sample = item;
    return place;
  }

  // Between a thread's lanes, unless they are adjacent, in a tensor whose planes have `plane` elements.
  Index lane_step(int64_t plane) const { return channels({}, static_cast<Index>(plane)).lane_step; }

  // The place's channels in a tensor whose planes have `plane` elements.
  GPU_INLINE Channels<Traits> channels(const Place& place, Index plane) const {
    const Index start = place.sample * channels_ * plane;
    if constexpr (Traits::kAdjacent) return {start + place.channel, 1, channels_, Traits::kLanes};
    int lanes = 1;
    GPU_UNROLL
    for (int i = 1; i < Traits::kLanes; ++i) lanes += place.channel + i * groups_.value() < channels_ ? 1 : 0;
    const Index channel_step = channels_last_ ? 1 : plane;
    return {start + place.channel * channel_step, groups_.value() * channel_step,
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
