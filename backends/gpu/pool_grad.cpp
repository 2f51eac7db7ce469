// Pooling gradients, as gathers: a thread visits the windows that cover its input.
#include "sites.hpp"
#include "windows.hpp"

namespace kernels::gpu {
namespace {

// A Witness is what is read beside each window's gradient: its mask, or its result.
template <class F, Reduction kind, class Witness>
struct GatherGradient {
  using Index = typename F::Index;
  using Sum = typename F::Sum;
  using T = typename F::Element;

  struct Fetched {
    Pack<T, F::kLanes> gradient;
    Pack<Witness, F::kLanes> witness;
  };

  Sites<F> sites;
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
    const auto site = sites.locate(item);
    Index at[3];
    coordinates.split(site.position, at);
    Box<Index> box;
    GPU_UNROLL
    for (int i = 0; i < 3; ++i) box.axes[i] = windows.axes[i].outputs(at[i]);
    const Channels<F> inputs = sites.channels(site, windows.in_plane);
    const Channels<F> outputs = sites.channels(site, windows.out_plane);

    Pack<Sum, F::kLanes> own{};
    if constexpr (kind == Reduction::euclidean || kind == Reduction::power) {
      own = convert<Sum>(inputs.load(x, site.position));
    }
    Pack<typename F::Total, F::kLanes> sums{};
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
        for (int i = 0; i < F::kLanes; ++i) {
          const auto gradient = convert<Sum>(fetched.gradient.lane[i]);
          auto& sum = sums.lane[i];
          if constexpr (kind == Reduction::max) {
            if (fetched.witness.lane[i] == site.position) sum += gradient;
          } else if constexpr (kind == Reduction::mean && std::is_same_v<typename F::Total, Sum>) {
            sum = std::fma(gradient, weight, sum);
          } else if constexpr (kind == Reduction::mean) {
            sum += gradient * weight;
          } else {
            sum += norm_gradient(own.lane[i], convert<Sum>(fetched.witness.lane[i]), gradient);
          }
        }
      };
      box.template for_each_column<kind == Reduction::max ? kFetchBatch<F> : 1>(fetch, add);
    });
    inputs.store(x_grad, site.position, convert<T>(sums));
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

template <class F, Reduction kind, class Witness = typename F::Element>
void gather(const PoolingPass& pass, const Run& run, size_t gradient_input) {
  using Body = GatherGradient<F, kind, Witness>;
  using T = typename F::Element;
  const plugin::Pooling& pooling = pass.pooling;
  Body body{.sites = {pass.planes, pooling.in_plane()},
            .windows = Windows<typename F::Index>(pooling),
            .coordinates = {pooling.axes[1].in, pooling.axes[2].in},
            .exclusive = pass.exclusive,
            .power = pass.power,
            .x = run.input<T>(0),
            .witnesses = run.input<Witness>(kind == Reduction::max ? 0 : 1),
            .out_grad = run.input<T>(gradient_input),
            .x_grad = run.output<T>(0)};
  body.usual_taps = 1;
  for (size_t i = 0; i < 3 && kind == Reduction::mean; ++i) {
    const auto& axis = body.windows.axes[i];
    body.usual_taps *= std::max<typename F::Index>(axis.counted_taps(axis.out / 2, pass.exclusive), 1);
  }
  body.usual_weight = 1 / body.usual_taps;
  launch(Queue::of(run), body.sites.items(), body);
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
  if (try_pool_grad_rows(*this, run)) return;
  const bool packed =
      planes.channels_last &&
      can_pack(pooling.dtype, planes.channels, {run.input(0), run.input(1), run.input(2), run.output(0)});
  with_form<Spread>(pooling.dtype, narrow, packed, [&](auto form) {
    using F = decltype(form);
    if (long_mask) return gather<F, Reduction::max, int64_t>(*this, run, 1);
    if (reduction == Reduction::max) return gather<F, Reduction::max, int32_t>(*this, run, 1);
    if (reduction == Reduction::mean) return gather<F, Reduction::mean>(*this, run, 0);
    if (reduction == Reduction::euclidean) return gather<F, Reduction::euclidean>(*this, run, 2);
    return gather<Wide<typename F::Element>, Reduction::power>(*this, run, 2);
  });
}

}  // namespace kernels::gpu
