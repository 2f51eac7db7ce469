#include "resample/axis_map.hpp"

#include <kernels/passes.hpp>
#include <numeric>

namespace kernels::cpu {
namespace {

template <class Real>
AxisMap interpolation(const plugin::ResampledAxis<Real>& axis) {
  AxisMap map{axis.in};
  for (int64_t position = 0; position < axis.out; ++position) {
    const auto [first, weight] = axis.taps(position);
    map.terms.push_back({first, 1.0 - weight});
    if (weight != 0) map.terms.push_back({first + 1, weight});
    map.starts.push_back(std::ssize(map.terms));
  }
  return map;
}

AxisMap extension(const plugin::PaddedAxis<>& axis, plugin::Border border) {
  AxisMap map{axis.in};
  for (int64_t position = 0; position < axis.out(); ++position) {
    map.terms.push_back({axis.source(position, border), 1});
    map.starts.push_back(position + 1);
  }
  return map;
}

}  // namespace

std::array<AxisMap, 3> AxisMap::of(const plugin::Problem& problem) {
  std::array<AxisMap, 3> maps;
  if (kernels_find_attr(&problem.raw(), "paddings") != nullptr) {
    plugin::Padding padding(problem);
    padding.axes.insert(padding.axes.begin(), 3 - padding.axes.size(), {});
    for (size_t i = 0; i < 3; ++i) maps[i] = extension(padding.axes[i], padding.border);
  } else {
    const plugin::Resampling resampling(problem);
    for (size_t i = 0; i < 3; ++i)
      maps[i] = problem.dtype() == DType::float64 ? interpolation(resampling.axes[i])
                                                  : interpolation(resampling.axis<float>(i));
  }
  for (AxisMap& map : maps) {
    if (problem.direction() != plugin::Direction::forward) map = map.adjoint();
  }
  return maps;
}

AxisMap AxisMap::identity(int64_t size) { return extension({.in = size}, plugin::Border::replicate); }

bool AxisMap::is_identity() const {
  for (int64_t position = 0; position < size(); ++position) {
    const std::span own = (*this)[position];
    if (own.size() != 1 || own[0].source != position || own[0].weight != 1) return false;
  }
  return sources == size();
}

Range AxisMap::sources_of(Range positions) const {
  const std::span own(terms.data() + starts[positions.begin], terms.data() + starts[positions.end]);
  if (own.empty()) return {0, 1};
  const auto [least, most] = std::ranges::minmax(own, {}, &Term::source);
  return {least.source, most.source + 1};
}

int64_t AxisMap::most_terms() const {
  int64_t most = 0;
  for (int64_t position = 0; position < size(); ++position)
    most = std::max(most, starts[position + 1] - starts[position]);
  return most;
}

AxisMap AxisMap::adjoint() const {
  AxisMap other{size(), std::vector<int64_t>(sources + 1), terms};
  for (const Term& term : terms) ++other.starts[term.source + 1];
  std::partial_sum(other.starts.begin(), other.starts.end(), other.starts.begin());
  std::vector<int64_t> next = other.starts;
  for (int64_t position = 0; position < size(); ++position) {
    for (const Term& term : (*this)[position]) other.terms[next[term.source]++] = {position, term.weight};
  }
  return other;
}

}  // namespace kernels::cpu
