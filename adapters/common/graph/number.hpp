// Shape arithmetic. A host computes with extents in nodes of its own; here they become expressions, which are
// evaluated once for each size.
#pragma once

#include <memory>
#include <span>

#include "adapters/common/graph/host_graph.hpp"

namespace kernels::adapters {

// A constant, an extent of one of a graph's values, or a function of two other numbers.
class Number {
 public:
  // It holds every int64_t and every double exactly.
  using Real = long double;
  using Function = Real (*)(Real, Real);

  template <class T>
    requires std::is_arithmetic_v<T>
  Number(T constant) : constant_(static_cast<Real>(constant)) {}
  static Number extent(KernelsValue value, size_t axis);
  // It is a constant if both arguments are. An expression that grows too large is declined.
  static Number of(Function function, const Number& a, const Number& b = 0);

  bool is_known() const { return term_ == nullptr; }
  // These two are for a constant. Its integer stops at the limits of int64_t.
  Real real() const { return constant_; }
  int64_t integer() const;
  // Whether they are the same expression. Others may still be equal in every run.
  bool operator==(const Number& other) const;

  // Adds the values whose extents it reads, unless they are listed.
  void list_measured(std::vector<KernelsValue>& values) const;
  // `extents` has those of each of `values`.
  Number evaluate(std::span<const KernelsValue> values, const int64_t* const* extents) const;

 private:
  struct Term;

  Real constant_ = 0;
  std::shared_ptr<const Term> term_;
};

using Numbers = std::vector<Number>;

// The functions of shape arithmetic. A division by zero refuses the size.
Number::Real sum(Number::Real a, Number::Real b);
Number::Real difference(Number::Real a, Number::Real b);
Number::Real multiple(Number::Real a, Number::Real b);
Number::Real quotient(Number::Real a, Number::Real b);
Number::Real floored_remainder(Number::Real a, Number::Real b);
Number::Real smaller(Number::Real a, Number::Real b);
Number::Real larger(Number::Real a, Number::Real b);

Number operator+(const Number& a, const Number& b);
Number operator-(const Number& a, const Number& b);
Number operator*(const Number& a, const Number& b);
Number minimum(const Number& a, const Number& b);
Number maximum(const Number& a, const Number& b);
Number product(std::span<const Number> numbers);

bool are_known(const Numbers& numbers);
// Those of constants.
Extents integers_of(const Numbers& numbers);
// A bit for each number that is not a constant.
uint32_t unknown_among(const Numbers& numbers);

}  // namespace kernels::adapters
