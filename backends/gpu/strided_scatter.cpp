// The gradient of a slice, as a gather, so that each output is written once.
#include "forms.hpp"
#include "passes.hpp"

namespace kernels::gpu {
namespace {

using Axis = StridedScatter::Axis;

constexpr int kMostAxes = KERNELS_MAX_RANK + 1;

template <class Index>
struct Selection {
  Divisor<Index> extent;
  Divisor<Index> step;
  Index first;
  Index count;
  Index value_stride;

  // Moves `offset` to the value that goes to `at`, if there is one.
  GPU_INLINE bool select(Index at, Index& offset) const {
    Index value = at - first;
    if (value < 0 || step.take(value) != 0 || value >= count) return false;
    offset += value * value_stride;
    return true;
  }
};

template <class Word, class IndexType, int lanes>
struct FillSlice {
  using Index = IndexType;

  int rank;
  Selection<Index> axes[kMostAxes];
  const Word* values;
  Word* out;

  GPU_INLINE void operator()(Index item) const {
    Index rest = item * lanes;
    const Index column = axes[0].extent.take(rest);
    Index row = 0;
    bool selected = true;
    GPU_NO_UNROLL
    for (int i = 1; selected && i < rank; ++i) selected = axes[i].select(axes[i].extent.take(rest), row);
    Pack<Word, lanes> words{};
    GPU_UNROLL
    for (int i = 0; i < lanes; ++i) {
      Index offset = row;
      if (selected && axes[0].select(column + i, offset)) words.lane[i] = values[offset];
    }
    store(out + item * lanes, words);
  }
};

template <class Word, class Index, int lanes>
void fill_slice(const Queue& queue, std::span<const Axis> axes, int64_t words, const void* values,
                void* out) {
  FillSlice<Word, Index, lanes> body{};
  for (const Axis& axis : axes) {
    body.axes[body.rank++] = {Divisor<Index>(axis.extent), Divisor<Index>(axis.step),
                              static_cast<Index>(axis.first), static_cast<Index>(axis.count),
                              static_cast<Index>(axis.value_stride)};
  }
  body.values = static_cast<const Word*>(values);
  body.out = static_cast<Word*>(out);
  launch(queue, words / lanes, body);
}

}  // namespace

StridedScatter::StridedScatter(const Problem& problem) {
  auto stride = static_cast<int64_t>(size_of(problem.dtype()));
  axes_.push_back({stride, 0, 1, stride, 1});
  for (int i = problem.output(0).ndim - 1; i >= 0; --i) {
    const int64_t count = problem.input(0).shape[i];
    Axis axis{problem.output(0).shape[i], problem.ints("starts")[i], count > 1 ? problem.ints("steps")[i] : 1,
              count, stride};
    if (axis.step < 0) {
      value_offset_ += (count - 1) * stride;
      axis = {axis.extent, axis.first + (count - 1) * axis.step, -axis.step, count, -stride};
    }
    stride *= count;
    Axis& inner = axes_.back();
    if (inner.count == inner.extent && inner.value_stride > 0 && axis.step == 1 && axis.value_stride > 0) {
      inner = {axis.extent * inner.extent, axis.first * inner.extent, 1, count * inner.extent,
               inner.value_stride};
    } else if (axis.extent > 1) {
      axes_.push_back(axis);
    }
  }
}

void StridedScatter::run(const Run& run) const {
  const void* const values = run.input<char>(0) + value_offset_;
  void* const out = run.output(0);
  const Axis& bytes = axes_[0];
  const int64_t word =
      common_alignment(bytes.extent | bytes.first | bytes.count | alignment_of({values, out}));

  std::array<Axis, kMostAxes> in_words{};
  size_t rank = 0;
  if (bytes.extent > word || axes_.size() == 1) {
    in_words[rank++] = {bytes.extent / word, bytes.first / word, 1, bytes.count / word, 1};
  }
  int64_t words = bytes.extent / word;
  for (const Axis& axis : std::span(axes_).subspan(1)) {
    in_words[rank++] = {axis.extent, axis.first, axis.step, axis.count, axis.value_stride / word};
    words *= axis.extent;
  }
  const std::span<const Axis> axes(in_words.data(), rank);
  const bool packed = axes[0].extent * word % kAccessBytes == 0 && alignment_of({out}) == kAccessBytes;

  with_word(word, [&](auto word_type) {
    using Word = decltype(word_type);
    const Queue queue = Queue::of(run);
    if (!fits_narrow({words})) return fill_slice<Word, int64_t, 1>(queue, axes, words, values, out);
    if (!packed) return fill_slice<Word, int32_t, 1>(queue, axes, words, values, out);
    fill_slice<Word, int32_t, kAccessBytes / sizeof(Word)>(queue, axes, words, values, out);
  });
}

}  // namespace kernels::gpu
