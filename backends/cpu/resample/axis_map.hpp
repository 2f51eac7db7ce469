// A sparse linear map along one axis: for each position of the result, the terms that it adds up.
#pragma once

#include <array>
#include <kernels/plugin.hpp>

#include "tile/range.hpp"

namespace kernels::cpu {

struct AxisMap {
  struct Term {
    int64_t source;
    double weight;
  };

  // The maps along depth, height and width of a problem of make_axis_maps.
  static std::array<AxisMap, 3> of(const plugin::Problem& problem);
  static AxisMap identity(int64_t size);

  int64_t size() const { return std::ssize(starts) - 1; }
  std::span<const Term> operator[](int64_t position) const {
    return {terms.data() + starts[position], terms.data() + starts[position + 1]};
  }
  size_t bytes() const { return terms.size() * sizeof(Term) + starts.size() * sizeof(int64_t); }
  int64_t most_terms() const;
  bool is_identity() const;
  // The smallest range that holds the sources of these positions. It is never empty.
  Range sources_of(Range positions) const;
  AxisMap adjoint() const;

  int64_t sources;
  std::vector<int64_t> starts{0};
  std::vector<Term> terms{};
};

}  // namespace kernels::cpu
