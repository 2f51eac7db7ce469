#include "conv/dense/packed_image.hpp"

#include <cstring>

namespace kernels::cpu::dense {

namespace {

bool is_packed_already(const Layer& layer, const ImageView& image, const Reaches& reaches,
                       const Dims& positions, Access access, Steps steps, Pairing pairing) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const bool has_packed_elements =
      pairing == Pairing::channels ? layer.layout == Layout::NHWC && image.channels / layer.groups % 2 == 0
                                   : layer.dtype == gemm.dtype;
  if (!has_packed_elements || access == Access::lanewise) return false;
  if (image.channel_stride != 1 && access != Access::planes) return false;
  if (access == Access::vectors && image.channels / layer.groups % gemm.lanes != 0) return false;
  const int64_t pixel = image.strides[kWidth] * std::min(reaches[kWidth].step, image.extents[kWidth]);
  if (steps == Steps::across_pixels && skewed(pixel, gemm.element_bytes) != pixel) return false;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    if (!reaches[axis].lies_within(positions[axis], image.extents[axis])) return false;
  }
  return true;
}

}  // namespace

PackedImage::PackedImage(const Layer& layer, const ImageView& image, Reaches reaches, const Grid& grid,
                         int64_t channels, Access access, Steps steps, Pairing pairing,
                         const plugin::PostOps& post_ops)
    : layer_(layer),
      gemm_(gemm_config(layer.dtype)),
      tensor_bytes_(size_of(layer.dtype)),
      packer_(layer.dtype, pairing == Pairing::channels),
      partner_packer_(BlockCopier::completing_pairs()),
      epilogue_(layer.dtype, post_ops),
      filler_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)),
      image_(image),
      group_channels_(image.channels / layer.groups),
      reaches_(std::move(reaches)),
      box_(grid.box),
      in_place_(!post_ops.has_residual &&
                is_packed_already(layer, image, reaches_, grid.positions, access, steps, pairing)),
      channel_stride_(in_place_                    ? image.channel_stride
                      : access == Access::lanewise ? gemm_.lanes
                                                   : 1) {
  const bool channels_first = access == Access::planes && image.channel_stride != 1;
  const int64_t width =
      access == Access::vectors ? round_up(channels, gemm_.lanes) : channels * channel_stride_;
  int64_t stride = channels_first ? 1 : skewed(width, gemm_.element_bytes);
  pixel_ = {stride, 0, 1};
  for (size_t axis = kAxes; axis-- > 0;) {
    const Reach& reach = reaches_[axis];
    spans_[axis] = in_place_ || reach.held(box_[axis]) == reach.span(box_[axis]);
    strides_[axis] = in_place_ ? image.strides[axis] / (pairing == Pairing::channels ? 2 : 1) : stride;
    position_strides_[axis] = strides_[axis] * (spans_[axis] && box_[axis] > 1 ? reach.step : 1);
    stride *= reach.held(box_[axis]);
  }
  if (in_place_) return;
  if (channels_first) {
    channel_stride_ = skewed(round_up(stride, gemm_.lanes), gemm_.element_bytes);
    pixel_ = {channels, 0, channel_stride_};
    stride = channels * channel_stride_;
  }
  buffer_bytes_ = gemm_.bytes(stride);
  has_idle_lanes_ = (access == Access::vectors && image.channels / layer.groups % gemm_.lanes != 0) ||
                    (access == Access::lanewise && layer.groups % gemm_.lanes != 0);
}

// Idle lanes are computed and dropped. Garbage in them could be subnormal, which is slow.
void PackedImage::open(std::byte* buffer) const {
  if (has_idle_lanes_) std::memset(buffer, 0, buffer_bytes_);
}

int64_t PackedImage::offset(const Dims& reach_offsets) const {
  Dims index;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const std::vector<int64_t>& offsets = reaches_[axis].offsets;
    index[axis] = spans_[axis] ? reach_offsets[axis] - offsets.front()
                               : (std::ranges::lower_bound(offsets, reach_offsets[axis]) - offsets.begin()) *
                                     box_[axis];
  }
  return dot(index, strides_);
}

template <class Visit>
void PackedImage::for_each_piece(const Region& region, const Visit& visit, size_t axis, Piece piece) const {
  if (axis == kAxes) return visit(piece);
  const Reach& reach = reaches_[axis];
  const int64_t step = spans_[axis] ? 1 : reach.step;
  const int64_t count = spans_[axis] ? reach.span(region.count[axis]) : region.count[axis];
  for (int64_t run = 0; run < (spans_[axis] ? 1 : std::ssize(reach.offsets)); ++run) {
    const int64_t start = region.origin[axis] * reach.step + reach.offsets[run];
    const auto below = [&](int64_t bound) {
      return bound <= start ? 0 : std::min(count, ceil_div(bound - start, step));
    };
    const int64_t first = below(0), inside = below(image_.extents[axis]) - first;
    Piece next = piece;
    next.buffer_offset += run * box_[axis] * strides_[axis];
    next.count[axis] = count;
    next.inside.origin[axis] = first;
    next.inside.count[axis] = inside;
    next.tensor_offset += inside > 0 ? (start + first * step) * image_.strides[axis] : 0;
    next.tensor_strides[axis] = inside > 1 ? step * image_.strides[axis] : 0;
    for_each_piece(region, visit, axis + 1, next);
  }
}

Block PackedImage::block(const Dims& count, const Dims& tensor_strides, const Dims& strides,
                         const Channels& channels) const {
  Block result{{{channels.channels.size(), image_.channel_stride, channel_stride_},
                {channels.groups.size(), group_channels_ * image_.channel_stride, 1}}};
  for (size_t axis = 0; axis < kAxes; ++axis) {
    result[2 + axis] = {count[axis], tensor_strides[axis], strides[axis]};
  }
  return result;
}

int64_t PackedImage::channel_offset(const Channels& channels) const {
  return (channels.groups.begin * group_channels_ + channels.channels.begin) * image_.channel_stride;
}

int64_t PackedImage::corner(const Region& region, const Channels& channels) const {
  int64_t offset = channel_offset(channels);
  for (size_t axis = 0; axis < kAxes; ++axis) {
    offset +=
        (region.origin[axis] * reaches_[axis].step + reaches_[axis].offsets.front()) * image_.strides[axis];
  }
  return offset;
}

// Peels the slabs before and after the inside off the piece, one axis after another.
void PackedImage::zero_padding(const Piece& piece, std::byte* buffer) const {
  Block slab{pixel_};
  for (size_t axis = 0; axis < kAxes; ++axis) slab[1 + axis] = {piece.count[axis], 0, strides_[axis]};
  buffer += gemm_.bytes(piece.buffer_offset);
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t first = piece.inside.origin[axis], end = first + piece.inside.count[axis];
    for (const auto& [from, to] : {std::pair<int64_t, int64_t>{0, first}, {end, piece.count[axis]}}) {
      slab[1 + axis].count = to - from;
      if (to > from) filler_(kZeros.data(), buffer + gemm_.bytes(from * strides_[axis]), slab);
    }
    slab[1 + axis].count = end - first;
    buffer += gemm_.bytes(first * strides_[axis]);
  }
}

template <class Pack>
void PackedImage::pack_piece(const Pack& copy, const void* tensor, const Piece& piece,
                             const Channels& channels, std::byte* buffer) const {
  copy(static_cast<const std::byte*>(tensor) +
           (channel_offset(channels) + piece.tensor_offset) * tensor_bytes_,
       buffer + gemm_.bytes(piece.buffer_offset + dot(piece.inside.origin, strides_)),
       block(piece.inside.count, piece.tensor_strides, strides_, channels));
}

const std::byte* PackedImage::pack(const void* tensor, const Region& region, const Channels& channels,
                                   std::byte* buffer) const {
  if (in_place_) return static_cast<const std::byte*>(tensor) + corner(region, channels) * tensor_bytes_;
  for_each_piece(region, [&](const Piece& piece) {
    zero_padding(piece, buffer);
    pack_piece(packer_, tensor, piece, channels, buffer);
  });
  return buffer;
}

void PackedImage::prefetch(PrefetchQueue& queue, const void* tensor, const Region& region,
                           const Channels& channels) const {
  for_each_piece(region, [&](const Piece& piece) {
    queue.add(static_cast<const std::byte*>(tensor) +
                  (channel_offset(channels) + piece.tensor_offset) * tensor_bytes_,
              block(piece.inside.count, piece.tensor_strides, {}, channels), tensor_bytes_);
  });
}

void PackedImage::pack_partners(const void* tensor, const Region& region, const Channels& channels,
                                std::byte* buffer) const {
  if (volume(region.count) == 0) return;
  for_each_piece(region,
                 [&](const Piece& piece) { pack_piece(partner_packer_, tensor, piece, channels, buffer); });
}

std::byte* PackedImage::place(void* tensor, const Region& region, const Channels& channels,
                              std::byte* buffer) const {
  return in_place_ ? place_in_tensor(tensor, region, channels) : buffer;
}

Dims PackedImage::position_strides_in_tensor() const {
  Dims strides = image_.strides;
  for (size_t axis = 0; axis < kAxes; ++axis) strides[axis] *= box_[axis] > 1 ? reaches_[axis].step : 1;
  return strides;
}

int64_t PackedImage::offset_in_tensor(Dims reach_offsets) const {
  for (size_t axis = 0; axis < kAxes; ++axis) reach_offsets[axis] -= reaches_[axis].offsets.front();
  return dot(reach_offsets, image_.strides);
}

void PackedImage::finish(const Run& run, const Region& region, const Channels& channels,
                         std::byte* results) const {
  for_each_piece(region, [&](const Piece& piece) {
    std::byte* tile = results + gemm_.bytes(piece.buffer_offset + dot(piece.inside.origin, strides_));
    const int64_t offset = channel_offset(channels) + piece.tensor_offset;
    const Block back = reversed(block(piece.inside.count, piece.tensor_strides, strides_, channels));
    epilogue_.finish(tile, Destination::of(run).moved(offset * tensor_bytes_), back);
  });
}

void PackedImage::fill(void* tensor, const Region& region, const Channels& channels,
                       const std::byte* values) const {
  Dims first, count;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    first[axis] = region.origin[axis] * reaches_[axis].step;
    count[axis] = std::min(region.count[axis] * reaches_[axis].step, image_.extents[axis] - first[axis]);
  }
  epilogue_.finish(values,
                   {static_cast<std::byte*>(tensor) +
                    (channel_offset(channels) + dot(first, image_.strides)) * tensor_bytes_},
                   reversed(block(count, image_.strides, {}, channels)));
}

}  // namespace kernels::cpu::dense
