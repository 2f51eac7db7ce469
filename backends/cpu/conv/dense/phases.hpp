// The steps of a direct convolution's products. A *phase* is the target elements at one offset within the
// stride on each axis, and is a product of its own. A forward pass has one phase, and a strided input
// gradient several.
#pragma once

#include "conv/dense/packed_layout.hpp"

namespace kernels::cpu::dense {

class Phases {
 public:
  struct Phase {
    Dims offsets;
    int64_t target;  // the same offsets in the packed target
    Range taps;      // its share of all phases' taps
  };

  Phases(const TapMap& tap_map, const WeightPanels& panels, const PackedLayout& source,
         const PackedLayout& target, const Dims& target_extents);

  std::span<const Phase> all() const { return phases_; }
  // There is one for each of the phase's taps and each row of a panel.
  std::span<const Offsets> steps(const Phase& phase) const {
    return std::span(steps_).subspan(phase.taps.begin * tap_steps_, phase.taps.size() * tap_steps_);
  }
  // The TapMap's source offsets of each of its taps.
  std::span<const Dims> tap_sources(const Phase& phase) const {
    return std::span(tap_sources_).subspan(phase.taps.begin, phase.taps.size());
  }
  int64_t most_steps() const;
  // The positions of a region at which these offsets lie within the target.
  Dims within_target(const Region& region, const Dims& offsets) const;
  size_t state_bytes() const {
    return phases_.capacity() * sizeof(Phase) + steps_.capacity() * sizeof(Offsets) +
           tap_sources_.capacity() * sizeof(Dims);
  }

 private:
  int64_t tap_steps_;
  Dims target_extents_, target_steps_;
  std::vector<Phase> phases_;
  std::vector<Offsets> steps_;
  std::vector<Dims> tap_sources_;
};

}  // namespace kernels::cpu::dense
