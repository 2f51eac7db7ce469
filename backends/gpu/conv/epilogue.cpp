// What follows a convolution's sums: a bias, a residual and an activation, in one pass over the image.
#include "conv/activation.hpp"
#include "conv/conv.hpp"

namespace kernels::gpu {
namespace {

// How the lanes of a pack find their biases.
enum class Biases { none, one, packed, each };

template <class Traits>
struct Finish {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Elements = Pack<T, Traits::kLanes>;

  Divisor<Index> repeat;
  Divisor<Index> channels;
  Biases biases;
  Activation activation;
  Real<T> slope;
  const T* x;
  const T* bias;
  const T* residual;
  T* out;

  GPU_INLINE Elements load_biases(Index offset) const {
    const auto channel = [&](int lane) {
      Index run = repeat.floor(offset + lane);
      return channels.take(run);
    };
    if (biases == Biases::packed) return load<Traits::kLanes>(bias + channel(0));
    Elements values;
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      values.lane[i] = i == 0 || biases == Biases::each ? bias[channel(i)] : values.lane[0];
    }
    return values;
  }

  GPU_INLINE void operator()(Index item) const {
    const Index offset = item * Traits::kLanes;
    auto values = convert<Real<T>>(load<Traits::kLanes>(x + offset));
    const auto add = [&](const Elements& addends) {
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) values.lane[i] += convert<Real<T>>(addends.lane[i]);
    };
    if (biases != Biases::none) add(load_biases(offset));
    if (residual) add(load<Traits::kLanes>(residual + offset));
    activate(values, activation, slope);
    store(out + offset, convert<T>(values));
  }
};

}  // namespace

void Epilogue::run(const Run& run) const {
  (*this)(Queue::of(run), run.input(0), run.input(steps_.bias), run.input(steps_.residual), run.output(0));
}

void Epilogue::operator()(const Queue& queue, const void* x, const void* bias, const void* residual,
                          void* out) const {
  const int64_t count = shape_.elements();
  Biases biases = bias ? Biases::each : Biases::none;
  if (bias && shape_.has_packs(dtype_)) {
    if (!shape_.lanes_are_channels()) biases = Biases::one;
    if (shape_.lanes_are_channels() && alignment_of({bias}) == kAccessBytes) biases = Biases::packed;
  }
  with_traits<Single>(dtype_, fits_narrow({count}), can_pack(dtype_, count, {x, residual, out}),
                      [&](auto traits) {
                        using Traits = decltype(traits);
                        using T = typename Traits::Element;
                        using By = Divisor<typename Traits::Index>;
                        launch(queue, count / Traits::kLanes,
                               Finish<Traits>{By(shape_.repeat), By(shape_.channels), biases,
                                              steps_.activation, static_cast<Real<T>>(steps_.slope),
                                              static_cast<const T*>(x), static_cast<const T*>(bias),
                                              static_cast<const T*>(residual), static_cast<T*>(out)});
                      });
}

}  // namespace kernels::gpu
