// The first stage of both directions: the moments of each channel. They are summed in float64 around a centre
// that lies among the data, so the variance survives a distant mean, and no square of a float32 overflows.
#include "norm/stages.hpp"

namespace kernels::gpu {
namespace {

constexpr int64_t kFewestPacksPerSharer = 4;

template <class Traits>
struct SumChannelMoments {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Total = std::conditional_t<std::is_same_v<T, double>, CompensatedSum, double>;
  using Share = typename ChannelWalk<Traits>::Share;
  static constexpr int kLanes = Traits::kLanes;

  struct Fetched {
    Pack<T, kLanes> x;
    Pack<T, kLanes> y_grad;
  };

  ChannelWalk<Traits> walk;
  SetIndex<Index> sets;
  Divisor<Index> sharers;
  Index samples;
  Index channels;
  bool aligned;
  int centre_step;
  const Real<T>* centres;
  const T* x;
  const T* y_grad;
  Moments* sums;  // [parts, samples, channels]

  GPU_INLINE Pack<Moments, kLanes> sum_share(const Share& share) const {
    double centre[kLanes];
    walk.by_channel(share, centre, [&](Index channel) -> double {
      const Index set = sets.set_of(share.sample, channel);
      return centres ? centres[int64_t{set} * centre_step] : convert<Real<T>>(x[sets.first_element(set)]);
    });
    Total first[kLanes]{}, second[kLanes]{};
    walk.for_each_pack(
        share,
        [&](Index offset) {
          return Fetched{load<kLanes>(x + offset, aligned),
                         y_grad ? load<kLanes>(y_grad + offset, aligned) : Pack<T, kLanes>{}};
        },
        [&](const Fetched& fetched, Index) {
          GPU_UNROLL
          for (int k = 0; k < kLanes; ++k) {
            const double centred = convert<double>(fetched.x.lane[k]) - centre[k];
            const double factor = y_grad ? convert<double>(fetched.y_grad.lane[k]) : centred;
            first[k] += factor;
            second[k] += factor * centred;
          }
        });
    Pack<Moments, kLanes> moments;
    GPU_UNROLL
    for (int k = 0; k < kLanes; ++k) moments.lane[k] = {first[k], second[k]};
    return moments;
  }

  GPU_INLINE Moments& target(const Share& share, Index part, int lane) const {
    return sums[(part * samples + share.sample) * channels + walk.channel(share, lane)];
  }

  GPU_INLINE void operator()(const Warp<Index>& warp) const {
    PerThread<Moments> whole{};
    warp.each_item([&](int thread, Index item) {
      const Share share = walk.locate(item);
      const Pack<Moments, kLanes> moments = sum_share(share);
      GPU_UNROLL
      for (int k = 0; k < kLanes; ++k) {
        if (walk.lanes_are_channels()) target(share, share.part, k) = moments.lane[k];
        add(whole[thread], moments.lane[k]);
      }
    });
    if (walk.lanes_are_channels()) return;
    warp.reduce(whole, static_cast<int>(sharers.value()), 1,
                [](Moments& own, const Moments& other) { add(own, other); });
    warp.each_item([&](int thread, Index item) {
      const Share share = walk.locate(item);
      Index part = share.part;
      if (sharers.take(part) == 0) target(share, part, 0) = whole[thread];
    });
  }
};

int64_t count_sharers(const ChannelShape& shape, DType dtype) {
  if (shape.lanes_are_channels()) return 1;
  const int64_t wanted = shape.strand_packs(shape.lanes(dtype)) / kFewestPacksPerSharer;
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp<int64_t>(wanted, 1, kWarpThreads))));
}

}  // namespace

NormalizationPass::NormalizationPass(const Problem& problem)
    : sets(problem),
      shape(problem.input(0), problem.layout(), !sets.across_batch),
      moments_bytes_(workspace_part(shape.samples * shape.channels * sizeof(Moments))),
      fixed_bytes_(moments_bytes_ + workspace_part(set_count() * sizeof(SetFactors<double>))),
      sharers_(count_sharers(shape, sets.dtype)),
      partials_(DType::float64, 2 * shape.samples * shape.channels, 1,
                shape.samples * shape.strands(shape.lanes(sets.dtype)) * sharers_,
                ceil_divide(shape.terms(), sharers_),
                problem.raw().workspace_limit - std::min(problem.raw().workspace_limit, fixed_bytes_)) {}

void NormalizationPass::sum_channels(const Run& run, const void* centres, int centre_step,
                                     const void* y_grad) const {
  void* const partials = run.workspace<char>() + fixed_bytes_;
  with_traits<Single>(
      sets.dtype, fits_narrow({shape.elements()}), shape.has_packs(sets.dtype), [&](auto traits) {
        using Traits = decltype(traits);
        using T = typename Traits::Element;
        using Index = typename Traits::Index;
        const ChannelWalk<Traits> walk(shape, partials_.parts() * sharers_);
        launch(Queue::of(run), walk.items(),
               SumChannelMoments<Traits>{
                   .walk = walk,
                   .sets = SetIndex<Index>(*this),
                   .sharers = Divisor<Index>(sharers_),
                   .samples = static_cast<Index>(shape.samples),
                   .channels = static_cast<Index>(shape.channels),
                   .aligned = alignment_of({run.input(0), y_grad}) == kAccessBytes,
                   .centre_step = centre_step,
                   .centres = static_cast<const Real<T>*>(centres),
                   .x = run.input<T>(0),
                   .y_grad = static_cast<const T*>(y_grad),
                   .sums = partials_.parts() > 1 ? static_cast<Moments*>(partials) : moments(run)});
      });
  partials_.finish(Queue::of(run), partials, moments(run));
}

}  // namespace kernels::gpu
