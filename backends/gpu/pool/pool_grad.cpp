// Pooling gradients, as gathers: a thread visits the windows that cover its input.
#include "pool/pool.hpp"
#include "pool/windows.hpp"

namespace kernels::gpu {
namespace {

// A Witness is what is read beside each window's gradient: its mask, or its result.
template <class Traits, Reduction kind, class Witness>
struct GatherGradient {
  using Index = typename Traits::Index;
  using Sum = typename Traits::Sum;
  using T = typename Traits::Element;

  struct Fetched {
    Pack<T, Traits::kLanes> gradient;
    Pack<Witness, Traits::kLanes> witness;
  };

  ThreadMapping<Traits> mapping;
  Windows<Index> windows;
  Coordinates<Index> coordinates;
  bool exclusive;
  double power;
  Sum usual_taps;
  Sum usual_weight;  // 1 over that
  const T* x;
  const Witness* witnesses;
  const T* out_grad;
  T* x_grad;

  GPU_INLINE void operator()(Index item) const {
    const auto place = mapping.locate(item);
    Index at[3];
    coordinates.split(place.position, at);
    Box<Index> box;
    GPU_UNROLL
    for (int i = 0; i < 3; ++i) box.axes[i] = windows.axes[i].outputs(at[i]);
    const Channels<Traits> inputs = mapping.channels(place, windows.in_plane);
    const Channels<Traits> outputs = mapping.channels(place, windows.out_plane);

    Pack<Sum, Traits::kLanes> own{};
    if constexpr (kind == Reduction::euclidean || kind == Reduction::power) {
      own = convert<Sum>(inputs.load(x, place.position));
    }
    Pack<typename Traits::Total, Traits::kLanes> sums{};
    box.for_each_row([&](Index z, Index y) {
      const Index row = (z * windows.axes[1].out + y) * windows.axes[2].out;
      const Sum row_taps = counted_taps(0, z) * counted_taps(1, y);
      const auto fetch = [&](Index column) {
        Fetched fetched{outputs.load(out_grad, row + column), {}};
        if (kind != Reduction::mean) fetched.witness = outputs.load(witnesses, row + column);
        return fetched;
      };
      const auto add = [&](const Fetched& fetched, Index column) {
        // Only windows at a border divide.
        const Sum taps = row_taps * counted_taps(2, column);
        const Sum weight = taps == usual_taps ? usual_weight : 1 / taps;
        GPU_UNROLL
        for (int i = 0; i < Traits::kLanes; ++i) {
          const auto gradient = convert<Sum>(fetched.gradient.lane[i]);
          auto& sum = sums.lane[i];
          if constexpr (kind == Reduction::max) {
            if (fetched.witness.lane[i] == place.position) sum += gradient;
          } else if constexpr (kind == Reduction::mean && std::is_same_v<typename Traits::Total, Sum>) {
            sum = std::fma(gradient, weight, sum);
          } else if constexpr (kind == Reduction::mean) {
            sum += gradient * weight;
          } else {
            sum += norm_gradient(own.lane[i], convert<Sum>(fetched.witness.lane[i]), gradient);
          }
        }
      };
      box.template for_each_column<kind == Reduction::max ? kFetchBatch<Traits> : 1>(fetch, add);
    });
    inputs.store(x_grad, place.position, convert<T>(sums));
  }

  GPU_INLINE Sum counted_taps(int axis, Index output) const {
    return kind == Reduction::mean ? static_cast<Sum>(windows.axes[axis].counted_taps(output, exclusive)) : 1;
  }

  GPU_INLINE Sum norm_gradient(Sum input, Sum norm, Sum gradient) const {
    if constexpr (kind == Reduction::power) {
      if (power == 1) return gradient;
      return norm == 0 ? 0 : gradient * std::pow(input / norm, power - 1);
    } else {
      return norm == 0 ? 0 : gradient * (input / norm);
    }
  }
};

// The gradient of an average over whole planes. A pack may cross from one plane into the next.
template <class Traits>
struct SpreadGradient {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;

  Divisor<Index> volume;    // the elements of a plane or, where channels are last, of a sample
  Divisor<Index> channels;  // of a volume
  typename Traits::Sum weight;
  const T* out_grad;
  T* x_grad;

  GPU_INLINE void operator()(Index item) const {
    Pack<T, Traits::kLanes> values;
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      Index rest = item * Traits::kLanes + i;
      const Index first = volume.floor(rest) * channels.value();
      values.lane[i] =
          convert<T>(convert<typename Traits::Sum>(out_grad[first + channels.take(rest)]) * weight);
    }
    store(x_grad + item * Traits::kLanes, values);
  }
};

bool is_global(const plugin::Pooling& pooling) {
  return pooling.window == Window::sliding && std::ranges::all_of(pooling.axes, [](const plugin::Axis& axis) {
           return axis.out == 1 && axis.kernel == axis.in && axis.dilation == 1 && axis.pad_before == 0;
         });
}

void spread_gradient(const PoolingPass& pass, const Run& run) {
  const int64_t plane = pass.pooling.in_plane();
  const int64_t count = pass.planes.batch * pass.planes.channels * plane;
  const int64_t channels = pass.planes.channels_last ? pass.planes.channels : 1;
  const bool packed = can_pack(pass.pooling.dtype, count, {run.output(0)});
  with_traits<Single>(pass.pooling.dtype, pass.narrow, packed, [&](auto traits) {
    using Traits = decltype(traits);
    using T = typename Traits::Element;
    using By = Divisor<typename Traits::Index>;
    launch(Queue::of(run), count / Traits::kLanes,
           SpreadGradient<Traits>{By(plane * channels), By(channels),
                                  1 / static_cast<typename Traits::Sum>(plane), run.input<T>(0),
                                  run.output<T>(0)});
  });
}

template <class Traits, Reduction kind, class Witness = typename Traits::Element>
void gather(const PoolingPass& pass, const Run& run, size_t gradient_input) {
  using Functor = GatherGradient<Traits, kind, Witness>;
  using T = typename Traits::Element;
  const plugin::Pooling& pooling = pass.pooling;
  Functor functor{.mapping = {pass.planes, pooling.in_plane()},
                  .windows = Windows<typename Traits::Index>(pooling),
                  .coordinates = {pooling.axes[1].in, pooling.axes[2].in},
                  .exclusive = pass.exclusive,
                  .power = pass.power,
                  .x = run.input<T>(0),
                  .witnesses = run.input<Witness>(kind == Reduction::max ? 0 : 1),
                  .out_grad = run.input<T>(gradient_input),
                  .x_grad = run.output<T>(0)};
  functor.usual_taps = 1;
  for (size_t i = 0; i < 3 && kind == Reduction::mean; ++i) {
    const auto& axis = functor.windows.axes[i];
    functor.usual_taps *=
        std::max<typename Traits::Index>(axis.counted_taps(axis.out / 2, pass.exclusive), 1);
  }
  functor.usual_weight = 1 / functor.usual_taps;
  launch(Queue::of(run), functor.mapping.items(), functor);
}

}  // namespace

PoolGrad::PoolGrad(const Problem& problem) : PoolingPass(problem) {
  int64_t covering = 1;
  for (const plugin::Axis& axis : pooling.axes) {
    const int64_t windows = pooling.window == Window::adaptive ? axis.out / axis.in + 2 : axis.kernel;
    covering *= std::clamp<int64_t>(windows, 1, axis.out);
  }
  narrow = narrow && covering <= kLongestFloatSum;
}

void PoolGrad::run(const Run& run) const {
  if (reduction == Reduction::mean && is_global(pooling)) return spread_gradient(*this, run);
  if (try_pool_grad_tiles(*this, run)) return;
  const bool packed =
      planes.channels_last &&
      can_pack(pooling.dtype, planes.channels, {run.input(0), run.input(1), run.input(2), run.output(0)});
  with_traits<Spread>(pooling.dtype, narrow, packed, [&](auto traits) {
    using Traits = decltype(traits);
    if (long_mask) return gather<Traits, Reduction::max, int64_t>(*this, run, 1);
    if (reduction == Reduction::max) return gather<Traits, Reduction::max, int32_t>(*this, run, 1);
    if (reduction == Reduction::mean) return gather<Traits, Reduction::mean>(*this, run, 0);
    if (reduction == Reduction::euclidean) return gather<Traits, Reduction::euclidean>(*this, run, 2);
    return gather<Wide<typename Traits::Element>, Reduction::power>(*this, run, 2);
  });
}

}  // namespace kernels::gpu
