// The copy between any two views. It sees bytes, not dtypes, and moves them in the widest words that the
// views and the run's pointers allow.
#include <numeric>
#include <utility>

#include "copy/copy.hpp"
#include "copy/lanes.hpp"

namespace kernels::gpu {
namespace {

using Axis = StridedCopy::Axis;

// The bytes of an element are an axis, and a transposition splits one more.
constexpr int kMostAxes = KERNELS_MAX_RANK + 2;

// A thread gathers `lanes` words. If `packed`, it stores them at once.
template <class Word, class IndexType, int lanes, bool packed>
struct CopyWords {
  using Index = IndexType;

  int rank;
  Divisor<Index> extents[kMostAxes];
  Index from_strides[kMostAxes];
  Index to_strides[kMostAxes];
  int lane_axis;
  Index lane_extent;
  Index lane_distance;
  Index lane_from;
  Index lane_to;
  const Word* from;
  Word* to;

  GPU_INLINE void operator()(Index item) const {
    Index source = 0;
    Index target = 0;
    Index left = lane_extent;
    GPU_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const Index at = extents[i].take(item);
      source += at * from_strides[i];
      target += at * to_strides[i];
      if (i == lane_axis) left -= at;
    }
    const auto has = [&](int lane) { return packed || lane * lane_distance < left; };
    Pack<Word, lanes> words{};
    GPU_UNROLL
    for (int i = 0; i < lanes; ++i) {
      if (has(i)) words.lane[i] = from[source + i * lane_from];
    }
    if constexpr (packed) {
      store(to + target, words);
    } else {
      GPU_UNROLL
      for (int i = 0; i < lanes; ++i) {
        if (has(i)) to[target + i * lane_to] = words.lane[i];
      }
    }
  }
};

// The axes in the order in which threads take them, in words.
struct Walk {
  std::array<Axis, kMostAxes> axes{};
  int rank = 0;
  bool packed = false;
  bool lanes_are_neighbours = false;  // in the source, along axis 1
  int64_t packed_stride = 0;          // between the sources of a pack's words

  std::span<const Axis> used() const { return {axes.data(), static_cast<size_t>(rank)}; }

  // In a transposition, a few threads fill a sector of the target and the next ones move along the source.
  void transpose(int64_t word, int64_t spread, bool aligned) {
    if (std::abs(axes[0].from) * word < kSectorBytes) return;
    const auto end = axes.begin() + rank;
    const auto along =
        std::find_if(axes.begin() + 1, end, [](const Axis& axis) { return std::abs(axis.from) == 1; });
    if (along == end) return;

    const int64_t lanes = kAccessBytes / word;
    packed = aligned && axes[0].to == 1 && axes[0].extent % lanes == 0 &&
             std::all_of(axes.begin() + 1, end, [&](const Axis& axis) { return axis.to % lanes == 0; });
    if (packed) {
      packed_stride = axes[0].from;
      axes[0] = {axes[0].extent / lanes, axes[0].from * lanes, lanes};
    }
    const Axis inner = axes[0];
    const int64_t sector =
        std::gcd<uint64_t, uint64_t>(inner.extent, kSectorBytes / (packed ? kAccessBytes : word));
    std::rotate(axes.begin() + 1, along, along + 1);
    // Where rows are no whole number of sectors, threads stay along the target, and each takes neighbours of
    // the source.
    if (!packed && sector * word < kAccessBytes && axes[1].extent % spread == 0) {
      std::copy_backward(axes.begin() + 1, end, end + 1);
      axes[1].extent = spread;
      axes[2] = {axes[2].extent / spread, axes[2].from * spread, axes[2].to * spread};
      lanes_are_neighbours = true;
      return void(++rank);
    }
    std::copy_backward(axes.begin() + 2, end, end + 1);
    axes[0].extent = sector;
    axes[2] = {inner.extent / sector, inner.from * sector, inner.to * sector};
    ++rank;
  }
};

template <class Word, class Index, bool packed>
void copy_words(const Queue& queue, Walk walk, const void* from, void* to) {
  constexpr int kLanes = packed ? kAccessBytes / sizeof(Word) : kSpreadWords<Word>;
  CopyWords<Word, Index, kLanes, packed> functor{.lane_axis = -1,
                                                 .lane_from = static_cast<Index>(walk.packed_stride),
                                                 .from = static_cast<const Word*>(from),
                                                 .to = static_cast<Word*>(to)};
  const LaneAxis lanes = packed                      ? LaneAxis{-1, 0}
                         : walk.lanes_are_neighbours ? LaneAxis{1, 1}
                                                     : LaneAxis::of(walk.used(), kLanes);
  if (!packed) {
    Axis& axis = walk.axes[lanes.axis];
    functor.lane_extent = static_cast<Index>(std::exchange(axis.extent, lanes.distance));
    functor.lane_distance = static_cast<Index>(lanes.distance);
    functor.lane_from = static_cast<Index>(lanes.distance * axis.from);
    functor.lane_to = static_cast<Index>(lanes.distance * axis.to);
  }
  int64_t items = 1;
  for (int i = 0; i < walk.rank; ++i) {
    const Axis& axis = walk.axes[i];
    if (axis.extent == 1) continue;
    if (i == lanes.axis) functor.lane_axis = functor.rank;
    functor.extents[functor.rank] = Divisor<Index>(axis.extent);
    functor.from_strides[functor.rank] = static_cast<Index>(axis.from);
    functor.to_strides[functor.rank++] = static_cast<Index>(axis.to);
    items *= axis.extent;
  }
  launch(queue, items, functor);
}

}  // namespace

StridedCopy::StridedCopy(const Problem& problem)
    : StridedCopy(plugin::shape_of(problem.input(0)), plugin::strides_of(problem.input(0)),
                  plugin::strides_of(problem.output(0)), size_of(problem.dtype())) {}

StridedCopy::StridedCopy(std::span<const int64_t> shape, std::span<const int64_t> from,
                         std::span<const int64_t> to, size_t element_bytes) {
  const auto bytes = static_cast<int64_t>(element_bytes);
  std::vector<Axis> sorted;
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 1) continue;
    Axis axis{shape[i], from[i] * bytes, to[i] * bytes};
    if (axis.to < 0) {
      from_offset_ += (axis.extent - 1) * axis.from;
      to_offset_ += (axis.extent - 1) * axis.to;
      axis = {axis.extent, -axis.from, -axis.to};
    }
    sorted.push_back(axis);
  }
  std::sort(sorted.begin(), sorted.end(), [](const Axis& a, const Axis& b) { return a.to < b.to; });
  axes_.push_back({bytes, 1, 1});
  for (const Axis& axis : sorted) {
    Axis& inner = axes_.back();
    if (axis.from == __int128_t{inner.from} * inner.extent &&
        axis.to == __int128_t{inner.to} * inner.extent) {
      inner.extent *= axis.extent;
    } else {
      axes_.push_back(axis);
    }
  }
}

StridedCopy StridedCopy::transposition(int64_t count, int64_t rows, int64_t columns, size_t element_bytes) {
  const int64_t shape[] = {count, rows, columns};
  const int64_t from[] = {rows * columns, columns, 1};
  const int64_t to[] = {rows * columns, 1, rows};
  return {shape, from, to, element_bytes};
}

void StridedCopy::operator()(const Queue& queue, const void* from, void* to) const {
  from = static_cast<const char*>(from) + from_offset_;
  to = static_cast<char*>(to) + to_offset_;
  const auto outer = std::span(axes_).subspan(1);
  int64_t bits = axes_[0].extent | alignment_of({from, to});
  for (const Axis& axis : outer) bits |= axis.from | axis.to;
  const int64_t word = common_alignment(bits);

  Walk walk;
  if (axes_[0].extent > word || outer.empty()) walk.axes[walk.rank++] = {axes_[0].extent / word, 1, 1};
  for (const Axis& axis : outer) walk.axes[walk.rank++] = {axis.extent, axis.from / word, axis.to / word};
  int64_t from_span = 0;
  int64_t to_span = 0;
  for (const Axis& axis : walk.used()) {
    from_span += (axis.extent - 1) * std::abs(axis.from);
    to_span += (axis.extent - 1) * axis.to;
  }

  with_word(word, [&](auto word_type) {
    using Word = decltype(word_type);
    walk.transpose(word, kSpreadWords<Word>, alignment_of({to}) == kAccessBytes);
    with_index(fits_narrow({from_span + 1, to_span + 1}), [&](auto index) {
      if (walk.packed) return copy_words<Word, decltype(index), true>(queue, walk, from, to);
      copy_words<Word, decltype(index), false>(queue, walk, from, to);
    });
  });
}

}  // namespace kernels::gpu
