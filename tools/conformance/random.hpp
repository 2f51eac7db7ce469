// Seeded draws that are the same with every standard library, whose own distributions differ.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <random>
#include <string>

namespace kernels::conformance {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}
  explicit Random(const std::string& key) {
    std::seed_seq seeds(key.begin(), key.end());
    engine_.seed(seeds);
  }

  uint64_t bits() { return engine_(); }
  // In [0, 1).
  double unit() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }
  // Both ends are included.
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(unit() * static_cast<double>(high - low + 1));
  }
  bool percent(int chance) { return between(0, 99) < chance; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kernels::conformance
