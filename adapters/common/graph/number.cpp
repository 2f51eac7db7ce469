#include "adapters/common/graph/number.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "adapters/common/attempt.hpp"

namespace kernels::adapters {

struct Number::Term {
  Function function = nullptr;  // null for an extent
  Number a = 0, b = 0;
  KernelsValue value = 0;
  size_t axis = 0;
  size_t size = 1;  // how many terms an evaluation visits
};

Number Number::extent(KernelsValue value, size_t axis) {
  Number number = 0;
  number.term_ = std::make_shared<const Term>(Term{.value = value, .axis = axis});
  return number;
}

Number Number::of(Function function, const Number& a, const Number& b) {
  constexpr size_t kMostTerms = 1000;
  if (a.is_known() && b.is_known()) return function(a.constant_, b.constant_);
  const size_t size = 1 + (a.term_ ? a.term_->size : 0) + (b.term_ ? b.term_->size : 0);
  require(size <= kMostTerms, "shape arithmetic of over 1,000 steps");
  Number number = 0;
  number.term_ = std::make_shared<const Term>(Term{.function = function, .a = a, .b = b, .size = size});
  return number;
}

int64_t Number::integer() const {
  return std::isnan(constant_) ? 0 : static_cast<int64_t>(std::clamp<Real>(constant_, INT64_MIN, INT64_MAX));
}

bool Number::operator==(const Number& other) const {
  if (is_known() || other.is_known()) return term_ == other.term_ && constant_ == other.constant_;
  const auto fields = [](const Term& it) { return std::tie(it.function, it.a, it.b, it.value, it.axis); };
  return fields(*term_) == fields(*other.term_);
}

void Number::list_measured(std::vector<KernelsValue>& values) const {
  if (is_known()) return;
  if (term_->function == nullptr && std::ranges::count(values, term_->value) == 0)
    values.push_back(term_->value);
  term_->a.list_measured(values);
  term_->b.list_measured(values);
}

Number Number::evaluate(std::span<const KernelsValue> values, const int64_t* const* extents) const {
  if (is_known()) return *this;
  if (term_->function == nullptr)
    return extents[std::ranges::find(values, term_->value) - values.begin()][term_->axis];
  return of(term_->function, term_->a.evaluate(values, extents), term_->b.evaluate(values, extents));
}

using Real = Number::Real;

Real sum(Real a, Real b) { return a + b; }
Real difference(Real a, Real b) { return a - b; }
Real multiple(Real a, Real b) { return a * b; }
Real quotient(Real a, Real b) {
  require(b != 0, "shape arithmetic divides by zero");
  return a / b;
}
Real floored_remainder(Real a, Real b) { return a - b * std::floor(quotient(a, b)); }
Real smaller(Real a, Real b) { return std::min(a, b); }
Real larger(Real a, Real b) { return std::max(a, b); }

Number operator+(const Number& a, const Number& b) { return b == 0 ? a : a == 0 ? b : Number::of(sum, a, b); }
Number operator-(const Number& a, const Number& b) { return b == 0 ? a : Number::of(difference, a, b); }
Number operator*(const Number& a, const Number& b) {
  return b == 1 ? a : a == 1 ? b : Number::of(multiple, a, b);
}
Number minimum(const Number& a, const Number& b) { return Number::of(smaller, a, b); }
Number maximum(const Number& a, const Number& b) { return Number::of(larger, a, b); }
Number product(std::span<const Number> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), Number(1), std::multiplies());
}

bool are_known(const Numbers& numbers) { return std::ranges::all_of(numbers, &Number::is_known); }

Extents integers_of(const Numbers& numbers) {
  require(are_known(numbers), "an attribute that only a run can tell");
  Extents integers;
  for (const Number& number : numbers) integers.push_back(number.integer());
  return integers;
}

uint32_t unknown_among(const Numbers& numbers) {
  uint32_t bits = 0;
  for (size_t i = 0; i < numbers.size(); ++i) bits |= numbers[i].is_known() ? 0 : 1U << i % 32;
  return bits;
}

}  // namespace kernels::adapters
