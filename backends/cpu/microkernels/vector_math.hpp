// Functions of vectors, which the functions of elementwise programs are built from. The coefficients are
// near-minimax fits.
#if defined(KERNELS_CPU_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_VECTOR_MATH
#undef KERNELS_CPU_VECTOR_MATH
#else
#define KERNELS_CPU_VECTOR_MATH
#endif

#include <hwy/contrib/math/math-inl.h>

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

// Cubics that interpolate the normal distribution's tail at Chebyshev's nodes, in pieces 1 / 5.6 wide. A row
// has one coefficient of each piece.
alignas(64) inline constexpr std::array<std::array<float, 32>, 4> kTailCubics{
    {{0.5,           0.42913718,    0.36049256,    0.29607818,
      0.23752544,    0.18596701,    0.14198853,    0.10564988,
      0.076563791,   0.054011541,   0.037072757,   0.024748451,
      0.01606224,    0.010131813,   0.0062096182,  0.0036968072,
      0.0021373341,  0.0011998083,  0.00065382963, 0.00034582642,
      0.00017751186, 8.8412435e-05, 4.2723107e-05, 2.0027536e-05,
      9.1067528e-06, 4.0163443e-06, 1.7178816e-06, 7.1255285e-07,
      2.8659719e-07, 1.1177114e-07, 4.2263416e-08, 0},
     {-0.071239679,   -0.07011285,    -0.066838181,   -0.061716737,
      -0.05519918,    -0.047820446,   -0.040127855,   -0.032615917,
      -0.025678198,   -0.019581719,   -0.014464,      -0.010348497,
      -0.0071716232,  -0.0048140314,  -0.0031300527,  -0.0019712679,
      -0.0012025161,  -0.00071053816, -0.00040666345, -0.00022544162,
      -0.00012105543, -6.2963029e-05, -3.1720363e-05, -1.5478963e-05,
      -7.3163875e-06, -3.3496751e-06, -1.4854559e-06, -6.3806947e-07,
      -2.654772e-07,  -1.0698861e-07, -4.1763695e-08, 0},
     {1.1104543e-15, 0.0011156692,  0.0021272573,  0.0029466976,
      0.0035145386,  0.0038066421,  0.0038340408,  0.0036366931,
      0.0032731916,  0.0028090954,  0.0023064083,  0.0018159788,
      0.0013735704,  0.00099938833, 0.00070018026, 0.00047275229,
      0.00030781697, 0.00019338435, 0.0001172774,  6.8680664e-05,
      3.8852549e-05, 2.12367e-05,   1.1218588e-05, 5.7287606e-06,
      2.8283356e-06, 1.3502559e-06, 6.2341223e-07, 2.7839479e-07,
      1.2025972e-07, 5.0256755e-08, 2.0319892e-08, 0},
     {0.00037815995,  0.00036032452,  0.00030959282,  0.00023369055,
      0.00014366464,  5.1658782e-05,  -3.1336238e-05, -9.7232981e-05,
      -0.00014176405, -0.00016449087, -0.00016807003, -0.00015709295,
      -0.00013684828, -0.00011228929, -8.7364256e-05, -6.473774e-05,
      -4.5832525e-05, -3.1073131e-05, -2.0209317e-05, -1.2625993e-05,
      -7.5857309e-06, -4.3866044e-06, -2.4432734e-06, -1.3115638e-06,
      -6.7889207e-07, -3.3899516e-07, -1.6335365e-07, -7.5988234e-08,
      -3.4132479e-08, -1.4808131e-08, -6.2063756e-09, 0}}};

// The normal distribution's mass beyond a distance from its mean, to within 3e-7, or in float64 2e-16.
template <class V>
HWY_INLINE V normal_tail(V distance) {
  if constexpr (kIsFloat<V> && sizeof(V) == sizeof kTailCubics[0] / 2) {
    // Two registers hold a row of the table. Adding 1.5 * 2^23 leaves the nearest piece in the lowest bits.
    const hn::DFromV<V> d;
    const V pieces = constant(distance, 5.6), rounder = constant(distance, 0x1.8p23);
    distance = hn::Min(distance, constant(distance, 31 / 5.6));
    const V rounded = hn::MulAdd(distance, pieces, rounder);
    const V offset = hn::MulAdd(distance, pieces, hn::Sub(rounder, rounded));
    const auto piece = hn::IndicesFromVec(d, hn::And(hn::BitCast(hn::RebindToSigned<decltype(d)>(), rounded),
                                                     hn::Set(hn::RebindToSigned<decltype(d)>(), 31)));
    const auto coefficient = [&](size_t power) HWY_ATTR {
      const float* row = kTailCubics[power].data();
      return hn::TwoTablesLookupLanes(d, hn::Load(d, row), hn::Load(d, row + hn::Lanes(d)), piece);
    };
    return hn::MulAdd(hn::MulAdd(hn::MulAdd(coefficient(3), offset, coefficient(2)), offset, coefficient(1)),
                      offset, coefficient(0));
  } else if constexpr (kIsFloat<V>) {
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

// The normal distribution's mass below x.
template <class V>
HWY_INLINE V normal_distribution(V x) {
  const V tail = normal_tail(hn::Abs(x));
  return hn::MaskedSubOr(tail, hn::Gt(x, constant(x, 0)), constant(x, 1), tail);
}

template <class V>
HWY_INLINE V hard_sigmoid(V x) {
  return clamped(hn::Mul(hn::Add(x, constant(x, 3)), constant(x, 1.0 / 6)), 0, 1);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
