#include "dense/stage.hpp"

#include <cstring>

namespace kernels::cpu::dense {

namespace {

bool has_staged_form(const Layer& layer, const Image& image, const Reaches& reaches, const Box& positions,
                     Access access, Steps steps, Pairing pairing) {
  const Arithmetic arithmetic = arithmetic_for(layer.dtype);
  const bool has_staged_elements = pairing == Pairing::channels
                                       ? layer.layout == Layout::NHWC && image.group_channels % 2 == 0
                                       : layer.dtype == arithmetic.dtype;
  if (!has_staged_elements || access == Access::lanewise) return false;
  if (image.channel_stride != 1 && access != Access::planes) return false;
  if (access == Access::vectors && image.group_channels % arithmetic.lanes != 0) return false;
  const int64_t pixel = image.strides[kWidth] * std::min(reaches[kWidth].step, image.extents[kWidth]);
  if (steps == Steps::across_pixels && spread(pixel, arithmetic) != pixel) return false;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    if (!reaches[axis].lies_within(positions[axis], image.extents[axis])) return false;
  }
  return true;
}

}  // namespace

Stage::Stage(const Layer& layer, const Image& image, Reaches reaches, const Grid& grid, int64_t channels,
             Access access, Steps steps, Pairing pairing)
    : arithmetic_(arithmetic_for(layer.dtype)),
      tensor_bytes_(size_of(layer.dtype)),
      loader_(layer.dtype, pairing == Pairing::channels),
      partner_loader_(Mover::completing_pairs()),
      storer_(Mover::copying(arithmetic_.dtype, layer.dtype)),
      filler_(Mover::copying(arithmetic_.dtype, arithmetic_.dtype)),
      image_(image),
      reaches_(std::move(reaches)),
      box_(grid.box),
      in_place_(has_staged_form(layer, image, reaches_, grid.positions, access, steps, pairing)),
      channel_stride_(in_place_                    ? image.channel_stride
                      : access == Access::lanewise ? arithmetic_.lanes
                                                   : 1) {
  const bool channels_first = access == Access::planes && image.channel_stride != 1;
  const int64_t width =
      access == Access::vectors ? round_up(channels, arithmetic_.lanes) : channels * channel_stride_;
  int64_t stride = channels_first ? 1 : spread(width, arithmetic_);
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
    channel_stride_ = spread(round_up(stride, arithmetic_.lanes), arithmetic_);
    pixel_ = {channels, 0, channel_stride_};
    stride = channels * channel_stride_;
  }
  buffer_bytes_ = arithmetic_.bytes(stride);
  has_idle_lanes_ = (access == Access::vectors && image.group_channels % arithmetic_.lanes != 0) ||
                    (access == Access::lanewise && layer.groups % arithmetic_.lanes != 0);
}

// Idle lanes are computed and dropped. Garbage in them could be subnormal, which is slow.
void Stage::open(std::byte* buffer) const {
  if (has_idle_lanes_) std::memset(buffer, 0, buffer_bytes_);
}

int64_t Stage::offset(const Box& reach_offsets) const {
  Box index;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const std::vector<int64_t>& offsets = reaches_[axis].offsets;
    index[axis] = spans_[axis] ? reach_offsets[axis] - offsets.front()
                               : (std::ranges::lower_bound(offsets, reach_offsets[axis]) - offsets.begin()) *
                                     box_[axis];
  }
  return dot(index, strides_);
}

template <class Visit>
void Stage::for_each_piece(const Region& region, const Visit& visit, size_t axis, Piece piece) const {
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

Block Stage::block(const Box& count, const Box& tensor_strides, const Box& strides,
                   const Channels& channels) const {
  Block result{{{channels.count, image_.channel_stride, channel_stride_},
                {channels.groups, image_.group_channels * image_.channel_stride, 1}}};
  for (size_t axis = 0; axis < kAxes; ++axis) {
    result[2 + axis] = {count[axis], tensor_strides[axis], strides[axis]};
  }
  return result;
}

int64_t Stage::channel_offset(const Channels& channels) const {
  return (channels.group * image_.group_channels + channels.first) * image_.channel_stride;
}

int64_t Stage::corner(const Region& region, const Channels& channels) const {
  int64_t offset = channel_offset(channels);
  for (size_t axis = 0; axis < kAxes; ++axis) {
    offset +=
        (region.origin[axis] * reaches_[axis].step + reaches_[axis].offsets.front()) * image_.strides[axis];
  }
  return offset;
}

// Peels the slabs before and after the inside off the piece, one axis after another.
void Stage::zero_padding(const Piece& piece, std::byte* buffer) const {
  Block slab{pixel_};
  for (size_t axis = 0; axis < kAxes; ++axis) slab[1 + axis] = {piece.count[axis], 0, strides_[axis]};
  buffer += arithmetic_.bytes(piece.buffer_offset);
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t first = piece.inside.origin[axis], end = first + piece.inside.count[axis];
    for (const auto& [from, to] : {std::pair<int64_t, int64_t>{0, first}, {end, piece.count[axis]}}) {
      slab[1 + axis].count = to - from;
      if (to > from) filler_(kZeros.data(), buffer + arithmetic_.bytes(from * strides_[axis]), slab);
    }
    slab[1 + axis].count = end - first;
    buffer += arithmetic_.bytes(first * strides_[axis]);
  }
}

template <class Loader>
void Stage::load_piece(const Loader& loader, const void* tensor, const Piece& piece, const Channels& channels,
                       std::byte* buffer) const {
  loader(static_cast<const std::byte*>(tensor) +
             (channel_offset(channels) + piece.tensor_offset) * tensor_bytes_,
         buffer + arithmetic_.bytes(piece.buffer_offset + dot(piece.inside.origin, strides_)),
         block(piece.inside.count, piece.tensor_strides, strides_, channels));
}

const std::byte* Stage::load(const void* tensor, const Region& region, const Channels& channels,
                             std::byte* buffer) const {
  if (in_place_) return static_cast<const std::byte*>(tensor) + corner(region, channels) * tensor_bytes_;
  for_each_piece(region, [&](const Piece& piece) {
    zero_padding(piece, buffer);
    load_piece(loader_, tensor, piece, channels, buffer);
  });
  return buffer;
}

void Stage::load_partners(const void* tensor, const Region& region, const Channels& channels,
                          std::byte* buffer) const {
  if (volume(region.count) == 0) return;
  for_each_piece(region,
                 [&](const Piece& piece) { load_piece(partner_loader_, tensor, piece, channels, buffer); });
}

std::byte* Stage::place(void* tensor, const Region& region, const Channels& channels,
                        std::byte* buffer) const {
  return in_place_ ? static_cast<std::byte*>(tensor) + corner(region, channels) * tensor_bytes_ : buffer;
}

void Stage::store(void* tensor, const Region& region, const Channels& channels,
                  const std::byte* buffer) const {
  if (in_place_) return;
  for_each_piece(region, [&](const Piece& piece) {
    storer_(
        buffer + arithmetic_.bytes(piece.buffer_offset + dot(piece.inside.origin, strides_)),
        static_cast<std::byte*>(tensor) + (channel_offset(channels) + piece.tensor_offset) * tensor_bytes_,
        reversed(block(piece.inside.count, piece.tensor_strides, strides_, channels)));
  });
}

void Stage::fill(void* tensor, const Region& region, const Channels& channels,
                 const std::byte* values) const {
  Box first, count;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    first[axis] = region.origin[axis] * reaches_[axis].step;
    count[axis] = std::min(region.count[axis] * reaches_[axis].step, image_.extents[axis] - first[axis]);
  }
  storer_(values,
          static_cast<std::byte*>(tensor) +
              (channel_offset(channels) + dot(first, image_.strides)) * tensor_bytes_,
          reversed(block(count, image_.strides, {}, channels)));
}

}  // namespace kernels::cpu::dense
