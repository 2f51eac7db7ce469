// Shares an image among threads that each stay with the same channels: for sums over a channel, and for work
// that has a few numbers for each.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

// A dense image of either layout, seen as [samples, outer, channels, repeat].
struct ChannelShape {
  int64_t samples;
  int64_t outer;
  int64_t channels;
  int64_t repeat;  // neighbouring elements that belong to one channel

  // Unless `per_sample`, the whole batch counts as one sample.
  ChannelShape(const DLTensor& image, Layout layout, bool per_sample = false)
      : samples(per_sample ? image.shape[0] : 1), channels(image.shape[1]) {
    const int64_t plane = plugin::element_count(image) / (image.shape[0] * channels);
    repeat = layout == Layout::NHWC && channels > 1 ? 1 : plane;
    outer = image.shape[0] / samples * plane / repeat;
  }

  int64_t elements() const { return samples * channels * terms(); }
  int64_t terms() const { return outer * repeat; }  // of one channel in one sample
  bool lanes_are_channels() const { return repeat == 1; }
  bool has_packs(DType dtype) const { return can_pack(dtype, lanes_are_channels() ? channels : repeat, {}); }
  int64_t lanes(DType dtype) const { return has_packs(dtype) ? kAccessBytes / size_of(dtype) : 1; }
  // A strand is the packs that have the same channels.
  int64_t strands(int64_t lanes) const { return lanes_are_channels() ? channels / lanes : channels; }
  int64_t strand_packs(int64_t lanes) const { return lanes_are_channels() ? terms() : terms() / lanes; }
};

// `parts` threads share each strand. Where a pack lies in one channel, they are neighbours.
template <class Traits>
class ChannelWalk {
 public:
  using Index = typename Traits::Index;

  struct Share {
    Index sample;
    Index strand;
    Index part;
  };

  ChannelWalk(const ChannelShape& shape, int64_t parts)
      : lanes_are_channels_(shape.lanes_are_channels()),
        samples_(static_cast<Index>(shape.samples)),
        outer_(static_cast<Index>(shape.outer)),
        strand_packs_(static_cast<Index>(shape.strand_packs(Traits::kLanes))),
        strands_(shape.strands(Traits::kLanes)),
        parts_(parts),
        packs_per_run_(lanes_are_channels_ ? 1 : shape.repeat / Traits::kLanes) {}

  int64_t items() const { return int64_t{samples_} * strands_.value() * parts_.value(); }
  GPU_INLINE bool lanes_are_channels() const { return lanes_are_channels_; }

  GPU_INLINE Share locate(Index item) const {
    const Index inner = lanes_are_channels_ ? strands_.take(item) : parts_.take(item);
    const Index middle = lanes_are_channels_ ? parts_.take(item) : strands_.take(item);
    return {item, lanes_are_channels_ ? inner : middle, lanes_are_channels_ ? middle : inner};
  }

  GPU_INLINE Index channel(const Share& share, int lane) const {
    return lanes_are_channels_ ? share.strand * Traits::kLanes + lane : share.strand;
  }

  // Sets values[lane] to of(its channel), which is called once for each channel.
  template <class Value, class Of>
  GPU_INLINE void by_channel(const Share& share, Value (&values)[Traits::kLanes], const Of& of) const {
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      values[i] = i == 0 || lanes_are_channels_ ? of(channel(share, i)) : values[0];
    }
  }

  // Calls use(fetch(offset), offset) for the offset of each of the thread's packs.
  template <class Fetch, class Use>
  GPU_INLINE void for_each_pack(const Share& share, const Fetch& fetch, const Use& use) const {
    const auto offset = [&](Index i) -> Index {
      Index outer = share.part + i * parts_.value();
      const Index within = packs_per_run_.take(outer);
      const Index run = (share.sample * outer_ + outer) * strands_.value() + share.strand;
      return (run * packs_per_run_.value() + within) * Traits::kLanes;
    };
    in_batches<sizeof(Index) == 4 ? 4 : 1>(
        parts_.ceil(strand_packs_ - share.part), [&](Index i) { return fetch(offset(i)); },
        [&](const auto& fetched, Index i) { use(fetched, offset(i)); });
  }

 private:
  bool lanes_are_channels_;
  Index samples_;
  Index outer_;
  Index strand_packs_;
  Divisor<Index> strands_;
  Divisor<Index> parts_;
  Divisor<Index> packs_per_run_;
};

}  // namespace kernels::gpu
