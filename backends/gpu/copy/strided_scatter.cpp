// The gradient of a slice, as a gather, so that each output is written once.
#include "copy/copy.hpp"
#include "copy/lanes.hpp"

namespace kernels::gpu {
namespace {

using Axis = StridedScatter::Axis;

constexpr int kMostAxes = KERNELS_MAX_RANK + 1;

template <class Index>
struct Selection {
  Divisor<Index> threads;
  Divisor<Index> step;
  Index first;
  Index count;
  Index value_stride;
  Index out_stride;

  // Moves `offset` to the value that goes to `at`, if there is one.
  GPU_INLINE bool select(Index at, Index& offset) const {
    Index value = at - first;
    if (value < 0 || step.take(value) != 0 || value >= count) return false;
    offset += value * value_stride;
    return true;
  }
};

template <class Word, class IndexType>
struct FillSlice {
  using Index = IndexType;
  static constexpr int kLanes = kSpreadWords<Word>;

  int rank;
  Selection<Index> axes[kMostAxes];
  int lane_axis;
  Index lane_extent;
  const Word* values;
  Word* out;

  GPU_INLINE void operator()(Index item) const {
    Index source = 0;
    Index target = 0;
    Index first = 0;
    bool selected = true;
    GPU_NO_UNROLL
    for (int i = 0; i < rank; ++i) {
      const Index at = axes[i].threads.take(item);
      if (i == lane_axis) {
        first = at;
      } else {
        target += at * axes[i].out_stride;
        selected = selected && axes[i].select(at, source);
      }
    }
    const Selection<Index> along = axes[lane_axis];
    const auto at = [&](int lane) { return first + lane * along.threads.value(); };
    Pack<Word, kLanes> words{};
    GPU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      Index offset = source;
      if (selected && along.select(at(i), offset)) words.lane[i] = values[offset];
    }
    GPU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      if (at(i) < lane_extent) out[target + at(i) * along.out_stride] = words.lane[i];
    }
  }
};

template <class Word, class Index>
void fill_slice(const Queue& queue, std::span<const Axis> axes, const void* values, void* out) {
  const LaneAxis lanes = LaneAxis::of(axes, kSpreadWords<Word>);
  FillSlice<Word, Index> functor{.lane_axis = lanes.axis,
                                 .lane_extent = static_cast<Index>(axes[lanes.axis].extent),
                                 .values = static_cast<const Word*>(values),
                                 .out = static_cast<Word*>(out)};
  int64_t items = 1;
  int64_t out_stride = 1;
  for (const Axis& axis : axes) {
    const int64_t threads = functor.rank == lanes.axis ? lanes.distance : axis.extent;
    functor.axes[functor.rank++] = {Divisor<Index>(threads),
                                    Divisor<Index>(axis.step),
                                    static_cast<Index>(axis.first),
                                    static_cast<Index>(axis.count),
                                    static_cast<Index>(axis.value_stride),
                                    static_cast<Index>(out_stride)};
    items *= threads;
    out_stride *= axis.extent;
  }
  launch(queue, items, functor);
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

  with_word(word, [&](auto word_type) {
    with_index(fits_narrow({words}), [&](auto index) {
      fill_slice<decltype(word_type), decltype(index)>(Queue::of(run), axes, values, out);
    });
  });
}

}  // namespace kernels::gpu
