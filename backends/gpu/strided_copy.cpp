// The copy between any two views. It sees bytes, not dtypes, and moves them in the widest words that the
// views and the run's pointers allow.
#include <numeric>

#include "forms.hpp"
#include "passes.hpp"

namespace kernels::gpu {
namespace {

using Axis = StridedCopy::Axis;

// The bytes of an element are an axis, and a transposition splits one more.
constexpr int kMostAxes = KERNELS_MAX_RANK + 2;
constexpr int64_t kSectorBytes = 32;

// A thread gathers `lanes` words and stores them at once.
template <class Word, class IndexType, int lanes>
struct CopyWords {
  using Index = IndexType;

  int rank;
  Divisor<Index> extents[kMostAxes];
  Index from_strides[kMostAxes];
  Index to_strides[kMostAxes];
  Index lane_stride;
  const Word* from;
  Word* to;

  GPU_INLINE void operator()(Index item) const {
    Index source = 0;
    Index target = 0;
    GPU_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const Index at = extents[i].take(item);
      source += at * from_strides[i];
      target += at * to_strides[i];
    }
    Pack<Word, lanes> words;
    GPU_UNROLL
    for (int i = 0; i < lanes; ++i) words.lane[i] = from[source + i * lane_stride];
    store(to + target, words);
  }
};

// The axes in the order in which threads take them, in words.
struct Walk {
  std::array<Axis, kMostAxes> axes{};
  int rank = 0;
  int64_t lanes = 1;
  int64_t lane_stride = 0;

  std::span<const Axis> used() const { return {axes.data(), static_cast<size_t>(rank)}; }

  void pack_stores(int64_t words_per_access) {
    const auto whole = [&](const Axis& axis) { return axis.to % words_per_access == 0; };
    if (axes[0].to != 1 || axes[0].extent % words_per_access != 0) return;
    if (!std::all_of(axes.begin() + 1, axes.begin() + rank, whole)) return;
    lanes = words_per_access;
    lane_stride = axes[0].from;
    axes[0] = {axes[0].extent / lanes, axes[0].from * lanes, lanes};
  }

  // In a transposition, a few threads fill a sector of the target and the next ones move along the source.
  void coalesce_loads(int64_t word) {
    if (std::abs(axes[0].from) / lanes * word < kSectorBytes) return;
    const auto end = axes.begin() + rank;
    const auto along =
        std::find_if(axes.begin() + 1, end, [](const Axis& axis) { return std::abs(axis.from) == 1; });
    if (along == end) return;
    const Axis inner = axes[0];
    const int64_t sector = std::gcd<uint64_t, uint64_t>(inner.extent, kSectorBytes / (word * lanes));
    std::rotate(axes.begin() + 1, along, along + 1);
    std::copy_backward(axes.begin() + 2, end, end + 1);
    axes[0].extent = sector;
    axes[2] = {inner.extent / sector, inner.from * sector, inner.to * sector};
    ++rank;
  }
};

template <class Word, class Index, int lanes>
void copy_words(const Queue& queue, const Walk& walk, const void* from, void* to) {
  CopyWords<Word, Index, lanes> body{};
  int64_t items = 1;
  for (const Axis& axis : walk.used()) {
    if (axis.extent == 1) continue;
    body.extents[body.rank] = Divisor<Index>(axis.extent);
    body.from_strides[body.rank] = static_cast<Index>(axis.from);
    body.to_strides[body.rank++] = static_cast<Index>(axis.to);
    items *= axis.extent;
  }
  body.lane_stride = static_cast<Index>(walk.lane_stride);
  body.from = static_cast<const Word*>(from);
  body.to = static_cast<Word*>(to);
  launch(queue, items, body);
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
  if (alignment_of({to}) == kAccessBytes) walk.pack_stores(kAccessBytes / word);
  walk.coalesce_loads(word);

  with_word(word, [&](auto word_type) {
    with_index(fits_narrow({from_span + 1, to_span + 1}), [&](auto index) {
      using Word = decltype(word_type);
      if (walk.lanes == 1) return copy_words<Word, decltype(index), 1>(queue, walk, from, to);
      copy_words<Word, decltype(index), kAccessBytes / sizeof(Word)>(queue, walk, from, to);
    });
  });
}

}  // namespace kernels::gpu
