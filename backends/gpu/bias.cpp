// Adding a bias or a tensor, and the gradient of a bias.
#include "forms.hpp"
#include "passes.hpp"

namespace kernels::gpu {
namespace {

// out[i] = x[i] + addend[i / repeat % addends]. A pack has one addend, or as many as it has lanes.
template <class F>
struct AddElements {
  using Index = typename F::Index;
  using T = typename F::Element;

  Divisor<Index> repeat;
  Divisor<Index> addends;
  const T* x;
  const T* addend;
  T* out;

  GPU_INLINE void operator()(Index item) const {
    const Index offset = item * F::kLanes;
    Index rest = repeat.floor(offset);
    const T* const own = addend + addends.take(rest);
    Pack<T, F::kLanes> others;
    if (repeat.value() == 1) {
      others = load<F::kLanes>(own);
    } else {
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) others.lane[i] = *own;
    }
    auto sums = convert<Real<T>>(load<F::kLanes>(x + offset));
    GPU_UNROLL
    for (int i = 0; i < F::kLanes; ++i) sums.lane[i] += convert<Real<T>>(others.lane[i]);
    store(out + offset, convert<T>(sums));
  }
};

// The gradient is [outer, channels, repeat]. Lanes are channels if repeat is 1, and else lie in one channel.
template <class F>
struct SumChannels {
  using Index = typename F::Index;
  using Sum = typename F::Sum;
  using T = typename F::Element;

  bool lanes_are_channels;
  bool aligned;  // the lanes fix the order of the sums, so they stay where the pointer is not aligned
  Divisor<Index> groups;  // the threads of one part
  Divisor<Index> parts;
  Divisor<Index> packs_per_run;
  Index packs_per_group;
  Index channels;
  const T* gradient;
  Real<T>* partials;
  T* out;

  GPU_INLINE void write(Index part, Index channel, Sum sum) const {
    if (parts.value() > 1) {
      partials[part * channels + channel] = static_cast<Real<T>>(sum);
    } else {
      out[channel] = convert<T>(sum);
    }
  }

  GPU_INLINE void operator()(Index item) const {
    const Index inner = lanes_are_channels ? groups.take(item) : parts.take(item);
    const Index group = lanes_are_channels ? inner : item;
    const Index part = lanes_are_channels ? item : inner;
    Pack<typename F::Total, F::kLanes> sums{};
    const Index count = parts.ceil(packs_per_group - part);
    for (Index i = 0; i < count; ++i) {
      Index outer = part + i * parts.value();
      const Index within = packs_per_run.take(outer);
      const Index pack = (outer * groups.value() + group) * packs_per_run.value() + within;
      Pack<T, F::kLanes> values;
      if (aligned) {
        values = load<F::kLanes>(gradient + pack * F::kLanes);
      } else {
        GPU_UNROLL
        for (int k = 0; k < F::kLanes; ++k) values.lane[k] = gradient[pack * F::kLanes + k];
      }
      GPU_UNROLL
      for (int k = 0; k < F::kLanes; ++k) sums.lane[k] += convert<Sum>(values.lane[k]);
    }
    Sum total = 0;
    GPU_UNROLL
    for (int k = 0; k < F::kLanes; ++k) {
      if (lanes_are_channels) write(part, group * F::kLanes + k, sums.lane[k]);
      total += sums.lane[k];
    }
    if (!lanes_are_channels) write(part, group, total);
  }
};

int64_t channel_repeat(const Problem& problem) {
  const DLTensor& image = problem.input(0);
  if (problem.layout() == Layout::NHWC && image.shape[1] > 1) return 1;
  return plugin::element_count(image) / (image.shape[0] * image.shape[1]);
}

}  // namespace

Add::Add(const Problem& problem)
    : count_(plugin::element_count(problem.input(0))),
      addends_(plugin::element_count(problem.input(1))),
      repeat_(addends_ == count_ ? 1 : channel_repeat(problem)) {}

void Add::run(const Run& run) const {
  const DType dtype = run.problem().dtype();
  const bool packed = repeat_ == 1 ? can_pack(dtype, addends_, {run.input(0), run.input(1), run.output(0)})
                                   : can_pack(dtype, repeat_, {run.input(0), run.output(0)});
  with_form<Single>(dtype, fits_narrow({count_}), packed, [&](auto form) {
    using F = decltype(form);
    using T = typename F::Element;
    using By = Divisor<typename F::Index>;
    launch(Queue::of(run), count_ / F::kLanes,
           AddElements<F>{By(repeat_), By(addends_), run.input<T>(0), run.input<T>(1), run.output<T>(0)});
  });
}

BiasGrad::BiasGrad(const Problem& problem)
    : channels_(problem.input(0).shape[1]),
      terms_(plugin::element_count(problem.input(0)) / channels_),
      repeat_(channel_repeat(problem)),
      sums_(problem, channels_, 1,
            repeat_ == 1 ? ceil_divide(channels_ * size_of(problem.dtype()), kAccessBytes) : channels_,
            terms_) {}

void BiasGrad::run(const Run& run) const {
  const DType dtype = run.problem().dtype();
  const bool across = repeat_ == 1;
  const bool narrow = fits_narrow({channels_ * terms_}) && terms_ / sums_.parts() <= kLongestFloatSum;
  with_form<Single>(dtype, narrow, can_pack(dtype, across ? channels_ : repeat_, {}), [&](auto form) {
    using F = decltype(form);
    using T = typename F::Element;
    using Index = typename F::Index;
    const int64_t groups = across ? channels_ / F::kLanes : channels_;
    launch(Queue::of(run), groups * sums_.parts(),
           SumChannels<F>{across, alignment_of({run.input(0)}) == kAccessBytes, Divisor<Index>(groups),
                          Divisor<Index>(sums_.parts()), Divisor<Index>(across ? 1 : repeat_ / F::kLanes),
                          static_cast<Index>(across ? terms_ : terms_ / F::kLanes),
                          static_cast<Index>(channels_), run.input<T>(0), run.workspace<Real<T>>(),
                          run.output<T>(0)});
  });
  sums_.finish(Queue::of(run), run.workspace(), run.output(0));
}

}  // namespace kernels::gpu
