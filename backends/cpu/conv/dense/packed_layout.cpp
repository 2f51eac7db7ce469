#include "conv/dense/packed_layout.hpp"

namespace kernels::cpu::dense {
namespace {

bool is_packed_already(const Layer& layer, const ImageView& image, DType dtype, const Packing& packing) {
  const GemmConfig gemm = gemm_config(dtype);
  const int64_t group_channels = image.channels / layer.groups;
  const auto is_even = [](int64_t count) { return count % 2 == 0; };
  const bool has_packed_elements = packing.pairs_channels
                                       ? image.channel_stride == 1 && is_even(group_channels) &&
                                             std::ranges::all_of(image.strides, is_even)
                                       : dtype == gemm.dtype;
  if (!has_packed_elements || packing.access == Access::lanewise) return false;
  const bool lies_well = packing.access == Access::rows
                             ? image.pixel_stride() == 1
                             : image.channel_stride == 1 || packing.access == Access::planes;
  if (!lies_well) return false;
  if (packing.access == Access::vectors && group_channels % gemm.lanes != 0) return false;
  const int64_t pixel =
      image.strides[kWidth] * std::min(packing.footprint[kWidth].step, image.extents[kWidth]);
  if (packing.steps == Steps::across_pixels && skewed(pixel, gemm.element_bytes) != pixel) return false;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    if (!packing.footprint[axis].lies_within(packing.grid.positions[axis], image.extents[axis])) return false;
  }
  return true;
}

}  // namespace

PackedLayout::PackedLayout(const Layer& layer, const ImageView& image, DType dtype, Packing packing,
                           bool may_be_in_place)
    : gemm_(gemm_config(dtype)),
      image_(image),
      group_channels_(image.channels / layer.groups),
      box_(packing.grid.box),
      pairs_channels_(packing.pairs_channels),
      in_place_(may_be_in_place && is_packed_already(layer, image, dtype, packing)),
      channel_stride_(in_place_                            ? image.channel_stride
                      : packing.access == Access::lanewise ? gemm_.lanes
                                                           : 1) {
  footprint_ = std::move(packing.footprint);
  const Access access = packing.access;
  const int64_t channels = packing.channels;
  const bool channels_first =
      access == Access::rows || (access == Access::planes && image.channel_stride != 1);
  const int64_t width =
      access == Access::vectors ? round_up(channels, gemm_.lanes) : channels * channel_stride_;
  int64_t stride = channels_first ? 1 : skewed(width, gemm_.element_bytes);
  pixel_ = {stride, 0, 1};
  for (size_t axis = kAxes; axis-- > 0;) {
    const TapOffsets& taps = footprint_[axis];
    spans_[axis] = in_place_ || taps.held(box_[axis]) == taps.span(box_[axis]);
    strides_[axis] = in_place_ ? image.strides[axis] / (pairs_channels_ ? 2 : 1) : stride;
    position_strides_[axis] = strides_[axis] * (spans_[axis] && box_[axis] > 1 ? taps.step : 1);
    stride *= taps.held(box_[axis]);
  }
  if (in_place_) return;
  if (channels_first) {
    channel_stride_ = skewed(round_up(stride, gemm_.lanes), gemm_.element_bytes);
    pixel_ = {channels, 0, channel_stride_};
    stride = channels * channel_stride_;
  }
  buffer_bytes_ = gemm_.bytes(stride);
  has_idle_lanes_ = (access == Access::vectors && group_channels_ % gemm_.lanes != 0) ||
                    (access == Access::lanewise && layer.groups % gemm_.lanes != 0);
}

int64_t PackedLayout::offset(const Dims& tap_offsets) const {
  Dims index;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const std::vector<int64_t>& offsets = footprint_[axis].offsets;
    index[axis] = spans_[axis]
                      ? tap_offsets[axis] - offsets.front()
                      : (std::ranges::lower_bound(offsets, tap_offsets[axis]) - offsets.begin()) * box_[axis];
  }
  return dot(index, strides_);
}

PackedLayout::Piece PackedLayout::with_run(Piece piece, const Region& region, size_t axis,
                                           int64_t run) const {
  const TapOffsets& taps = footprint_[axis];
  const int64_t step = spans_[axis] ? 1 : taps.step;
  const int64_t count = spans_[axis] ? taps.span(region.count[axis]) : region.count[axis];
  const int64_t start = region.origin[axis] * taps.step + taps.offsets[run];
  const Range inside = steps_into({0, image_.extents[axis]}, start, step).within({0, count});
  piece.buffer_offset += run * box_[axis] * strides_[axis];
  piece.count[axis] = count;
  piece.inside.origin[axis] = inside.begin;
  piece.inside.count[axis] = inside.size();
  // A place that is never reached, or a step that is never taken, could overflow an offset.
  piece.first[axis] = inside.empty() ? 0 : start + inside.begin * step;
  piece.steps[axis] = inside.size() > 1 ? step : 0;
  return piece;
}

ImageBlock PackedLayout::block_of(const Piece& piece, const Channels& channels) const {
  const auto along = [&](size_t axis) {
    return ImageBlock::Axis{piece.inside.count[axis], axis, piece.steps[axis], strides_[axis]};
  };
  return {piece.first,
          channels.groups.begin * group_channels_ + channels.channels.begin,
          {{{channels.channels.size(), kChannel, 1, channel_stride_},
            {channels.groups.size(), kChannel, group_channels_, 1},
            along(kBatch),
            along(kDepth),
            along(kHeight),
            along(kWidth)}}};
}

int64_t PackedLayout::corner(const Region& region, const Channels& channels) const {
  Dims pixel;
  for (size_t axis = 0; axis < kAxes; ++axis)
    pixel[axis] = region.origin[axis] * footprint_[axis].step + footprint_[axis].offsets.front();
  return image_.offset(pixel, channels.groups.begin * group_channels_ + channels.channels.begin);
}

}  // namespace kernels::cpu::dense
