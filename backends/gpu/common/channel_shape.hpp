// An image as work on its channels sees it, whatever its layout and rank.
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
  // The elements that whole packs must divide.
  int64_t run() const { return lanes_are_channels() ? channels : repeat; }
  bool has_packs(DType dtype) const { return can_pack(dtype, run(), {}); }
  // A strand is the packs that have the same channels.
  int64_t strands(int64_t lanes) const { return lanes_are_channels() ? channels / lanes : channels; }
  int64_t strand_packs(int64_t lanes) const { return lanes_are_channels() ? terms() : terms() / lanes; }
};

}  // namespace kernels::gpu
