// The tensors that a program reads and writes. The elements that it works on are numbered in one order, and a
// *stream* turns such a position into an address. Each stream joins its own axes, so a dense one needs no
// division.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

struct Stream {
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  // `innermost_first` has an entry for each axis of the positions.
  Stream(DType type, std::span<const Axis> innermost_first);

  // Whether each pack of positions has neighbouring elements, at a multiple of their count.
  bool has_packs(int64_t lanes) const;
  // Whether each pack of positions has one element.
  bool repeats_in_packs(int64_t lanes) const { return axes[0].stride == 0 && divides(lanes); }
  int64_t span() const;

  DType dtype;
  std::vector<Axis> axes;

 private:
  bool divides(int64_t lanes) const { return axes.size() == 1 || axes[0].extent % lanes == 0; }
};

// What a program's kernel is compiled with. A thread has `packs` packs of `lanes` neighbouring positions.
template <class NumberType, class IndexType, int lanes, int packs>
struct ProgramTraits {
  using Number = NumberType;
  using Index = IndexType;
  using Values = Pack<Pack<Number, lanes>, packs>;

  static constexpr int kLanes = lanes;
  static constexpr int kPacks = packs;
  // With 64-bit indices, it serves any dtype and the largest programs. The other kernels have small
  // parameters.
  static constexpr bool kIsGeneral = sizeof(Index) == 8;
  static constexpr size_t kMostStreams = kIsGeneral ? 27 : 8;
  static constexpr size_t kMostAxes = kIsGeneral ? 64 : 20;
  // The sizes of the elements that it can read and write.
  static constexpr bool kHas16Bits = lanes == 1 || lanes == 8;
  static constexpr bool kHas32Bits = lanes != 2;
  static constexpr bool kHas64Bits = sizeof(Number) == 8;
};

// Whether a kernel with these traits can hold the streams, and reach all their elements.
template <class Traits>
bool fits(std::span<const Stream> streams, int64_t positions) {
  size_t axes = 0;
  for (const Stream& stream : streams) {
    axes += stream.axes.size();
    positions = std::max(positions, stream.span());
  }
  return streams.size() <= Traits::kMostStreams && axes <= Traits::kMostAxes &&
         (Traits::kIsGeneral || fits_narrow({positions}));
}

inline constexpr const char* kTooManyAxes =
    "needs tensors that have at most 64 axes between them, once those that continue each other are joined";

// The packs of one thread. A pack that it lacks has the position of another, and is never written.
template <class Traits>
struct Positions {
  typename Traits::Index first[Traits::kPacks];
  typename Traits::Index last;  // no lane goes beyond this position
  int count;
  bool has_whole_packs;
};

// The streams of one run, as a kernel takes them.
template <class Traits>
class BoundStreams {
 public:
  using Index = typename Traits::Index;
  using Number = typename Traits::Number;
  using Values = typename Traits::Values;
  static constexpr int kLanes = Traits::kLanes, kPacks = Traits::kPacks;

  BoundStreams(std::span<const Stream> streams, std::span<const void* const> data) {
    for (size_t i = 0, next = 0; i < streams.size(); ++i) {
      const Stream& stream = streams[i];
      const Access access =
          stream.has_packs(kLanes) && (kLanes == 1 || alignment_of({data[i]}) == kAccessBytes) ? Access::packs
          : stream.repeats_in_packs(kLanes) ? Access::repeated
                                            : Access::elements;
      bound_[i] = {const_cast<void*>(data[i]),
                   stream.dtype,
                   access,
                   static_cast<uint8_t>(next),
                   static_cast<uint8_t>(next + stream.axes.size() - 1),
                   1};
      for (const Stream::Axis& axis : stream.axes)
        axes_[next++] = {Divisor<Index>(axis.extent), static_cast<Index>(axis.stride)};
    }
  }

  GPU_INLINE Values read(int stream, const Positions<Traits>& at) const {
    Values values;
    with_element(bound_[stream].dtype,
                 [&](auto element) { values = read_as<decltype(element)>(bound_[stream], at); });
    return values;
  }

  GPU_INLINE void write(int stream, const Positions<Traits>& at, const Values& values) const {
    with_element(bound_[stream].dtype,
                 [&](auto element) { write_as<decltype(element)>(bound_[stream], at, values); });
  }

  // For the few results of a sum, which may have any float dtype.
  GPU_INLINE void write_one(int stream, Index position, Number value) const {
    const Bound& bound = bound_[stream];
    const Index offset = offsets<1>(bound, {{position}}).lane[0];
    if (bound.dtype == DType::float16) static_cast<__half*>(bound.data)[offset] = convert<__half>(value);
    if (bound.dtype == DType::bfloat16)
      static_cast<__nv_bfloat16*>(bound.data)[offset] = convert<__nv_bfloat16>(value);
    if (bound.dtype == DType::float32) static_cast<float*>(bound.data)[offset] = convert<float>(value);
    if (Traits::kHas64Bits && bound.dtype == DType::float64) static_cast<double*>(bound.data)[offset] = value;
  }

 private:
  enum class Access : uint8_t { packs, repeated, elements };

  struct Bound {
    void* data;
    DType dtype;
    Access access;
    uint8_t first_axis, last_axis;
    // Always 1. The compiler cannot know that, and so does not keep every lane's position in a register.
    uint8_t lane_step;
  };
  struct Axis {
    Divisor<Index> extent;
    Index stride;
  };

  template <class Visit>
  GPU_INLINE static void with_element(DType dtype, const Visit& visit) {
    if constexpr (Traits::kHas16Bits) {
      if (dtype == DType::float16) return visit(__half{});
      if (dtype == DType::bfloat16) return visit(__nv_bfloat16{});
    }
    if constexpr (Traits::kHas32Bits && Traits::kHas64Bits) {
      if (dtype == DType::float32) return visit(float{});
    }
    visit(Number{});
  }

  template <int count>
  GPU_INLINE Pack<Index, count> offsets(const Bound& bound, Pack<Index, count> rest) const {
    Pack<Index, count> found{};
    GPU_NO_UNROLL
    for (int axis = bound.first_axis; axis < bound.last_axis; ++axis) {
      GPU_UNROLL
      for (int i = 0; i < count; ++i)
        found.lane[i] += axes_[axis].extent.take(rest.lane[i]) * axes_[axis].stride;
    }
    GPU_UNROLL
    for (int i = 0; i < count; ++i) found.lane[i] += rest.lane[i] * axes_[bound.last_axis].stride;
    return found;
  }

  GPU_INLINE Pack<Index, kPacks> pack_offsets(const Bound& bound, const Positions<Traits>& at) const {
    Pack<Index, kPacks> firsts;
    GPU_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) firsts.lane[pack] = at.first[pack];
    return offsets(bound, firsts);
  }

  GPU_INLINE Pack<Index, kLanes> lane_offsets(const Bound& bound, Index first, Index last) const {
    Pack<Index, kLanes> positions;
    GPU_UNROLL
    for (int i = 0; i < kLanes; ++i) positions.lane[i] = least<Index>(first + i * bound.lane_step, last);
    return offsets(bound, positions);
  }

  // Each branch issues all its loads before it waits for the first.
  template <class T>
  GPU_INLINE Values read_as(const Bound& bound, const Positions<Traits>& at) const {
    const auto* data = static_cast<const T*>(bound.data);
    Values values;
    if (kLanes == 1 || (bound.access == Access::packs && at.has_whole_packs)) {
      const auto starts = pack_offsets(bound, at);
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack)
        values.lane[pack] = convert<Number>(load<kLanes>(data + starts.lane[pack]));
    } else if (bound.access == Access::repeated) {
      const auto starts = pack_offsets(bound, at);
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack)
        values.lane[pack] = filled<kLanes>(convert<Number>(data[starts.lane[pack]]));
    } else {
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        const auto each = lane_offsets(bound, at.first[pack], at.last);
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) values.lane[pack].lane[i] = convert<Number>(data[each.lane[i]]);
      }
    }
    return values;
  }

  template <class T>
  GPU_INLINE void write_as(const Bound& bound, const Positions<Traits>& at, const Values& values) const {
    auto* data = static_cast<T*>(bound.data);
    if (kLanes == 1 || (bound.access == Access::packs && at.has_whole_packs)) {
      const auto starts = pack_offsets(bound, at);
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        if (pack < at.count) store(data + starts.lane[pack], convert<T>(values.lane[pack]));
      }
    } else {
      GPU_UNROLL
      for (int pack = 0; pack < kPacks; ++pack) {
        const auto each = lane_offsets(bound, at.first[pack], at.last);
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          if (pack < at.count && at.first[pack] + i * bound.lane_step <= at.last)
            data[each.lane[i]] = convert<T>(values.lane[pack].lane[i]);
        }
      }
    }
  }

  Bound bound_[Traits::kMostStreams]{};
  Axis axes_[Traits::kMostAxes]{};
};

}  // namespace kernels::gpu
