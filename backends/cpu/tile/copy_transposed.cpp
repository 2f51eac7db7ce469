// Copies of matrices that transpose them.
#include <bit>
#include <cstring>

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "tile/copy.hpp"

#define HWY_TARGET_INCLUDE "tile/copy_transposed.cpp"
#include <hwy/foreach_target.h>

#include "tile/transpose.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <int64_t kSize>
void transpose_one_by_one(const std::byte* from, std::byte* to, const Matrices& m) {
  BlockAxis inner{m.rows, m.pitch.from * kSize, kSize}, middle{m.columns, kSize, m.pitch.to * kSize};
  if (inner.count <= middle.count) std::swap(inner, middle);
  for_each_row(from, to, middle, {m.count, m.next.from * kSize, m.next.to * kSize},
               [&](const std::byte* in, std::byte* out) {
                 for (int64_t i = 0; i < inner.count; ++i)
                   std::memcpy(out + i * inner.to, in + i * inner.from, kSize);
               });
}

// Transposes as many rows as a vector has lanes by one block of columns, and stores the first `columns`.
template <class D, class Lane>
HWY_INLINE void transpose_patch(D d, const Lane* from, Lane* to, Step pitch, int64_t columns) {
  constexpr int64_t kSide = kBlockLanes<Lane>;
  const Squares<D> lines = load_columns(d, from, pitch.from);
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kSide; ++i) {
    if (i < columns) hn::StoreU(lines[i], d, to + i * pitch.to);
  }
}

// Needs a block of rows or more. Patches at the edges overlap their neighbours.
template <class D, class Lane>
void transpose_patches(D d, const Lane* from, Lane* to, const Matrices& shared) {
  constexpr int64_t kRows = hn::MaxLanes(D());
  constexpr int64_t kSide = kBlockLanes<Lane>;
  if constexpr (kRows > kSide) {
    if (shared.rows < kRows) return transpose_patches(hn::Half<D>(), from, to, shared);
  }
  const Matrices m = shared;
  const int64_t last_column = std::max<int64_t>(m.columns - kSide, 0);
  // Rows that lie far apart are more streams than the CPU follows by itself.
  constexpr int64_t kLine = kCacheLine / sizeof(Lane);
  const bool fetch_to = m.pitch.to * int64_t{sizeof(Lane)} > tuning::kLongRowBytes;
  for (int64_t matrix = 0; matrix < m.count; ++matrix) {
    for (int64_t next_row = 0; next_row < m.rows; next_row += kRows) {
      const int64_t row = std::min(next_row, m.rows - kRows);
      const Lane* in = from + matrix * m.next.from + row * m.pitch.from;
      Lane* out = to + matrix * m.next.to + row;
      if (fetch_to && next_row % kLine == 0) {
        for (int64_t column = 0; column < m.columns; ++column)
          prefetch(out + column * m.pitch.to, tuning::kTransposedPrefetchBytes);
      }
      for (int64_t column = 0; column < last_column; column += kSide) {
        transpose_patch(d, in + column, out + column * m.pitch.to, m.pitch, kSide);
      }
      transpose_patch(d, in + last_column, out + last_column * m.pitch.to, m.pitch, m.columns);
    }
  }
}

template <class Lane>
void transpose(const std::byte* from, std::byte* to, const Matrices& m) {
  constexpr int64_t kSize = sizeof(Lane);
  const auto* in = reinterpret_cast<const Lane*>(from);
  auto* out = reinterpret_cast<Lane*>(to);
  if (m.columns >= kBlockLanes<Lane>) {
    if (m.rows >= kBlockLanes<Lane>) return transpose_patches(hn::ScalableTag<Lane>(), in, out, m);
    if (m.rows >= 2 && m.rows <= kMostInterleaved && m.pitch.to == m.rows) {
      return interleave(hn::Full128<Lane>(), in, out, {m.rows, m.pitch.from, 1}, m.columns,
                        {m.count, m.next.from, m.next.to});
    }
  } else if (m.rows >= kBlockLanes<Lane> && m.readable_end != nullptr) {
    const Lane* last_row = in + (m.count - 1) * m.next.from + (m.rows - 1) * m.pitch.from;
    if (m.readable_end - reinterpret_cast<const std::byte*>(last_row) >= 16) {
      return transpose_patches(hn::ScalableTag<Lane>(), in, out, m);
    }
  }
  transpose_one_by_one<kSize>(from, to, m);
}

}  // namespace

Transpose transposer(size_t element_size) {
  return std::array<Transpose, 5>{transpose<uint8_t>, transpose<uint16_t>, transpose<uint32_t>,
                                  transpose<uint64_t>, transpose_one_by_one<16>}
      .at(std::countr_zero(element_size));
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

Transpose transposer(size_t element_size) { return KERNELS_DISPATCH(transposer)(element_size); }

}  // namespace kernels::cpu
#endif
