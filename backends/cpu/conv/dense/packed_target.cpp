#include "conv/dense/packed_target.hpp"

namespace kernels::cpu::dense {

namespace {

std::optional<ClampedResidual> offered(const Epilogue& epilogue, PackedTarget::Products products) {
  using enum PackedTarget::Products;
  const std::optional<ClampedResidual> simple =
      products == sum ? std::nullopt : epilogue.as_clamped_residual();
  return simple && (!simple->residual || products == add_and_clamp) ? simple : std::nullopt;
}

}  // namespace

PackedTarget::PackedTarget(const Layer& layer, Packing packing, Epilogue epilogue, Products products)
    : PackedLayout(layer, layer.target(), layer.target_dtype, std::move(packing),
                   epilogue.allows_tile_in_place() || offered(epilogue, products)),
      epilogue_(std::move(epilogue)),
      left_(in_place_ ? offered(epilogue_, products) : std::nullopt),
      sums_bytes_(round_up(epilogue_.sums_bytes(), kCacheLine)) {
  buffer_bytes_ += sums_bytes_;
}

void PackedTarget::finish(const Run& run, const Region& region, const Channels& channels, std::byte* results,
                          std::byte* buffer) const {
  if (in_place_ && (epilogue_.is_plain() || left_)) return;
  for_each_piece(region, [&](const Piece& piece) {
    epilogue_.finish(run, results + bytes_before(piece), block_of(piece, channels), buffer);
  });
}

void PackedTarget::prefetch(PrefetchQueue& queue, const Run& run, const Region& region,
                            const Channels& channels) const {
  for_each_piece(region,
                 [&](const Piece& piece) { epilogue_.prefetch(queue, run, block_of(piece, channels)); });
}

void PackedTarget::replace_nans(const Region& region, const Channels& channels, std::byte* results,
                                const void* others, const ImageView& view) const {
  const BlockCopier replace = BlockCopier::replacing_nans(gemm_.dtype);
  for_each_piece(region, [&](const Piece& piece) {
    const ImageBlock block = block_of(piece, channels);
    replace(static_cast<const std::byte*>(others) + gemm_.bytes(block.offset_in(view)),
            results + bytes_before(piece), block.from(view));
  });
}

Dims PackedTarget::position_strides_in_tensor() const {
  Dims strides = image_.strides;
  for (size_t axis = 0; axis < kAxes; ++axis) strides[axis] *= box_[axis] > 1 ? footprint_[axis].step : 1;
  return strides;
}

int64_t PackedTarget::offset_in_tensor(Dims tap_offsets) const {
  for (size_t axis = 0; axis < kAxes; ++axis) tap_offsets[axis] -= footprint_[axis].offsets.front();
  return dot(tap_offsets, image_.strides);
}

void PackedTarget::fill(const Run& run, const Region& region, const Channels& channels,
                        const std::byte* values) const {
  Piece all{.steps = {1, 1, 1, 1}};
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t step = footprint_[axis].step;
    all.first[axis] = region.origin[axis] * step;
    all.inside.count[axis] = std::min(region.count[axis] * step, image_.extents[axis] - all.first[axis]);
  }
  ImageBlock block = block_of(all, channels);
  for (ImageBlock::Axis& axis : block.axes) {
    if (axis.coordinate != kChannel) axis.tile_stride = 0;
  }
  epilogue_.finish(run, values, block, nullptr);
}

}  // namespace kernels::cpu::dense
