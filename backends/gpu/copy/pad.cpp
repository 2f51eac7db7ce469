// Padding, and its gradient. Both are gathers.
#include "common/thread_mapping.hpp"
#include "copy/copy.hpp"
#include "copy/lanes.hpp"

namespace kernels::gpu {
namespace {

using plugin::Border;
using plugin::PaddedAxis;

template <class Index>
PaddedAxis<Index> with_index_type(const PaddedAxis<>& axis) {
  return {static_cast<Index>(axis.in), static_cast<Index>(axis.before), static_cast<Index>(axis.after)};
}

// A block writes a run of words, which its threads take in turn.
template <class Word, class IndexType>
struct PadWords {
  using Index = IndexType;
  static constexpr int kWords = kSpreadWords<Word>, kPerBlock = kWords * kBlockThreads;

  struct Axis {
    Divisor<Index> extent;
    PaddedAxis<Index> padded;
    Index stride;
  };

  int rank;
  Border border;
  int element_bytes;
  Index words;
  const Word* from;
  Word* to;
  const uint8_t* constant;
  Axis axes[KERNELS_MAX_RANK + 1];

  GPU_INLINE Word constant_at(Index position) const {
    Word word{};
    if (constant == nullptr) return word;
    uint8_t bytes[sizeof word];
    GPU_UNROLL
    for (size_t i = 0; i < sizeof word; ++i)
      bytes[i] = constant[(position * sizeof word + i) & (element_bytes - 1)];
    memcpy(&word, bytes, sizeof word);
    return word;
  }

  GPU_INLINE void operator()(Index item) const {
    const Index first = item / kBlockThreads * kPerBlock + item % kBlockThreads;
    Index rest[kWords], sources[kWords]{};
    GPU_UNROLL
    for (int i = 0; i < kWords; ++i) rest[i] = least<Index>(first + i * kBlockThreads, words - 1);
    GPU_NO_UNROLL
    for (int number = 0; number < rank; ++number) {
      const Axis& axis = axes[number];
      GPU_UNROLL
      for (int i = 0; i < kWords; ++i) {
        const Index at = axis.padded.source(axis.extent.take(rest[i]), border);
        sources[i] = (at | sources[i]) < 0 ? -1 : sources[i] + at * axis.stride;
      }
    }
    Word found[kWords];
    GPU_UNROLL
    for (int i = 0; i < kWords; ++i) found[i] = from[most<Index>(sources[i], 0)];
    GPU_UNROLL
    for (int i = 0; i < kWords; ++i) {
      const Index position = first + i * kBlockThreads;
      if (position < words) to[position] = sources[i] < 0 ? constant_at(position) : found[i];
    }
  }
};

template <class Traits>
struct FoldPadding {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;

  // The positions of the padded tensor that hold one input: its own, and its copies on either side.
  struct Holders {
    Index own;
    typename PaddedAxis<Index>::Positions before, after;

    GPU_INLINE Holders(const PaddedAxis<Index>& axis, Index at, Border border)
        : own(axis.before + at),
          before(axis.copies(at, border, false)),
          after(axis.copies(at, border, true)) {}
    GPU_INLINE Index count() const { return 1 + before.count + after.count; }
    GPU_INLINE Index operator[](Index i) const {
      if (i == 0) return own;
      return i <= before.count ? before.start + (i - 1) * before.step
                               : after.start + (i - 1 - before.count) * after.step;
    }
  };

  ThreadMapping<Traits> mapping;
  Divisor<Index> columns, rows;
  PaddedAxis<Index> depth, height, width;
  Border border;
  const T* out_grad;
  T* x_grad;

  GPU_INLINE void operator()(Index item) const {
    const auto place = mapping.locate(item);
    Index layer = place.position;
    const Index column = columns.take(layer), row = rows.take(layer);
    const auto padded = mapping.channels(place, depth.out() * height.out() * width.out());
    const auto term = [&](Index z, Index y, Index x) {
      return padded.load(out_grad, (z * height.out() + y) * width.out() + x);
    };
    const auto own = term(depth.before + layer, height.before + row, width.before + column);
    const auto plain = mapping.channels(place, depth.in * height.in * width.in);
    const auto is_far_inside = [](const PaddedAxis<Index>& axis, Index at) {
      const Index margin = most(axis.before, axis.after);
      return margin == 0 || (at > margin && at < axis.in - 1 - margin);
    };
    if (is_far_inside(depth, layer) && is_far_inside(height, row) && is_far_inside(width, column))
      return plain.store(x_grad, place.position, own);

    const Holders zs(depth, layer, border), ys(height, row, border), xs(width, column, border);
    Pack<typename Traits::Total, Traits::kLanes> totals{};
    const auto add = [&](const Pack<T, Traits::kLanes>& values) {
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i)
        totals.lane[i] += convert<typename Traits::Sum>(values.lane[i]);
    };
    add(own);
    GPU_NO_UNROLL
    for (Index z = 0; z < zs.count(); ++z) {
      GPU_NO_UNROLL
      for (Index y = 0; y < ys.count(); ++y) {
        GPU_NO_UNROLL
        for (Index x = z + y == 0 ? 1 : 0; x < xs.count(); ++x) add(term(zs[z], ys[y], xs[x]));
      }
    }
    plain.store(x_grad, place.position, convert<T>(convert<typename Traits::Sum>(totals)));
  }
};

}  // namespace

PadCopy::PadCopy(const Problem& problem) {
  const plugin::Padding padding(problem);
  border_ = padding.border;
  axes_ = padding.in_bytes(static_cast<int64_t>(size_of(problem.dtype())));
}

void PadCopy::run(const Run& run) const {
  const int64_t word = common_alignment(axes_[0].in | alignment_of({run.input(0), run.output(0)}));
  const auto element_bytes = static_cast<int>(size_of(run.problem().dtype()));
  const int64_t words = plugin::element_count(run.problem().output(0)) * element_bytes / word;
  with_word(word, [&]<class Word>(Word) {
    with_index(fits_narrow({words}), [&]<class Index>(Index) {
      using Functor = PadWords<Word, Index>;
      Functor functor{0,
                      border_,
                      element_bytes,
                      static_cast<Index>(words),
                      run.input<Word>(0),
                      run.output<Word>(0),
                      run.input<uint8_t>(1)};
      int64_t stride = 1;
      for (size_t i = 0; i < axes_.size(); ++i) {
        const PaddedAxis<> axis = i == 0 ? PaddedAxis<>{axes_[0].in / word} : axes_[i];
        if (axis.out() > 1)
          functor.axes[functor.rank++] = {Divisor<Index>(axis.out()), with_index_type<Index>(axis),
                                          static_cast<Index>(stride)};
        stride *= axis.in;
      }
      launch(Queue::of(run), ceil_divide(words, Functor::kPerBlock) * kBlockThreads, functor);
    });
  });
}

void PadFold::run(const Run& run) const {
  const Problem problem = run.problem();
  std::array<PaddedAxis<>, 3> axes{};
  std::ranges::copy_backward(padding_.axes, axes.end());
  double most_terms = 1;
  for (const PaddedAxis<>& axis : axes)
    most_terms *= padding_.border == Border::reflect ? 3 : static_cast<double>(1 + axis.before + axis.after);
  const int64_t batch = problem.input(0).shape[0], channels = problem.input(0).shape[1];
  const bool narrow =
      fits_narrow({plugin::element_count(problem.input(0))}) && most_terms <= kLongestFloatSum;
  const bool packed =
      problem.layout() == Layout::NHWC && can_pack(problem.dtype(), channels, {run.input(0), run.output(0)});
  with_traits<Spread>(problem.dtype(), narrow, packed, [&]<class Traits>(Traits) {
    using Index = typename Traits::Index;
    using T = typename Traits::Element;
    const ThreadMapping<Traits> mapping(Planes::merged(batch, channels, problem.layout()),
                                        axes[0].in * axes[1].in * axes[2].in);
    launch(Queue::of(run), mapping.items(),
           FoldPadding<Traits>{mapping, Divisor<Index>(axes[2].in), Divisor<Index>(axes[1].in),
                               with_index_type<Index>(axes[0]), with_index_type<Index>(axes[1]),
                               with_index_type<Index>(axes[2]), padding_.border, run.input<T>(0),
                               run.output<T>(0)});
  });
}

}  // namespace kernels::gpu
