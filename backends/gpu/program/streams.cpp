#include "program/streams.hpp"

namespace kernels::gpu {

Stream::Stream(DType type, std::span<const Axis> innermost_first) : dtype(type) {
  for (const Axis& axis : innermost_first) {
    if (axis.extent == 1) continue;
    if (!axes.empty() && axis.stride == __int128_t{axes.back().stride} * axes.back().extent) {
      axes.back().extent *= axis.extent;
    } else {
      axes.push_back(axis);
    }
  }
  if (axes.empty()) axes.push_back({1, 0});
}

bool Stream::has_packs(int64_t lanes) const {
  const auto keeps_alignment = [&](const Axis& axis) { return axis.stride % lanes == 0; };
  return axes[0].stride == 1 && divides(lanes) && std::all_of(axes.begin() + 1, axes.end(), keeps_alignment);
}

int64_t Stream::span() const {
  int64_t elements = 1;
  for (const Axis& axis : axes) elements += (axis.extent - 1) * std::abs(axis.stride);
  return elements;
}

}  // namespace kernels::gpu
