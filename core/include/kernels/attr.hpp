// An attribute that owns its value, for callers and for the lowerings of plugins. Links to nothing.
#pragma once

#include <bit>
#include <concepts>
#include <kernels/types.hpp>
#include <span>
#include <utility>

namespace kernels {

// The entries of a list of floats, from the integers that hold their bytes.
inline std::vector<double> as_reals(std::span<const int64_t> words) {
  std::vector<double> reals;
  reals.reserve(words.size());
  for (const int64_t word : words) reals.push_back(std::bit_cast<double>(word));
  return reals;
}

// A named value: {"strides", {2, 2}}, {"groups", 4}, {"ceil_mode", true}, {"pooling_type", "max"}.
struct Attr {
  std::string name;
  KernelsAttrKind kind;
  int64_t integer = 0;
  double real = 0;
  std::string text;
  std::vector<int64_t> ints;

  template <std::integral T>
  Attr(std::string key, T value)
      : name(std::move(key)),
        kind(std::same_as<T, bool> ? KERNELS_ATTR_BOOL : KERNELS_ATTR_INT),
        integer(static_cast<int64_t>(value)) {}
  template <std::floating_point T>
  Attr(std::string key, T value) : name(std::move(key)), kind(KERNELS_ATTR_FLOAT), real(value) {}
  Attr(std::string key, std::string value)
      : name(std::move(key)), kind(KERNELS_ATTR_STRING), text(std::move(value)) {}
  Attr(std::string key, std::initializer_list<int64_t> values)
      : name(std::move(key)), kind(KERNELS_ATTR_INTS), ints(values) {}
  template <std::integral T>
  Attr(std::string key, const std::vector<T>& values)
      : name(std::move(key)), kind(KERNELS_ATTR_INTS), ints(values.begin(), values.end()) {}
  template <std::floating_point T>
  Attr(std::string key, std::initializer_list<T> values) : Attr(std::move(key), std::vector<T>(values)) {}
  template <std::floating_point T>
  Attr(std::string key, const std::vector<T>& values) : name(std::move(key)), kind(KERNELS_ATTR_FLOATS) {
    for (const double value : values) ints.push_back(std::bit_cast<int64_t>(value));
  }

  std::vector<double> reals() const { return as_reals(ints); }
  KernelsAttr raw() const {
    return {name.c_str(), kind, integer, real, text.c_str(), ints.data(), ints.size()};
  }
};

using Attrs = std::vector<Attr>;

// They point into `attrs`.
inline std::vector<KernelsAttr> raw_attrs(const Attrs& attrs) {
  std::vector<KernelsAttr> raw;
  raw.reserve(attrs.size());
  for (const Attr& attr : attrs) raw.push_back(attr.raw());
  return raw;
}

}  // namespace kernels
