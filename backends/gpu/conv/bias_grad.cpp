// The first stage of a bias's gradient.
#include "conv/conv.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct SumChannels {
  using Index = typename Traits::Index;
  using Sum = typename Traits::Sum;
  using T = typename Traits::Element;

  ChannelWalk<Traits> walk;
  bool aligned;
  Index channels;
  const T* gradient;
  Real<T>* partials;  // null with one part
  T* out;

  GPU_INLINE void write(Index part, Index channel, Sum sum) const {
    if (partials) {
      partials[part * channels + channel] = static_cast<Real<T>>(sum);
    } else {
      out[channel] = convert<T>(sum);
    }
  }

  GPU_INLINE void operator()(Index item) const {
    const auto share = walk.locate(item);
    Pack<typename Traits::Total, Traits::kLanes> sums{};
    walk.for_each_pack(
        share, [&](Index offset) { return load<Traits::kLanes>(gradient + offset, aligned); },
        [&](const Pack<T, Traits::kLanes>& values, Index) {
          GPU_UNROLL
          for (int k = 0; k < Traits::kLanes; ++k) sums.lane[k] += convert<Sum>(values.lane[k]);
        });
    Sum total = 0;
    GPU_UNROLL
    for (int k = 0; k < Traits::kLanes; ++k) {
      if (walk.lanes_are_channels()) write(share.part, walk.channel(share, k), sums.lane[k]);
      total += sums.lane[k];
    }
    if (!walk.lanes_are_channels()) write(share.part, share.strand, total);
  }
};

}  // namespace

BiasGrad::BiasGrad(const Problem& problem)
    : shape_(problem.input(0), problem.layout()),
      sums_(problem.dtype(), shape_.channels, 1, shape_.strands(shape_.lanes(problem.dtype())),
            shape_.terms(), problem.raw().workspace_limit) {}

void BiasGrad::run(const Run& run) const {
  const DType dtype = run.problem().dtype();
  const bool narrow = fits_narrow({shape_.elements()}) && shape_.terms() / sums_.parts() <= kLongestFloatSum;
  with_traits<Single>(dtype, narrow, shape_.has_packs(dtype), [&](auto traits) {
    using Traits = decltype(traits);
    using T = typename Traits::Element;
    const ChannelWalk<Traits> walk(shape_, sums_.parts());
    launch(Queue::of(run), walk.items(),
           SumChannels<Traits>{walk, alignment_of({run.input(0)}) == kAccessBytes,
                               static_cast<typename Traits::Index>(shape_.channels), run.input<T>(0),
                               sums_.parts() > 1 ? run.workspace<Real<T>>() : nullptr, run.output<T>(0)});
  });
  sums_.finish(Queue::of(run), run.workspace(), run.output(0));
}

}  // namespace kernels::gpu
