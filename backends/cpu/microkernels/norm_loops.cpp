#include "microkernels/norm_loops.hpp"

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"

#define HWY_TARGET_INCLUDE "microkernels/norm_loops.cpp"
#include <hwy/foreach_target.h>

// Highway's headers go after foreach_target.h.
#include <hwy/cache_control.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// A forward pass shifts a column by the mean of this share of it. However the rest lies, the squares then sum
// to at most this many times what they would about the true mean, and lose no more accuracy than that.
constexpr int64_t kSampledShare = 16;

template <class T, bool kGradient>
struct Loops {
  using Real = Compute<T>;
  using D = Tag<T>;
  using V = Vector<T>;
  static constexpr int64_t kAll = kLanes<T>;
  static_assert(kNormColumnGranule % (2 * kAll) == 0);

  struct Sums {
    V first, second;
  };
  struct Map {
    V centre, gain, offset, inverse, slope;
  };

  // A place in a tile. Only a tile of planes has columns that lie apart; in one of lines, `along` counts
  // them.
  struct Place {
    int64_t row, column, along;

    HWY_INLINE Place operator+(int64_t distance) const { return {row, column, along + distance}; }
    HWY_INLINE T* in(const NormOperand& tensor) const {
      return static_cast<T*>(tensor.data) + row * tensor.row_stride + column * tensor.column_stride + along;
    }
  };

  // The first `count` lanes at a place. Any count will do.
  static HWY_INLINE V at(const NormOperand& tensor, Place place, int64_t count) {
    return load_n(D(), place.in(tensor), HWY_MAX(count, 0));
  }

  // Prefetches what lies ahead of two vectors.
  static HWY_INLINE void fetch(const NormOperand& tensor, Place place, int64_t ahead) {
    HWY_UNROLL(2)
    for (size_t done = 0; done < 2 * kAll * sizeof(T); done += kCacheLine)
      prefetch(place.in(tensor), ahead * sizeof(T) + done);
  }
  static HWY_INLINE void fetch(const NormTile& tile, Place place) {
    fetch(tile.x, place, tile.ahead);
    if (kGradient) fetch(tile.y_grad, place, tile.ahead);
  }

  static HWY_INLINE void add(const NormTile& tile, Place place, int64_t count, V shift, Sums& sums) {
    const V x = at(tile.x, place, count);
    V deviation = kGradient ? hn::Sub(x, shift) : hn::MulSub(x, hn::Set(D(), tile.scale), shift);
    if (count < kAll) deviation = hn::IfThenElseZero(hn::FirstN(D(), HWY_MAX(count, 0)), deviation);
    const V factor = kGradient ? at(tile.y_grad, place, count) : deviation;
    sums = {hn::Add(sums.first, factor), hn::MulAdd(factor, deviation, sums.second)};
  }

  static HWY_INLINE V mapped(const NormTile& tile, Place place, int64_t count, const Map& map) {
    const V deviation = hn::Sub(at(tile.x, place, count), map.centre);
    if (!kGradient) return hn::MulAdd(deviation, map.gain, map.offset);
    return hn::MulAdd(at(tile.y_grad, place, count), map.gain,
                      hn::MulAdd(hn::Mul(deviation, map.inverse), map.slope, map.offset));
  }

  template <class Read>
  static HWY_INLINE Map read_map(const NormMap<Real>& tables, const Read& read) {
    return {read(tables.centre), read(tables.gain), read(tables.offset),
            read(kGradient ? tables.inverse : tables.gain), read(kGradient ? tables.slope : tables.gain)};
  }

  // Writes up to two vectors.
  static HWY_INLINE void write(const NormTile& tile, Place place, int64_t count, const Map& lower,
                               const Map& upper, bool native) {
    T* out = place.in(tile.out);
    fetch(tile, place);
    if (2 * kAll * sizeof(T) >= kCacheLine && count == 2 * kAll && tile.bypasses_cache &&
        reinterpret_cast<uintptr_t>(out) % kCacheLine == 0) {
      HWY_ALIGN_MAX std::array<T, 2 * kAll> rounded;
      store_two(mapped(tile, place, kAll, lower), mapped(tile, place + kAll, kAll, upper), D(),
                rounded.data(), native);
      const hn::ScalableTag<uint8_t> bytes;
      HWY_UNROLL(2)
      for (size_t i = 0; i < sizeof rounded; i += hn::Lanes(bytes)) {
        hn::Stream(hn::Load(bytes, reinterpret_cast<const uint8_t*>(rounded.data()) + i), bytes,
                   reinterpret_cast<uint8_t*>(out) + i);
      }
      return;
    }
    fetch(tile.out, place, tile.out_ahead);
    if (count == 2 * kAll) {
      return store_two(mapped(tile, place, kAll, lower), mapped(tile, place + kAll, kAll, upper), D(), out,
                       native);
    }
    store_n(mapped(tile, place, count, lower), D(), out, count);
    if (count > kAll) store_n(mapped(tile, place + kAll, count - kAll, upper), D(), out + kAll, count - kAll);
  }

  // Calls visit(first, count) for each two vectors of `length`, where the count of whole ones is a constant.
  template <class Visit>
  static HWY_INLINE void by_pairs(int64_t length, const Visit& visit) {
    int64_t first = 0;
    for (; first + 2 * kAll <= length; first += 2 * kAll) visit(first, 2 * kAll);
    const int64_t rest = length - first;
    HWY_ASSUME(rest < 2 * kAll);
    if (rest > 0) visit(first, rest);
  }

  // Calls visit(first row, count) for groups of kRows rows, and then for single ones. The count is a
  // constant.
  template <int64_t kRows, class Visit>
  static HWY_INLINE void by_rows(int64_t rows, const Visit& visit) {
    int64_t top = 0;
    for (; top + kRows <= rows; top += kRows) visit(top, kRows);
    for (; top < rows; ++top) visit(top, 1);
  }

  static HWY_FLATTEN void sum_lines(const NormTile& given, const TileSums<Real>& tables) {
    const NormTile tile = given;  // copies, which no store can change
    Real *shifts = tables.shift, *firsts = tables.first, *seconds = tables.second;
    const D d;
    const int64_t sampled = ceil_div(tile.rows, kSampledShare);
    const V share = hn::Set(d, tile.scale / static_cast<Real>(sampled));
    for (int64_t column = 0; column < round_up(tile.columns, 2 * kAll); column += kAll) {
      V shift = hn::Zero(d);
      for (int64_t row = 0; row < sampled && !kGradient; ++row) {
        shift = hn::MulAdd(at(tile.x, {row, 0, column}, tile.columns - column), share, shift);
      }
      if (!kGradient) hn::Store(shift, d, shifts + column);
      hn::Store(hn::Zero(d), d, firsts + column);
      hn::Store(hn::Zero(d), d, seconds + column);
    }
    by_rows<tuning::summed_rows(sizeof(T))>(tile.rows, [&](int64_t top, int64_t rows) HWY_ATTR {
      by_pairs(tile.columns, [&](int64_t column, int64_t count) HWY_ATTR {
        const V low_shift = hn::Load(d, shifts + column), high_shift = hn::Load(d, shifts + column + kAll);
        Sums low{hn::Zero(d), hn::Zero(d)}, high = low;
        HWY_UNROLL(8)
        for (int64_t row = 0; row < rows; ++row) {
          const Place place{top + row, 0, column};
          fetch(tile, place);
          add(tile, place, count, low_shift, low);
          add(tile, place + kAll, count - kAll, high_shift, high);
        }
        const auto add_to = [&](Real* totals, V sum)
                                HWY_ATTR { hn::Store(hn::Add(hn::Load(d, totals), sum), d, totals); };
        add_to(firsts + column, low.first);
        add_to(firsts + column + kAll, high.first);
        add_to(seconds + column, low.second);
        add_to(seconds + column + kAll, high.second);
      });
    });
  }

  static HWY_INLINE Real sampled_mean(const NormTile& tile, int64_t column) {
    const int64_t wanted = round_up(ceil_div(tile.rows * tile.length, kSampledShare), kAll);
    const int64_t length = std::min(wanted, tile.length);
    const int64_t rows = wanted <= length ? 1 : std::min(tile.rows, ceil_div(wanted, length));
    const V share = hn::Set(D(), tile.scale / static_cast<Real>(rows * length));
    V mean = hn::Zero(D());
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < length; i += kAll) {
        mean = hn::MulAdd(at(tile.x, {row, column, i}, length - i), share, mean);
      }
    }
    return hn::ReduceSum(D(), mean);
  }

  static HWY_FLATTEN void sum_planes(const NormTile& given, const TileSums<Real>& tables) {
    const NormTile tile = given;
    const D d;
    for (int64_t column = 0; column < tile.columns && !kGradient; ++column) {
      tables.shift[column] = sampled_mean(tile, column);
    }
    for (int64_t column = 0; column < tile.columns; ++column) {
      const V shift = hn::Set(d, tables.shift[column]);
      Sums a{hn::Zero(d), hn::Zero(d)}, b = a, c = a, e = a;
      for (int64_t row = 0; row < tile.rows; ++row) {
        Place place{row, column, 0};
        int64_t left = tile.length;
        for (; left >= 4 * kAll; left -= 4 * kAll, place.along += 4 * kAll) {
          fetch(tile, place);
          fetch(tile, place + 2 * kAll);
          add(tile, place, kAll, shift, a);
          add(tile, place + kAll, kAll, shift, b);
          add(tile, place + 2 * kAll, kAll, shift, c);
          add(tile, place + 3 * kAll, kAll, shift, e);
        }
        if (left > 0) add(tile, place, left, shift, a);
        if (left > kAll) add(tile, place + kAll, left - kAll, shift, b);
        if (left > 2 * kAll) add(tile, place + 2 * kAll, left - 2 * kAll, shift, c);
        if (left > 3 * kAll) add(tile, place + 3 * kAll, left - 3 * kAll, shift, e);
      }
      tables.first[column] = hn::ReduceSum(d, hn::Add(hn::Add(a.first, b.first), hn::Add(c.first, e.first)));
      tables.second[column] =
          hn::ReduceSum(d, hn::Add(hn::Add(a.second, b.second), hn::Add(c.second, e.second)));
    }
  }

  // Chan's update, for a forward pass.
  static void merge(const TileSums<Real>& sums, int64_t count, const NormTotals& totals, int64_t before,
                    int64_t columns) {
    const Tag<double> d;
    const auto added = static_cast<double>(count), share = added / static_cast<double>(before + count);
    const auto elements = hn::Set(d, added), weight = hn::Set(d, share);
    const auto spread = hn::Set(d, share * static_cast<double>(before));
    for (int64_t i = 0; i < columns; i += kLanes<double>) {
      auto first = load_as(d, sums.first + i), second = load_as(d, sums.second + i);
      if constexpr (!kGradient) {
        const auto mean = hn::Div(first, elements), shift = load_as(d, sums.shift + i);
        second = hn::NegMulAdd(first, mean, second);
        first = mean;
        if (before == 0) {
          hn::Store(shift, d, totals.origin + i);
        } else {
          const auto gap = hn::Add(hn::Sub(shift, hn::Load(d, totals.origin + i)),
                                   hn::Sub(mean, hn::Load(d, totals.first + i)));
          first = hn::Mul(gap, weight);
          second = hn::MulAdd(hn::Mul(gap, gap), spread, second);
        }
      }
      hn::Store(before == 0 ? first : hn::Add(first, hn::Load(d, totals.first + i)), d, totals.first + i);
      hn::Store(before == 0 ? second : hn::Add(second, hn::Load(d, totals.second + i)), d, totals.second + i);
    }
  }

  static HWY_FLATTEN void map_lines(const NormTile& given, const NormMap<Real>& given_tables) {
    const NormTile tile = given;
    const NormMap<Real> tables = given_tables;
    const bool native = machine().has_bfloat16_dot;
    by_rows<tuning::mapped_rows(sizeof(T))>(tile.rows, [&](int64_t top, int64_t rows) HWY_ATTR {
      by_pairs(tile.columns, [&](int64_t column, int64_t count) HWY_ATTR {
        Map lower =
            read_map(tables, [&](const Real* table) HWY_ATTR { return hn::Load(D(), table + column); });
        Map upper = read_map(
            tables, [&](const Real* table) HWY_ATTR { return hn::Load(D(), table + column + kAll); });
        HWY_UNROLL(4)
        for (int64_t row = 0; row < rows; ++row)
          write(tile, {top + row, 0, column}, count, lower, upper, native);
      });
    });
    if (tile.bypasses_cache) hwy::FlushStream();
  }

  static HWY_FLATTEN void map_planes(const NormTile& given, const NormMap<Real>& given_tables) {
    const NormTile tile = given;
    const NormMap<Real> tables = given_tables;
    const bool native = machine().has_bfloat16_dot;
    for (int64_t row = 0; row < tile.rows; ++row) {
      for (int64_t column = 0; column < tile.columns; ++column) {
        Map map = read_map(tables, [&](const Real* table) HWY_ATTR { return hn::Set(D(), table[column]); });
        by_pairs(tile.length, [&](int64_t first, int64_t count)
                                  HWY_ATTR { write(tile, {row, column, first}, count, map, map, native); });
      }
    }
    if (tile.bypasses_cache) hwy::FlushStream();
  }
};

template <class T>
Compute<T> read_element(const void* data, int64_t index) {
  return load_one(static_cast<const T*>(data) + index);
}

template <class T>
void write_element(Compute<T> value, void* data, int64_t index) {
  store_one(value, static_cast<T*>(data) + index);
}

template <class T, bool kGradient>
NormConfig<Compute<T>> config_of(bool planes) {
  using Own = Loops<T, kGradient>;
  using Forward = Loops<T, false>;
  return {planes ? Own::sum_planes : Own::sum_lines,
          Own::merge,
          planes ? Own::map_planes : Own::map_lines,
          planes ? Forward::map_planes : Forward::map_lines,
          read_element<T>,
          write_element<T>};
}

template <class T>
NormConfig<Compute<T>> config_of(bool planes, bool gradient) {
  return gradient ? config_of<T, true>(planes) : config_of<T, false>(planes);
}

}  // namespace

template <class Real>
NormConfig<Real> typed_norm_loops(DType dtype, bool planes, bool gradient) {
  return with_float_type(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (std::is_same_v<Compute<T>, Real>) return config_of<T>(planes, gradient);
    return NormConfig<Real>{};
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

template <class Real>
NormConfig<Real> norm_loops(DType dtype, bool planes, bool gradient) {
  return KERNELS_DISPATCH(typed_norm_loops<Real>)(dtype, planes, gradient);
}
template NormConfig<float> norm_loops(DType, bool, bool);
template NormConfig<double> norm_loops(DType, bool, bool);

}  // namespace kernels::cpu
#endif
