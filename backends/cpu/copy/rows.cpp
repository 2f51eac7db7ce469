// Copies of rows, in vectors where the steps are 1, 2 or -1.
#include <bit>
#include <cstring>

#include "copy/blocks.hpp"

#define HWY_TARGET_INCLUDE "copy/rows.cpp"
#include <hwy/foreach_target.h>

#include "common/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// From here on, the C library's loops repay their call.
constexpr int64_t kLongRow = 4096;

// Covers `count` units with move(at, width): moves of the widest power of two that fits, the last
// overlapping.
template <int64_t kWidth, class Move>
HWY_INLINE void cover(int64_t count, const Move& move) {
  constexpr std::integral_constant<int64_t, kWidth> kConstant;
  if (count >= kWidth) {
    for (int64_t at = 0; at < count - kWidth; at += kWidth) move(at, kConstant);
    move(count - kWidth, kConstant);
  } else if constexpr (kWidth > 1) {
    cover<kWidth / 2>(count, move);
  }
}

HWY_INLINE void copy_bytes(const std::byte* from, std::byte* to, int64_t count) {
  if (count >= kLongRow) return static_cast<void>(std::memcpy(to, from, count));
  cover<HWY_MAX_BYTES>(count, [&](int64_t at, auto width) HWY_ATTR {
    const hn::CappedTag<uint8_t, width> d;
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + at)), d,
               reinterpret_cast<uint8_t*>(to + at));
  });
}

HWY_INLINE void zero_bytes(std::byte* to, int64_t count) {
  if (count >= kLongRow) return static_cast<void>(std::memset(to, 0, count));
  cover<HWY_MAX_BYTES>(count, [&](int64_t at, auto width) HWY_ATTR {
    const hn::CappedTag<uint8_t, width> d;
    hn::StoreU(hn::Zero(d), d, reinterpret_cast<uint8_t*>(to + at));
  });
}

template <int64_t kSize>
struct Mover {
  using Lane = hwy::UnsignedFromSize<HWY_MIN(kSize, 8)>;
  static constexpr bool kHasLanes = kSize <= 8;
  static constexpr int64_t kWidth = HWY_MAX_BYTES / sizeof(Lane);

  static const Lane* lanes(const std::byte* bytes) { return reinterpret_cast<const Lane*>(bytes); }
  static Lane* lanes(std::byte* bytes) { return reinterpret_cast<Lane*>(bytes); }

  static HWY_INLINE void one_by_one(const std::byte* from, std::byte* to, int64_t length, Step step) {
    HWY_UNROLL(4)
    for (int64_t i = 0; i < length; ++i)
      std::memcpy(to + i * step.to * kSize, from + i * step.from * kSize, kSize);
  }

  static HWY_INLINE void reverse(const std::byte* from, std::byte* to, int64_t length) {
    cover<kWidth>(length, [&](int64_t at, auto width) HWY_ATTR {
      const hn::CappedTag<Lane, width> d;
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, lanes(from) - at - (width - 1))), d, lanes(to) + at);
    });
  }

  // Both of these pair each element with the gap before it, so that they stay inside the row.
  static HWY_INLINE void close_gaps(const std::byte* from, std::byte* to, int64_t length) {
    std::memcpy(to, from, kSize);
    cover<kWidth>(length - 1, [&](int64_t at, auto width) HWY_ATTR {
      const hn::CappedTag<Lane, width> d;
      const Lane* pairs = lanes(from) + 2 * at + 1;
      auto odd = hn::LoadU(d, pairs + width);
      if constexpr (width > 1) odd = hn::ConcatOdd(d, odd, hn::LoadU(d, pairs));
      hn::StoreU(odd, d, lanes(to) + at + 1);
    });
  }

  static HWY_INLINE void open_gaps(const std::byte* from, std::byte* to, int64_t length) {
    std::memcpy(to, from, kSize);
    cover<kWidth>(length - 1, [&](int64_t at, auto width) HWY_ATTR {
      const hn::CappedTag<Lane, width> d;
      hn::StoreInterleaved2(hn::Zero(d), hn::LoadU(d, lanes(from) + at + 1), d, lanes(to) + 2 * at + 1);
    });
  }

  template <class MoveRow>
  static HWY_INLINE void each_row(const std::byte* from, std::byte* to, const Rows& shared,
                                  const MoveRow& move) {
    const Rows rows = shared;
    for (int64_t i = 0; i < rows.count; ++i) {
      move(from + i * rows.pitch.from * kSize, to + i * rows.pitch.to * kSize, rows.length);
    }
  }

  static HWY_FLATTEN void copy(const std::byte* from, std::byte* to, const Rows& rows) {
    const Step step = rows.step;
    if (step.to == 1 && step.from == 1) {
      each_row(from, to, rows,
               [](auto* in, auto* out, int64_t n) HWY_ATTR { copy_bytes(in, out, n * kSize); });
    } else if (kHasLanes && step.to == 1 && step.from == 2) {
      each_row(from, to, rows, [](auto* in, auto* out, int64_t n) HWY_ATTR { close_gaps(in, out, n); });
    } else if (kHasLanes && step.to == 1 && step.from == -1) {
      each_row(from, to, rows, [](auto* in, auto* out, int64_t n) HWY_ATTR { reverse(in, out, n); });
    } else {
      each_row(from, to, rows,
               [step](auto* in, auto* out, int64_t n) HWY_ATTR { one_by_one(in, out, n, step); });
    }
  }

  static HWY_FLATTEN void spread(const std::byte* from, std::byte* to, const Rows& rows) {
    const Step step = rows.step;
    const int64_t extent = ((rows.length - 1) * step.to + 1) * kSize;
    const int64_t gap = rows.pitch.to * kSize - extent;
    each_row(from, to, rows, [&](const std::byte* in, std::byte* out, int64_t length) HWY_ATTR {
      if (out != to) zero_bytes(out - gap, gap);
      if (step.to == 1 && step.from == 1) return copy_bytes(in, out, extent);
      if (kHasLanes && step.to == 1 && step.from == -1) return reverse(in, out, length);
      if (kHasLanes && step.to == 2 && step.from == 1) return open_gaps(in, out, length);
      // In pieces, so that the zeros are still in cache when the values arrive.
      const int64_t piece = std::max<int64_t>(1, 2 * kLongRow / kSize / step.to);
      for (int64_t i = 0; i < length; i += piece) {
        const int64_t at = i * step.to * kSize;
        zero_bytes(out + at, std::min(piece * step.to * kSize, extent - at));
        one_by_one(in + i * step.from * kSize, out + at, std::min(piece, length - i), step);
      }
    });
  }
};

}  // namespace

MoveRows row_copier(size_t element_size) {
  return std::array{Mover<1>::copy, Mover<2>::copy, Mover<4>::copy, Mover<8>::copy, Mover<16>::copy}.at(
      std::countr_zero(element_size));
}

MoveRows row_spreader(size_t element_size) {
  return std::array{Mover<1>::spread, Mover<2>::spread, Mover<4>::spread, Mover<8>::spread, Mover<16>::spread}
      .at(std::countr_zero(element_size));
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

MoveRows row_copier(size_t element_size) { return KERNELS_DISPATCH(row_copier)(element_size); }
MoveRows row_spreader(size_t element_size) { return KERNELS_DISPATCH(row_spreader)(element_size); }

}  // namespace kernels::cpu
#endif
