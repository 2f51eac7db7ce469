// Copies of rows, in vectors where the steps are -1 to 4.
#include <bit>
#include <cstring>

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "tile/copy.hpp"

#define HWY_TARGET_INCLUDE "tile/copy_rows.cpp"
#include <hwy/foreach_target.h>

#include "tile/loops.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

HWY_NOINLINE void zero_bytes(std::byte* to, int64_t count) {
  if (count >= tuning::kLeastMemsetBytes) return static_cast<void>(std::memset(to, 0, count));
  with_widest<uint8_t>(count, [&](auto d) HWY_ATTR {
    cover(count, hn::MaxLanes(d),
          [&](int64_t at) HWY_ATTR { hn::StoreU(hn::Zero(d), d, reinterpret_cast<uint8_t*>(to + at)); });
  });
}

// Writes whole cache lines of the target, and fetches the source `ahead` meanwhile. Needs a line or more.
HWY_INLINE void copy_lines(const std::byte* from, std::byte* to, int64_t count, int64_t ahead) {
  const hn::ScalableTag<uint8_t> d;
  const auto copy_line = [&](int64_t at) HWY_ATTR {
    prefetch(from + at, ahead);
    HWY_UNROLL(4)
    for (int64_t i = 0; i < kCacheLine; i += HWY_MAX_BYTES) {
      hn::StoreU(hn::LoadU(d, reinterpret_cast<const uint8_t*>(from + at + i)), d,
                 reinterpret_cast<uint8_t*>(to + at + i));
    }
  };
  copy_line(0);
  for (int64_t at = kCacheLine - reinterpret_cast<uintptr_t>(to) % kCacheLine; at < count - kCacheLine;
       at += kCacheLine)
    copy_line(at);
  copy_line(count - kCacheLine);
}

// The last of every kStep elements.
template <int kStep, class D>
HWY_INLINE hn::Vec<D> load_last_of(D d, const hn::TFromD<D>* from) {
  constexpr size_t kAll = hn::MaxLanes(D());
  if constexpr (kAll == 1 || kStep == 1) {
    return hn::LoadU(d, from + kStep - 1);
  } else if constexpr (kStep == 3) {
    hn::Vec<D> first, second, third;
    hn::LoadInterleaved3(d, from, first, second, third);
    return third;
  } else {
    return hn::ConcatOdd(d, load_last_of<kStep / 2>(d, from + kStep / 2 * kAll),
                         load_last_of<kStep / 2>(d, from));
  }
}

// With kGaps, it also zeroes what lies between the elements it writes.
template <int64_t kSize, bool kGaps>
class RowCopier {
 public:
  static HWY_FLATTEN void move(const std::byte* from, std::byte* to, const Rows& rows) {
    const RowCopier copier{from, to, rows};
    const auto steps = [&](int64_t in, int64_t out) { return rows.step.from == in && rows.step.to == out; };
    if (steps(1, 1)) return copier.copy();
    if constexpr (kSize <= 8 && kIsTuned) {
      if (steps(-1, 1)) return copier.reverse();
      if constexpr (kGaps) {
        if (steps(1, 2) && rows.length > 1) return copier.open_gaps<2>();
        if (steps(1, 3) && rows.length > 1) return copier.open_gaps<3>();
        if (steps(1, 4) && rows.length > 1) return copier.open_gaps<4>();
      } else {
        if (steps(2, 1) && rows.length > 1) return copier.close_gaps<2>();
        if (steps(3, 1) && rows.length > 1) return copier.close_gaps<3>();
        if (steps(4, 1) && rows.length > 1) return copier.close_gaps<4>();
        if (steps(0, 1)) return copier.fill();
      }
    }
    copier.one_by_one();
  }

 private:
  using Lane = hwy::UnsignedFromSize<HWY_MIN(kSize, 8)>;

  RowCopier(const std::byte* from, std::byte* to, const Rows& rows) : from_(from), to_(to), rows_(rows) {}

  int64_t extent() const { return ((rows_.length - 1) * rows_.step.to + 1) * kSize; }

  template <class MoveRow>
  HWY_INLINE void each_row(const MoveRow& move_row) const {
    const BlockAxis rows{rows_.count, rows_.pitch.from * kSize, rows_.pitch.to * kSize};
    const BlockAxis layers{kGaps ? 1 : rows_.layers, rows_.next.from * kSize, rows_.next.to * kSize};
    for_each_row(from_, to_, rows, layers, [&](const std::byte* in, std::byte* out) HWY_ATTR {
      if (kGaps && out != to_) zero_bytes(out - rows.to + extent(), rows.to - extent());
      move_row(in, out);
    });
  }

  // Calls move(d, in, out, at) for each vector of `length` units of each row.
  template <class Unit, class MoveVector>
  HWY_INLINE void each_vector(int64_t length, const MoveVector& move_vector) const {
    with_widest<Unit, 1, 4>(length, [&](auto d) HWY_ATTR {
      each_row([&](const std::byte* in, std::byte* out) HWY_ATTR {
        cover(length, hn::MaxLanes(d), [&](int64_t at) HWY_ATTR {
          move_vector(d, reinterpret_cast<const Unit*>(in), reinterpret_cast<Unit*>(out), at);
        });
      });
    });
  }

  HWY_INLINE void copy() const {
    const int64_t bytes = rows_.length * kSize;
    if (bytes >= tuning::kLeastMemcpyBytes) {
      return each_row([&](const std::byte* in, std::byte* out) { std::memcpy(out, in, bytes); });
    }
    if (bytes >= tuning::kLongRowBytes) {
      const int64_t next_row = (rows_.count > 1 ? rows_.pitch.from : rows_.next.from) * kSize;
      return each_row([&](const std::byte* in, std::byte* out)
                          HWY_ATTR { copy_lines(in, out, bytes, next_row); });
    }
    each_vector<uint8_t>(bytes, [](auto d, auto* in, auto* out, int64_t at)
                                    HWY_ATTR { hn::StoreU(hn::LoadU(d, in + at), d, out + at); });
  }

  HWY_INLINE void fill() const {
    each_vector<Lane>(rows_.length, [](auto d, auto* in, auto* out, int64_t at) HWY_ATTR {
      Lane value;
      std::memcpy(&value, in, kSize);
      hn::StoreU(hn::Set(d, value), d, out + at);
    });
  }

  HWY_INLINE void reverse() const {
    // The CPU does not prefetch across the jump from a row's start to the next one's end.
    const int64_t next_row = rows_.pitch.from * kSize;
    each_vector<Lane>(rows_.length, [&](auto d, auto* in, auto* out, int64_t at) HWY_ATTR {
      prefetch(in - at, 2 * next_row);
      hn::StoreU(hn::Reverse(d, hn::LoadU(d, in - at - (hn::MaxLanes(d) - 1))), d, out + at);
    });
  }

  // Both of these pair each element but the first with the gap before it, so that they stay inside the row.
  template <int kStep>
  HWY_INLINE void close_gaps() const {
    const int64_t ahead = rows_.count > 1 && rows_.length * kSize < 2 * tuning::kRowPrefetchBytes
                              ? rows_.pitch.from * kSize
                              : tuning::kRowPrefetchBytes;
    each_vector<Lane>(rows_.length - 1, [&](auto d, auto* in, auto* out, int64_t at) HWY_ATTR {
      if (at == 0) std::memcpy(out, in, kSize);
      const Lane* from = in + kStep * at + 1;
      for (size_t line = 0; line < kStep * hn::MaxLanes(d) * kSize; line += kCacheLine)
        prefetch(from, ahead + line);
      hn::StoreU(load_last_of<kStep>(d, from), d, out + at + 1);
    });
  }

  template <int kStep>
  HWY_INLINE void open_gaps() const {
    each_vector<Lane>(rows_.length - 1, [](auto d, auto* in, auto* out, int64_t at) HWY_ATTR {
      if (at == 0) std::memcpy(out, in, kSize);
      const auto zero = hn::Zero(d), values = hn::LoadU(d, in + at + 1);
      Lane* to = out + kStep * at + 1;
      if constexpr (kStep == 2) hn::StoreInterleaved2(zero, values, d, to);
      if constexpr (kStep == 3) hn::StoreInterleaved3(zero, zero, values, d, to);
      if constexpr (kStep == 4) hn::StoreInterleaved4(zero, zero, zero, values, d, to);
    });
  }

  HWY_INLINE void one_by_one() const {
    const Step step = rows_.step;
    const int64_t length = rows_.length;
    const int64_t piece = kGaps ? std::max<int64_t>(1, tuning::kZeroedPieceBytes / kSize / step.to) : length;
    each_row([&](const std::byte* in, std::byte* out) HWY_ATTR {
      for (int64_t first = 0; first < length; first += piece) {
        const int64_t at = first * step.to * kSize;
        if (kGaps) zero_bytes(out + at, std::min(piece * step.to * kSize, extent() - at));
        const int64_t end = std::min(first + piece, length);
        HWY_UNROLL(4)
        for (int64_t i = first; i < end; ++i) {
          std::memcpy(out + i * step.to * kSize, in + i * step.from * kSize, kSize);
        }
      }
    });
  }

  const std::byte* from_;
  std::byte* to_;
  Rows rows_;
};

template <bool kGaps>
MoveRows copier_of(size_t element_size) {
  return std::array{RowCopier<1, kGaps>::move, RowCopier<2, kGaps>::move, RowCopier<4, kGaps>::move,
                    RowCopier<8, kGaps>::move, RowCopier<16, kGaps>::move}
      .at(std::countr_zero(element_size));
}

}  // namespace

MoveRows row_copier(size_t element_size) { return copier_of<false>(element_size); }
MoveRows row_scatterer(size_t element_size) { return copier_of<true>(element_size); }

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

MoveRows row_copier(size_t element_size) { return KERNELS_DISPATCH(row_copier)(element_size); }
MoveRows row_scatterer(size_t element_size) { return KERNELS_DISPATCH(row_scatterer)(element_size); }

}  // namespace kernels::cpu
#endif
