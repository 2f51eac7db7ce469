#include "tile/epilogue.hpp"

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "tile/range.hpp"

#define HWY_TARGET_INCLUDE "tile/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "tile/activations.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// The output may be the tile or the residual, so no vector overlaps another.
template <class T, plugin::Activation kActivation>
HWY_FLATTEN void finish_rows(const void* tile, Destination to, int64_t length, BlockAxis middle,
                             BlockAxis outer, double alpha) {
  const Tag<T> d;
  constexpr int64_t kAll = kLanes<T>;
  const auto slope = hn::Set(d, static_cast<Compute<T>>(alpha));
  const bool native = machine().has_bfloat16_dot;
  for (int64_t i = 0; i < outer.count; ++i) {
    for (int64_t j = 0; j < middle.count; ++j) {
      const auto* sums = static_cast<const Compute<T>*>(tile) + i * outer.from + j * middle.from;
      const int64_t row = i * outer.to + j * middle.to;
      T* out = reinterpret_cast<T*>(to.out) + row;
      const auto result = [&](int64_t at, int64_t count) HWY_ATTR {
        auto sum = load_n(d, sums + at, count);
        if (to.residual != nullptr) {
          sum = hn::Add(sum, load_n(d, reinterpret_cast<const T*>(to.residual) + row + at, count));
        }
        return activated<kActivation>(sum, slope);
      };
      int64_t at = 0;
      for (; at + 2 * kAll <= length; at += 2 * kAll) {
        store_two(result(at, kAll), result(at + kAll, kAll), d, out + at, native);
      }
      for (; at < length; at += kAll) store_n(result(at, length - at), d, out + at, length - at);
    }
  }
}

template <class T, size_t... kIndex>
constexpr auto routines(std::index_sequence<kIndex...> /*activations*/) {
  return std::array{finish_rows<T, static_cast<plugin::Activation>(kIndex)>...};
}

}  // namespace

Epilogue::Routine finishing_routine(DType dtype, plugin::Activation activation) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    return routines<T>(
        std::make_index_sequence<plugin::kActivationNames.size()>())[static_cast<size_t>(activation)];
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

Epilogue::Epilogue(DType dtype, const plugin::PostOps& post_ops)
    : unpack_(BlockCopier::copying(compute_type(dtype), dtype)),
      stage_(BlockCopier::copying(compute_type(dtype), compute_type(dtype))),
      routine_(post_ops.empty() ? nullptr : KERNELS_DISPATCH(finishing_routine)(dtype, post_ops.activation)),
      alpha_(post_ops.alpha),
      tile_bytes_(size_of(compute_type(dtype))),
      tensor_bytes_(size_of(dtype)) {}

// A tile that runs along another axis than the tensor is first transposed, a piece at a time.
void Epilogue::apply_post_ops(const std::byte* tile, Destination to, Block block) const {
  if (std::ranges::any_of(block, [](const BlockAxis& axis) { return axis.count <= 0; })) return;
  for (BlockAxis& axis : block) axis.from = tile == to.out ? axis.to : axis.from;
  merge_axes(block);
  if (block[0].from == 1 || block[0].to != 1) return apply_by_rows(tile, to, block);

  const auto read = std::ranges::find(block, 1, &BlockAxis::from);
  if (read != block.end()) std::rotate(block.begin() + 1, read, read + 1);
  alignas(kCacheLine) std::array<std::byte, tuning::kStagedBytes> staged;
  std::array<Tiling, std::tuple_size_v<Block>> sides;
  int64_t room = tuning::kStagedBytes / tile_bytes_, pieces = 1;
  for (size_t i = 0; i < block.size(); ++i) {
    sides[i] =
        Tiling::even(block[i].count, i == 0 ? room / std::min(block[1].count, tuning::kStagedRows) : room);
    room /= sides[i].size;
    pieces *= sides[i].count();
  }
  for (int64_t piece = 0; piece < pieces; ++piece) {
    Block into, out_of;
    int64_t rest = piece, from = 0, place = 0, stride = 1;
    for (size_t i = 0; i < block.size(); ++i) {
      const Range side = sides[i].take(rest);
      into[i] = {side.size(), block[i].from, stride};
      out_of[i] = {side.size(), stride, block[i].to};
      from += side.begin * block[i].from;
      place += side.begin * block[i].to;
      stride *= side.size();
    }
    stage_(tile + from * tile_bytes_, staged.data(), into);
    merge_axes(out_of);
    apply_by_rows(staged.data(), to.moved(place * tensor_bytes_), out_of);
  }
}

// The axes are merged. Unless the first is dense on both sides, each element is a row.
void Epilogue::apply_by_rows(const std::byte* tile, Destination to, Block block) const {
  const bool has_rows = block[0].from == 1 && block[0].to == 1;
  const int64_t length = has_rows ? block[0].count : 1;
  const std::span axes = std::span(block).subspan(has_rows ? 1 : 0), outer = axes.subspan(2);
  int64_t slabs = 1;
  for (const BlockAxis& axis : outer) slabs *= axis.count;
  for (int64_t slab = 0; slab < slabs; ++slab) {
    int64_t rest = slab, from = 0, place = 0;
    for (const BlockAxis& axis : outer) {
      const int64_t index = Tiling{axis.count, 1}.take(rest).begin;
      from += index * axis.from;
      place += index * axis.to;
    }
    routine_(tile + from * tile_bytes_, to.moved(place * tensor_bytes_), length, axes[0], axes[1], alpha_);
  }
}

}  // namespace kernels::cpu
#endif
