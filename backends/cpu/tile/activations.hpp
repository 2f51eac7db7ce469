// The activation functions on vectors. NaN passes through each. The coefficients are near-minimax fits.
#if defined(KERNELS_CPU_ACTIVATIONS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_ACTIVATIONS
#undef KERNELS_CPU_ACTIVATIONS
#else
#define KERNELS_CPU_ACTIVATIONS
#endif

#include <hwy/contrib/math/math-inl.h>

#include <kernels/passes.hpp>
#include <numbers>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

template <class V>
HWY_INLINE V constant(V /*like*/, double value) {
  return hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(value));
}

template <class V>
HWY_INLINE V clamped(V x, double least, double most) {
  return lowered_to(raised_to(x, constant(x, least)), constant(x, most));
}

// The coefficients start at the constant one.
template <class V, class... Higher>
HWY_INLINE V polynomial(V x, double lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return constant(x, lowest);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, constant(x, lowest));
  }
}

template <class V>
inline constexpr bool kIsFloat = sizeof(hn::TFromV<V>) == sizeof(float);

// For a fraction in [0, 1], to within 1e-7 of the result, or in float64 2e-17.
template <class V>
HWY_INLINE V exp2_of_fraction(V fraction) {
  if constexpr (kIsFloat<V>) {
    return polynomial(fraction, 1, 0.693151312, 0.240164445, 0.0557999312, 0.00901700499, 0.00186714203);
  } else {
    return polynomial(fraction, 1, 0.69314718055994529, 0.24022650695909673, 0.055504108664980671,
                      0.0096181291051517567, 0.001333355834393728, 0.00015403521219107733,
                      1.5252998899728418e-05, 1.3210583477765189e-06, 1.0236023803275179e-07,
                      6.6344458662514139e-09, 6.1230929168263867e-10);
  }
}

// 2^x. Results that would be subnormal may be 0.
template <class V>
HWY_INLINE V exp2(V x) {
#if HWY_TARGET == HWY_AVX3
  constexpr int kRoundDown = _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC;
  if constexpr (kIsFloat<V>) {
    return V{_mm512_scalef_ps(exp2_of_fraction(V{_mm512_reduce_ps(x.raw, kRoundDown)}).raw, x.raw)};
  } else {
    return V{_mm512_scalef_pd(exp2_of_fraction(V{_mm512_reduce_pd(x.raw, kRoundDown)}).raw, x.raw)};
  }
#else
  const hn::DFromV<V> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  constexpr int kBias = kIsFloat<V> ? 127 : 1023, kFractionBits = kIsFloat<V> ? 23 : 52;
  x = clamped(x, -kBias, kBias + 1);
  const V whole = hn::Floor(x);
  // The addition leaves the biased exponent in the lowest bits.
  const V shifted = hn::Add(whole, constant(x, (int64_t{1} << kFractionBits) + kBias));
  const V power = hn::BitCast(d, hn::ShiftLeft<kFractionBits>(hn::BitCast(du, shifted)));
  return hn::Mul(exp2_of_fraction(hn::Sub(x, whole)), power);
#endif
}

// 1 / sigmoid(x).
template <class V>
HWY_INLINE V one_plus_exp_minus(V x) {
  return hn::Add(exp2(hn::Mul(x, constant(x, -std::numbers::log2e))), constant(x, 1));
}

template <class V>
HWY_INLINE V tanh(V x) {
  if constexpr (kIsFloat<V>) {
    // The fraction is within 3e-8 of tanh up to 9, and passes 1 before 10.
    x = clamped(x, -10, 10);
    const V square = hn::Mul(x, x);
    const V above = polynomial(square, 1, 0.133774939, 0.00349128352, 2.05339813e-05, 1.3242711e-08);
    const V below = polynomial(square, 1, 0.467108142, 0.0258608879, 0.000327840981, 7.73240202e-07);
    return clamped(hn::Div(hn::Mul(x, above), below), -1, 1);
  } else {
    return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(hn::DFromV<V>(), x));
  }
}

// The normal distribution's mass beyond a distance from its mean, to within 2e-7, or in float64 2e-16.
template <class V>
HWY_INLINE V normal_tail(V distance) {
  if constexpr (kIsFloat<V>) {
    // A fit to its logarithm, which at 16 lies below that of any float.
    return exp2(polynomial(hn::Min(distance, constant(distance, 16)), -1, -1.1511183, -0.459069868,
                           -0.0529612398, 0.00776186504, -0.000665519343, 2.07007445e-05));
  } else {
    // A fit to its ratio to exp(-distance^2 / 2).
    distance = hn::Min(distance, constant(distance, 40));
    const V four = constant(distance, 4);
    const V ratio = polynomial(
        hn::Div(hn::Sub(distance, four), hn::Add(distance, four)), 0.094410641301968953, -0.17039772154845187,
        0.12437925533925909, -0.071707407338221049, 0.030864804106117628, -0.0084920954631698322,
        0.00050756210254111289, 0.00063881354525427707, -0.00018718501253410776, -4.5552882698291203e-05,
        2.8656425262538046e-05, 4.6308984661292743e-06, -4.3395871280934775e-06, -8.7560548272294232e-07,
        6.9177834084731319e-07, 3.3629102962365699e-07, 3.8077357233930253e-08, -3.3655411614705949e-09);
    const V exponent = hn::Mul(hn::Mul(distance, distance), constant(distance, -std::numbers::log2e / 2));
    return hn::Mul(ratio, exp2(exponent));
  }
}

template <plugin::Activation kActivation, class V>
HWY_INLINE V activated(V x, V alpha) {
  using enum plugin::Activation;
  const V zero = constant(x, 0), one = constant(x, 1);
  if constexpr (kActivation == relu) return raised_to(x, zero);
  if constexpr (kActivation == relu6) return clamped(x, 0, 6);
  if constexpr (kActivation == sigmoid) return hn::Div(one, one_plus_exp_minus(x));
  if constexpr (kActivation == tanh) return HWY_NAMESPACE::tanh(x);
  if constexpr (kActivation == leaky_relu) return hn::MaskedMulOr(x, hn::Lt(x, zero), x, alpha);
  if constexpr (kActivation == swish) return hn::Div(x, one_plus_exp_minus(x));
  if constexpr (kActivation == hardswish) {
    return hn::Mul(x, clamped(hn::Mul(hn::Add(x, constant(x, 3)), constant(x, 1.0 / 6)), 0, 1));
  }
  if constexpr (kActivation == gelu) {
    const V tail = normal_tail(hn::Abs(x));
    return hn::Mul(x, hn::MaskedSubOr(tail, hn::Gt(x, zero), one, tail));
  }
  return x;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
