// Functions of vectors, which the functions of elementwise programs are built from. The coefficients are
// near-minimax fits.
#if defined(KERNELS_CPU_VECTOR_MATH) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_VECTOR_MATH
#undef KERNELS_CPU_VECTOR_MATH
#else
#define KERNELS_CPU_VECTOR_MATH
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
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

// 2^(x * unit) for a product in [0, 1], to within 1e-7 of the result, or in float64 2e-17.
template <class V>
HWY_INLINE V exp2_of_fraction(V x, double unit) {
  const auto scaled = [&](auto... coefficients) SIMD_INLINE {
    double power = 1;
    const std::array<double, sizeof...(coefficients)> each{coefficients * (power *= unit)...};
    V sum = constant(x, each.back());
    unroll<each.size() - 1>(
        [&](auto i) SIMD_INLINE { sum = hn::MulAdd(sum, x, constant(x, each[each.size() - 2 - i])); });
    return hn::MulAdd(sum, x, constant(x, 1));
  };
  if constexpr (kIsFloat<V>) {
    return scaled(0.693151312, 0.240164445, 0.0557999312, 0.00901700499, 0.00186714203);
  } else {
    return scaled(0.69314718055994529, 0.24022650695909673, 0.055504108664980671, 0.0096181291051517567,
                  0.001333355834393728, 0.00015403521219107733, 1.5252998899728418e-05,
                  1.3210583477765189e-06, 1.0236023803275179e-07, 6.6344458662514139e-09,
                  6.1230929168263867e-10);
  }
}

template <class V>
inline constexpr int kExponentBias = kIsFloat<V> ? 127 : 1023;

// value * 2^whole, for a whole number from minus the bias, which may give 0, to the bias plus 1.
template <class V>
HWY_INLINE V times_power_of_two(V value, V whole) {
#if HWY_TARGET == HWY_AVX3
  if constexpr (kIsFloat<V>) {
    return V{_mm512_scalef_ps(value.raw, whole.raw)};
  } else {
    return V{_mm512_scalef_pd(value.raw, whole.raw)};
  }
#else
  const hn::DFromV<V> d;
  const hn::RebindToUnsigned<decltype(d)> du;
  constexpr int kFractionBits = kIsFloat<V> ? 23 : 52;
  // The addition leaves the biased exponent in the lowest bits.
  const V shifted = hn::Add(whole, constant(value, (int64_t{1} << kFractionBits) + kExponentBias<V>));
  return hn::Mul(value, hn::BitCast(d, hn::ShiftLeft<kFractionBits>(hn::BitCast(du, shifted))));
#endif
}

// 2^x, for x below the largest exponent. Results that would be subnormal may be 0.
template <class V>
HWY_INLINE V exp2(V x) {
  if constexpr (HWY_TARGET != HWY_AVX3) x = raised_to(x, constant(x, -kExponentBias<V>));
  const V whole = hn::Floor(x);
  return times_power_of_two(exp2_of_fraction(hn::Sub(x, whole), 1), whole);
}

// exp(sign * x). Results that would be subnormal may be 0. The first part of ln 2 has so few bits that its
// multiples are exact, and so a large x loses no digits.
template <int kSign = 1, class V>
HWY_INLINE V exp(V x) {
  constexpr double kHead = 0x1.62ep-1, kTail = 3.1946184945309417232e-05;
  // With AVX-512, the lower bound is where the result rounds to 0.
  constexpr double kLeast = (-kExponentBias<V> - (HWY_TARGET == HWY_AVX3 ? 60 : -0.1)) * std::numbers::ln2;
  constexpr double kMost = (kExponentBias<V> + 1.5) * std::numbers::ln2;
  x = kSign > 0 ? clamped(x, kLeast, kMost) : clamped(x, -kMost, -kLeast);
  const V whole = hn::Floor(hn::Mul(x, constant(x, kSign * std::numbers::log2e)));
  const V rest =
      hn::MulAdd(whole, constant(x, -kSign * kTail), hn::MulAdd(whole, constant(x, -kSign * kHead), x));
  return times_power_of_two(exp2_of_fraction(rest, kSign * std::numbers::log2e), whole);
}

// 1 / sigmoid(x).
template <class V>
HWY_INLINE V one_plus_exp_minus(V x) {
  return hn::Add(exp<-1>(x), constant(x, 1));
}

template <class V>
HWY_INLINE V sigmoid(V x) {
  return hn::Div(constant(x, 1), one_plus_exp_minus(x));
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

template <class V>
HWY_INLINE V swish_derivative(V x) {
  const V one = constant(x, 1), share = sigmoid(x);
  return hn::Mul(share, hn::MulAdd(hn::Sub(one, share), x, one));
}

template <class V>
HWY_INLINE V hardswish_derivative(V x) {
  const V middle = hn::MulAdd(x, constant(x, 1.0 / 3), constant(x, 0.5));
  return hn::IfThenElseZero(hn::Gt(x, constant(x, -3)),
                            hn::IfThenElse(hn::Lt(x, constant(x, 3)), middle, constant(x, 1)));
}

template <class V>
HWY_INLINE V gelu_derivative(V x) {
  const V scaled = hn::Mul(x, constant(x, std::numbers::inv_sqrtpi / std::numbers::sqrt2));
  return hn::MulAdd(exp(hn::Mul(hn::Mul(x, x), constant(x, -0.5))), scaled, normal_distribution(x));
}

// Highway's functions need arguments in a range, and no NaN. These extend them to all numbers. This
// exponential keeps subnormal results.
template <class V>
HWY_INLINE V gradual_exp(V x) {
  const V within = clamped(x, kIsFloat<V> ? -105 : -746, kIsFloat<V> ? 89 : 710);
  return hn::IfThenElse(hn::IsNaN(x), x, hn::Exp(hn::DFromV<V>(), within));
}

// Highway's loses the sign of a zero. Where the 1 no longer shows, the exponential serves.
template <class V>
HWY_INLINE V expm1(V x) {
  const V usual = hn::CopySign(hn::Expm1(hn::DFromV<V>(), clamped(x, -40, 40)), x);
  const auto is_usual = hn::Le(x, constant(x, 40));
  return hn::AllTrue(hn::DFromV<V>(), is_usual) ? usual : hn::IfThenElse(is_usual, usual, exp(x));
}

template <class V>
HWY_INLINE V log(V x) {
  const hn::DFromV<V> d;
  const V others = hn::IfThenElse(hn::Eq(x, hn::Zero(d)), hn::Neg(hn::Inf(d)),
                                  hn::IfThenElse(hn::Lt(x, hn::Zero(d)), hn::NaN(d), x));
  return hn::IfThenElse(hn::And(hn::Gt(x, hn::Zero(d)), hn::IsFinite(x)), hn::Log(d, x), others);
}

template <class V>
HWY_INLINE V softplus(V x) {
  return hn::Add(raised_to(x, constant(x, 0)), hn::Log1p(hn::DFromV<V>(), exp(hn::Neg(hn::Abs(x)))));
}

// Near 0 it is Taylor's series, since 1 minus the two tails would cancel.
template <class V>
HWY_INLINE V erf(V x) {
  static constexpr auto kSeries = [] {
    std::array<double, kIsFloat<V> ? 8 : 16> coefficients;
    double term = 2 * std::numbers::inv_sqrtpi;
    for (int n = 0; n < std::ssize(coefficients); term /= -++n) coefficients[n] = term / (2 * n + 1);
    return coefficients;
  }();
  V near = constant(x, kSeries.back());
  for (size_t n = kSeries.size() - 1; n-- > 0;)
    near = hn::MulAdd(near, hn::Mul(x, x), constant(x, kSeries[n]));
  near = hn::Mul(near, x);
  const V tail = normal_tail(hn::Mul(hn::Abs(x), constant(x, std::numbers::sqrt2)));
  const V far = hn::CopySign(hn::NegMulAdd(tail, constant(x, 2), constant(x, 1)), x);
  return hn::IfThenElse(hn::Gt(hn::Abs(x), constant(x, 0.75)), far, near);
}

// A sine or a cosine, given Highway's. That one holds for angles up to 39,000, and the C library's takes the
// others.
template <class V, class T = hn::TFromV<V>>
HWY_INLINE V of_any_angle(V x, V usual, std::type_identity_t<T (*)(T)> exact) {
  const hn::DFromV<V> d;
  const auto is_usual = hn::Le(hn::Abs(x), constant(x, 39000));
  if (HWY_LIKELY(hn::AllTrue(d, is_usual))) return usual;
  std::array<T, hn::MaxLanes(d)> lanes;
  hn::StoreU(x, d, lanes.data());
  for (T& lane : lanes) lane = exact(lane);
  return hn::IfThenElse(is_usual, usual, hn::LoadU(d, lanes.data()));
}

// Positive float32 bases go through their logarithm in float64, which has the digits to spare. The C library
// takes the others.
template <class V>
HWY_INLINE V pow(V x, V y) {
  const hn::DFromV<V> d;
  const auto is_usual = hn::And(hn::Gt(x, hn::Zero(d)), hn::IsFinite(hn::Add(x, y)));
  V usual = x;
  if constexpr (kIsFloat<V>) {
    const hn::Repartition<double, decltype(d)> wide;
    const auto power = [&](auto base, auto exponent) SIMD_INLINE {
      return hn::DemoteTo(hn::Half<decltype(d)>(), exp(hn::Mul(exponent, hn::Log(wide, base))));
    };
    usual = hn::Combine(d, power(hn::PromoteUpperTo(wide, x), hn::PromoteUpperTo(wide, y)),
                        power(hn::PromoteLowerTo(wide, x), hn::PromoteLowerTo(wide, y)));
    if (hn::AllTrue(d, is_usual)) return usual;
  }
  std::array<hn::TFromV<V>, hn::MaxLanes(d)> bases, exponents;
  hn::StoreU(x, d, bases.data());
  hn::StoreU(y, d, exponents.data());
  for (size_t i = 0; i < bases.size(); ++i) bases[i] = std::pow(bases[i], exponents[i]);
  const V others = hn::LoadU(d, bases.data());
  return kIsFloat<V> ? hn::IfThenElse(is_usual, usual, others) : others;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
