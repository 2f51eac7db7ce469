// Transposition in registers. Shuffles within 128-bit blocks are the cheap ones at every vector width, so a
// vector is taken as a row of square matrices, one to a block, and loads or stores put the blocks in their
// places.
#if defined(KERNELS_CPU_TRANSPOSE) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_TRANSPOSE
#undef KERNELS_CPU_TRANSPOSE
#else
#define KERNELS_CPU_TRANSPOSE
#endif

#include <array>
#include <bit>

#include "tile/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// The lanes of one block.
template <class Lane>
inline constexpr int64_t kBlockLanes = 16 / sizeof(Lane);

// As many vectors as a block has lanes.
template <class D>
using Squares = std::array<hn::Vec<D>, kBlockLanes<hn::TFromD<D>>>;

// In each block, lane j of vector i changes places with lane i of vector j.
template <class D>
HWY_INLINE void transpose_squares(D d, Squares<D>& lines) {
  constexpr int64_t kSide = kBlockLanes<hn::TFromD<D>>;
  constexpr int kRounds = std::countr_zero(uint64_t{kSide});
  HWY_UNROLL(4)
  for (int round = 0; round < kRounds; ++round) {
    const Squares<D> before = lines;
    HWY_UNROLL(8)
    for (int64_t i = 0; i < kSide / 2; ++i) {
      lines[2 * i] = hn::InterleaveLower(d, before[i], before[i + kSide / 2]);
      lines[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kSide / 2]);
    }
  }
}

// Loads that convert no type, or that widen 16-bit floats to the lanes' type.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_lanes(D d, const T* from) {
  if constexpr (std::is_same_v<T, hn::TFromD<D>>) {
    return hn::LoadU(d, from);
  } else {
    return load(d, from);
  }
}

// A vector whose blocks come from places `pitch` elements apart.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D d, const T* from, int64_t pitch) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kBlockLanes<hn::TFromD<D>>;
  if constexpr (kBlocks == 1) {
    return load_lanes(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, from + kBlocks / 2 * pitch, pitch),
                       load_blocks(half, from, pitch));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> value, D d, hn::TFromD<D>* to, int64_t pitch) {
  constexpr int64_t kBlocks = hn::MaxLanes(D()) / kBlockLanes<hn::TFromD<D>>;
  if constexpr (kBlocks == 1) {
    hn::StoreU(value, d, to);
  } else {
    const hn::Half<D> half;
    store_blocks(hn::LowerHalf(half, value), half, to, pitch);
    store_blocks(hn::UpperHalf(half, value), half, to + kBlocks / 2 * pitch, pitch);
  }
}

// Reads one block of columns from as many rows as `d` has lanes. Vector i of the result is column i.
template <class D, class T>
HWY_INLINE Squares<D> load_columns(D d, const T* from, int64_t row_pitch) {
  constexpr int64_t kSide = kBlockLanes<hn::TFromD<D>>;
  Squares<D> lines;
  HWY_UNROLL(16)
  for (int64_t i = 0; i < kSide; ++i) lines[i] = load_blocks(d, from + i * row_pitch, kSide * row_pitch);
  transpose_squares(d, lines);
  return lines;
}

inline constexpr int64_t kMostInterleaved = 4;

// Interleaves two to four rows of `length`, which is a vector or more, into one. The lanes are rounded if
// `To` is narrower.
template <class D, class To>
HWY_NOINLINE HWY_FLATTEN void interleave(D d, const hn::TFromD<D>* from, To* to, BlockAxis rows,
                                         int64_t length, BlockAxis outer) {
  constexpr bool kRounds = !std::is_same_v<To, hn::TFromD<D>>;
  using Stored = std::conditional_t<kRounds, uint16_t, To>;
  const hn::Rebind<Stored, D> ds;
  for_each_row(from, reinterpret_cast<Stored*>(to), outer, {}, [&](const auto* in, Stored* first) HWY_ATTR {
    cover(length, hn::MaxLanes(d), [&](int64_t at) HWY_ATTR {
      const auto row = [&](int64_t i) HWY_ATTR {
        if constexpr (kRounds) {
          return narrow<To>(d, hn::LoadU(d, in + i * rows.from + at));
        } else {
          return hn::LoadU(d, in + i * rows.from + at);
        }
      };
      Stored* out = first + at * rows.count;
      if (rows.count == 2) {
        const auto even = row(0), odd = row(1);
        hn::StoreU(hn::InterleaveWholeLower(ds, even, odd), ds, out);
        hn::StoreU(hn::InterleaveWholeUpper(ds, even, odd), ds, out + hn::MaxLanes(d));
      } else if (rows.count == 3) {
        hn::StoreInterleaved3(row(0), row(1), row(2), ds, out);
      } else {
        hn::StoreInterleaved4(row(0), row(1), row(2), row(3), ds, out);
      }
    });
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
