#include "conv/dense/tap_map.hpp"

namespace kernels::cpu::dense {

TapOffsets TapOffsets::of(int64_t step, std::vector<int64_t> offsets) {
  std::ranges::sort(offsets);
  offsets.erase(std::unique(offsets.begin(), offsets.end()), offsets.end());
  return {step, std::move(offsets)};
}

int64_t held(const Footprint& footprint, const Dims& box) {
  int64_t pixels = 1;
  for (size_t axis = 0; axis < kAxes; ++axis) pixels *= footprint[axis].held(box[axis]);
  return pixels;
}

TapMap::TapMap(const Layer& layer) : positions{layer.batch}, taps{{{Tap{}}}} {
  for (size_t axis = kDepth; axis < kAxes; ++axis) {
    const WindowAxis window = layer.window(axis);
    std::vector<int64_t> sources, phases;
    for (int64_t tap = 0; tap < window.kernel; ++tap) {
      const int64_t shift = window.shift(tap), strides = floor_div(shift, window.stride);
      phases.push_back(window.transposed ? shift - strides * window.stride : 0);
      sources.push_back(window.transposed ? -strides : shift);
      taps[axis].push_back({sources.back(), phases.back()});
    }
    const int64_t period = window.transposed ? std::min(window.stride, window.in) : 1;
    positions[axis] = ceil_div(window.targets(), period);
    source[axis] =
        TapOffsets::of(window.transposed || window.out == 1 ? 1 : window.stride, std::move(sources));
    target[axis] = TapOffsets::of(period, std::move(phases));
  }
}

bool TapMap::has_gaps() const {
  return std::ranges::any_of(target, [](const TapOffsets& phases) {
    return std::ranges::lower_bound(phases.offsets, phases.step) - phases.offsets.begin() < phases.step;
  });
}

}  // namespace kernels::cpu::dense
