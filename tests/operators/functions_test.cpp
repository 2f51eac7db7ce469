// The elementwise ops and their gradients over the whole range of each dtype, against their formulas in long
// double.
#include <cmath>
#include <numbers>

#include "operators/support.hpp"

namespace kernels::tests {
namespace {

using Real = long double;
using Formula = Real (*)(Real);

Real sigmoid(Real x) { return 1 / (1 + std::exp(-x)); }
Real softplus(Real x) { return x > 20 ? x : std::log1p(std::exp(x)); }
Real normal_mass(Real x) { return std::erfc(-x / std::numbers::sqrt2_v<Real>) / 2; }
Real gelu_angle(Real x) { return std::sqrt(2 / std::numbers::pi_v<Real>) * (x + 0.044715L * x * x * x); }
Real erf_slope(Real x) { return 2 * std::numbers::inv_sqrtpi_v<Real> * std::exp(-x * x); }
Real none(Real /*x*/) { return 0; }
Real one(Real /*x*/) { return 1; }
Real itself(Real x) { return x; }

struct Function {
  const char* op;
  Formula value;
  Formula slope = nullptr;   // for a gradient that takes x
  Formula cancelled = none;  // the size of the terms that may cancel in the value
  Formula cancelled_in_slope = none;
  Attrs attrs = {};
};

std::vector<Function> functions() {
  return {
      {"abs", [](Real x) { return std::abs(x); }},
      {"relu", [](Real x) { return x < 0 ? 0 : x; }},
      {"relu6", [](Real x) { return x < 0   ? 0
                                    : x > 6 ? 6
                                            : x; }},
      {"leaky_relu", [](Real x) { return x < 0 ? 0.02L * x : x; }},
      {"elu", [](Real x) { return x > 0 ? x : std::expm1(x); },
       [](Real x) { return x > 0 ? 1 : std::exp(x); }},
      {"sigmoid", sigmoid},
      {"hardsigmoid", [](Real x) { return x < -2.5  ? 0
                                          : x > 2.5 ? 1
                                                    : x / 5 + 0.5L; }, nullptr, one},
      {"hardswish", [](Real x) { return x * (x < -3  ? 0
                                             : x > 3 ? 1
                                                     : (x + 3) / 6); }},
      {"swish", [](Real x) { return x * sigmoid(x); },
       [](Real x) { return sigmoid(x) * (1 + x * sigmoid(-x)); }, none, sigmoid},
      {"gelu", [](Real x) { return x * normal_mass(x); },
       [](Real x) {
         return normal_mass(x) + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi_v<Real>);
       },
       itself, one},
      {"gelu",
       [](Real x) { return x * (1 + std::tanh(gelu_angle(x))) / 2; },
       [](Real x) {
         const Real s = sigmoid(2 * gelu_angle(x)), rest = sigmoid(-2 * gelu_angle(x));
         return s + s * rest * 2 * x * std::sqrt(2 / std::numbers::pi_v<Real>) * (1 + 3 * 0.044715L * x * x);
       },
       itself,
       one,
       {{"approximate", true}}},
      {"tanh", [](Real x) { return std::tanh(x); }},
      {"mish", [](Real x) { return x * std::tanh(softplus(x)); },
       [](Real x) { return std::tanh(softplus(x)) + x * sigmoid(x) / std::pow(std::cosh(softplus(x)), 2); },
       none, sigmoid},
      {"softplus", softplus, [](Real x) { return x > 20 ? 1 : sigmoid(x); }},
      {"exp", [](Real x) { return std::exp(x); }},
      {"log", [](Real x) { return std::log(x); }, [](Real x) { return 1 / x; }},
      {"sqrt", [](Real x) { return std::sqrt(x); }},
      {"rsqrt", [](Real x) { return 1 / std::sqrt(x); }},
      {"erf", [](Real x) { return std::erf(x); }, erf_slope, none,
       [](Real x) { return erf_slope(x) * x * x / 16; }},  // the square is rounded
      {"sin", [](Real x) { return std::sin(x); }, [](Real x) { return std::cos(x); }},
      {"cos", [](Real x) { return std::cos(x); }, [](Real x) { return -std::sin(x); }},
      {"pow",
       [](Real x) { return std::pow(x, 2.5L); },
       [](Real x) { return 2.5L * std::pow(x, 1.5L); },
       none,
       none,
       {{"factor", 2.5}}},
  };
}

// Every binade, the range where the functions bend, the zeros of the sine, and the special values.
Array arguments(DType dtype) {
  const conformance::Precision precision = conformance::precision_of(dtype);
  Random random(1);
  Numbers x{0, kNaN, HUGE_VAL, 1e6, precision.largest(), precision.smallest()};
  for (int exponent = precision.lowest_exponent - precision.digits; exponent < precision.highest_exponent;
       ++exponent) {
    for (int i = 0; i < (std::abs(exponent) < 12 ? 500 : 4); ++i)
      x.push_back(std::ldexp(1 + random.unit(), exponent));
  }
  for (int i = 1; i < 3000; ++i)
    x.push_back(std::numbers::pi / 2 * static_cast<double>(i < 100 ? i : random.between(1, 30000)));
  for (size_t i = x.size(); i-- > 0;) x.push_back(-x[i]);
  return {dtype, {std::ssize(x)}, x};
}

void check_function(const Array& x, const Numbers& got, Formula formula, Formula cancelled) {
  const conformance::Precision precision = conformance::precision_of(x.dtype);
  const bool is_double = x.dtype == DType::float64;
  // An exponential below the least normal number may be flushed, and then be multiplied by its argument.
  const double tolerance = is_double ? 1e-14 : 2e-6, flushed = is_double ? 1e-304 : 1e-35;
  const Numbers given = x.numbers();
  int wrong = 0;
  for (size_t i = 0; i < given.size() && wrong < 3; ++i) {
    const auto exact = static_cast<double>(formula(given[i]));
    const double slack =
        tolerance * std::fmax(std::abs(exact), std::abs(static_cast<double>(cancelled(given[i])))) + flushed;
    const bool is_right =
        std::isnan(exact) ? std::isnan(got[i]) || std::isinf(given[i])
        : std::isinf(exact) || std::isinf(slack)
            ? got[i] == exact
            : got[i] >= precision.round(exact - slack) && got[i] <= precision.round(exact + slack);
    const bool keeps_sign = given[i] != 0 || exact != 0 || std::signbit(got[i]) == std::signbit(exact);
    if (is_right && keeps_sign) continue;
    ++wrong;
    FAIL_CHECK("at " << given[i] << " it gives " << got[i] << " for " << exact << ", off by "
                     << got[i] / exact - 1);
  }
  CHECK(wrong == 0);
}

void check_functions(const std::string& backend) {
  for (const DType dtype : kFloats.list()) {
    const Array x = arguments(dtype);
    for (const Function& function : functions()) {
      INFO(function.op << " in " << dtype);
      check_function(x, Target{backend}.values(function.op, {x}, function.attrs), function.value,
                     function.cancelled);
      if (function.slope == nullptr) continue;
      const std::string gradient = runtime().schema(function.op).gradient;
      INFO(gradient);
      Arrays inputs{x};
      inputs.resize(runtime().schema(gradient).num_inputs - 1);
      inputs.push_back(filled(x.shape, 1, dtype));
      check_function(x, Target{backend}.values(gradient, inputs, function.attrs), function.slope,
                     function.cancelled_in_slope);
    }
  }
}

TEST_ON_EVERY_BACKEND("Functions keep their accuracy over their whole range", check_functions)

void check_casts(const std::string& backend) {
  const auto cast = [&](const Array& x, DType to) {
    return Target{backend}.values("cast", {x}, {{"out_dtype", name_of(to)}});
  };
  const Array reals(DType::float32, {8}, {-2.9, -0.5, 0, 2.9, 300, -1e30, HUGE_VAL, kNaN});
  CHECK(cast(reals, DType::int8) == Numbers{-2, 0, 0, 2, 127, -128, 127, 0});
  CHECK(cast(reals, DType::int64) == Numbers{-2, 0, 0, 2, 300, -0x1p63, 0x1p63, 0});
  CHECK(cast(reals, DType::bool_) == Numbers{1, 1, 0, 1, 1, 1, 1, 1});
  CHECK(cast({DType::int32, {3}, {256, 300, -129}}, DType::int8) == Numbers{0, 44, 127});
  CHECK(cast({DType::int32, {2}, {256, 0}}, DType::bool_) == Numbers{1, 0});
  // Each lies just past a tie, which a first rounding to float32 would land on.
  CHECK(cast({DType::float64, {1}, {1 + 0x1p-11 + 0x1p-40}}, DType::float16) == Numbers{1 + 0x1p-10});
  CHECK(cast({DType::int64, {1}, {0x1p60 + 0x1p52 + 0x1p8}}, DType::bfloat16) == Numbers{0x1p60 + 0x1p53});
}

TEST_ON_EVERY_BACKEND("Casts round once, and stop at the limits of integers", check_casts)

}  // namespace
}  // namespace kernels::tests
