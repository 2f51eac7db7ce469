#include <bit>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <vector>

#define HWY_TARGET_INCLUDE "simd_test.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int kFractionBits = std::is_same_v<T, Float16> ? 10 : 7;
template <class T>
constexpr int kInfinity = 0x7FFF >> kFractionBits<T> << kFractionBits<T>;

// The value of a positive pattern by the format's definition, were its top exponent an ordinary one.
template <class T>
double value_of(int bits) {
  const int one = 1 << kFractionBits<T>;
  const int exponent = bits / one;
  const int bias = kInfinity<T> / one / 2;
  return std::ldexp(bits % one + (exponent == 0 ? 0 : one), std::max(exponent, 1) - bias - kFractionBits<T>);
}

template <class T>
int narrowed(float value) {
  std::array<uint16_t, kLanes<T>> lanes{};
  store(hn::Set(Tag<T>(), value), Tag<T>(), reinterpret_cast<T*>(lanes.data()));
  return lanes.back();
}

template <class T>
void check_every_value() {
  std::vector<uint16_t> patterns(65536);
  for (size_t i = 0; i < patterns.size(); ++i) patterns[i] = i;
  std::vector<float> wide(patterns.size());
  convert_row(reinterpret_cast<const T*>(patterns.data()), wide.data(), 65536);

  for (const int bits : patterns) {
    const int magnitude = bits & 0x7FFF;
    const float sign = bits == magnitude ? 1 : -1;
    bool right = false;
    if (magnitude > kInfinity<T>) {
      const auto low_nan = std::bit_cast<float>(0x7F800000U | bits);
      right = std::isnan(wide[bits]) && (narrowed<T>(wide[bits]) & 0x7FFF) > kInfinity<T> &&
              (narrowed<T>(low_nan) & 0x7FFF) > kInfinity<T>;
    } else if (magnitude == kInfinity<T>) {
      right = wide[bits] == sign * INFINITY && narrowed<T>(wide[bits]) == bits &&
              narrowed<T>(sign * 0x1.FFFFFEp127F) == bits;
    } else {
      const float exact = sign * value_of<T>(magnitude);
      const float tie = sign * (value_of<T>(magnitude) + value_of<T>(magnitude + 1)) / 2;
      right = std::bit_cast<uint32_t>(wide[bits]) == std::bit_cast<uint32_t>(exact) &&
              narrowed<T>(exact) == bits && narrowed<T>(tie) == bits + bits % 2 &&
              narrowed<T>(std::nextafter(tie, 0.0F)) == bits &&
              narrowed<T>(std::nextafter(tie, sign * INFINITY)) == bits + 1;
    }
    if (!right) FAIL("pattern " << bits << " with " << kFractionBits<T> << " fraction bits");
  }
  SUCCEED();
}

template <class T>
void check_partial_vectors() {
  const Tag<T> d;
  for (int64_t count = 0; count <= kLanes<T> + 1; ++count) {
    std::vector<T> row(kLanes<T> + 1);
    store_n(hn::Iota(d, 1), d, row.data(), count);
    for (int64_t i = 0; i <= kLanes<T>; ++i) {
      REQUIRE(load_one(&row[i]) == (i < std::min(count, kLanes<T>) ? i + 1 : 0));
      store_one(Compute<T>(i + 1), &row[i]);
    }
    std::array<Compute<T>, kLanes<T>> lanes{};
    hn::StoreU(load_n(d, row.data(), count), d, lanes.data());
    for (int64_t i = 0; i < kLanes<T>; ++i) REQUIRE(lanes[i] == (i < count ? i + 1 : 0));
  }
}

}  // namespace

void check_conversions() {
  check_every_value<Float16>();
  check_every_value<BFloat16>();
  check_partial_vectors<Float16>();
  check_partial_vectors<BFloat16>();
  check_partial_vectors<float>();
  check_partial_vectors<double>();
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

static void check_on(int64_t target, void (*check)()) {
  if (check == nullptr || (hwy::SupportedTargets() & target) == 0) SKIP("not built, or not on this CPU");
  check();
}

TEST_CASE("vector conversions on the baseline") { HWY_STATIC_DISPATCH(check_conversions)(); }
TEST_CASE("vector conversions on AVX2") { check_on(HWY_AVX2, HWY_CHOOSE_AVX2(check_conversions)); }
TEST_CASE("vector conversions on AVX-512") { check_on(HWY_AVX3, HWY_CHOOSE_AVX3(check_conversions)); }

}  // namespace kernels::cpu
#endif
