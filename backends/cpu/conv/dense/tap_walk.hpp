// Walks over a window one tap at a time, and gives each tap only the positions at which it meets data.
// Padding is then neither packed nor multiplied.
#pragma once

#include "conv/layer.hpp"
#include "gemm/grid.hpp"

namespace kernels::cpu::dense {

struct TapAxis : WindowAxis {
  int64_t run;  // the taps that one product serves

  int64_t products() const { return kernel / run; }
  // The outputs at which a product meets data and reaches some targets.
  Range outputs(int64_t tap, Range some) const {
    return transposed ? outputs_on({some.begin - (run - 1), some.end}, tap)
                      : outputs_on({0, in}, tap).within(some);
  }
};

// Where one tap's positions start among the sources and among the targets, and how many there are.
struct TapBox {
  int64_t tap;
  Dims source, target, count;
};

struct TapWalk {
  // With `in_runs`, a product serves all taps along the width.
  TapWalk(const Layer& layer, bool in_runs) {
    for (size_t i = 0; i < axes.size(); ++i) axes[i] = {layer.window(kDepth + i), 1};
    if (in_runs) axes[2].run = axes[2].kernel;
  }

  // The most sources that a box of targets reads, and those that a region does.
  Dims source_box(Dims box) const {
    for (size_t axis = kDepth; axis < kAxes; ++axis) box[axis] = axes[axis - kDepth].most_sources(box[axis]);
    return box;
  }
  Region sources_of(Region region) const {
    for (size_t axis = kDepth; axis < kAxes; ++axis) {
      const Range range = axes[axis - kDepth].sources_of(along(region, axis));
      region.origin[axis] = range.begin;
      region.count[axis] = range.size();
    }
    return region;
  }

  // Turns the strides of the sources' pixels and of the targets' into those of a tap's positions.
  std::pair<Dims, Dims> position_strides(Dims source, Dims target) const {
    for (size_t axis = kDepth; axis < kAxes; ++axis) {
      const TapAxis& window = axes[axis - kDepth];
      // Where the stride is never taken, the product could overflow.
      if (window.out > 1) (window.transposed ? target : source)[axis] *= window.stride;
    }
    return {source, target};
  }

  // Calls visit(TapBox) for each tap that meets data. Its places count from the corners of the two regions.
  template <class Visit>
  void for_each_tap(const Region& targets, const Region& sources, const Visit& visit) const {
    TapBox box{0, {}, {}, targets.count};
    const auto meets_data = [&](size_t axis, int64_t tap) {
      const TapAxis& window = axes[axis - kDepth];
      const Range outputs = window.outputs(tap, along(targets, axis));
      if (outputs.empty()) return false;
      const int64_t input = window.input(outputs.begin, tap);
      box.source[axis] = (window.transposed ? outputs.begin : input) - sources.origin[axis];
      box.target[axis] = (window.transposed ? input : outputs.begin) - targets.origin[axis];
      box.count[axis] = outputs.size();
      return true;
    };
    for (int64_t d = 0; d < axes[0].products(); ++d) {
      if (!meets_data(kDepth, d)) continue;
      for (int64_t h = 0; h < axes[1].products(); ++h) {
        if (!meets_data(kHeight, h)) continue;
        for (int64_t w = 0; w < axes[2].products(); ++w) {
          box.tap = (d * axes[1].products() + h) * axes[2].products() + w;
          if (meets_data(kWidth, w)) visit(box);
        }
      }
    }
  }

  std::array<TapAxis, 3> axes;

 private:
  static Range along(const Region& region, size_t axis) {
    return Range{0, region.count[axis]}.moved(region.origin[axis]);
  }
};

}  // namespace kernels::cpu::dense
