#include "conv/dense/phases.hpp"

namespace kernels::cpu::dense {

Phases::Phases(const TapMap& tap_map, const WeightPanels& panels, const PackedLayout& source,
               const PackedLayout& target, const Dims& target_extents)
    : tap_steps_(panels.rows()), target_extents_(target_extents) {
  for (size_t axis = 0; axis < kAxes; ++axis) target_steps_[axis] = tap_map.target[axis].step;
  // A folded product has the taps along the width among its columns.
  const std::vector<TapMap::Tap> pointwise{
      {tap_map.source[kWidth].offsets[0], tap_map.target[kWidth].offsets[0]}};
  struct Tap {
    Dims phase, source;
    int64_t index;
  };
  std::vector<Tap> taps;
  for (const TapMap::Tap& d : tap_map.taps[kDepth]) {
    for (const TapMap::Tap& h : tap_map.taps[kHeight]) {
      for (const TapMap::Tap& w : panels.columns() == Columns::folded ? pointwise : tap_map.taps[kWidth])
        taps.push_back({{0, d.phase, h.phase, w.phase}, {0, d.source, h.source, w.source}, std::ssize(taps)});
    }
  }
  std::ranges::stable_sort(taps, {}, &Tap::phase);
  steps_.reserve(taps.size() * tap_steps_);
  tap_sources_.reserve(taps.size());
  for (const Tap& tap : taps) {
    if (phases_.empty() || phases_.back().offsets != tap.phase)
      phases_.push_back({tap.phase, target.offset(tap.phase), Range().moved(std::ssize(tap_sources_))});
    ++phases_.back().taps.end;
    tap_sources_.push_back(tap.source);
    const int64_t first = source.offset(tap.source);
    for (int64_t row = 0; row < tap_steps_; ++row)
      steps_.push_back({first + row * source.channel_stride(), (tap.index * tap_steps_ + row) * panels.nr()});
  }
}

int64_t Phases::most_steps() const {
  return tap_steps_ *
         std::ranges::max(phases_, {}, [](const Phase& phase) { return phase.taps.size(); }).taps.size();
}

Dims Phases::within_target(const Region& region, const Dims& offsets) const {
  Dims count;
  for (size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t step = target_steps_[axis];
    const int64_t room = target_extents_[axis] - region.origin[axis] * step - offsets[axis];
    count[axis] = room <= 0 ? 0 : std::min(region.count[axis], ceil_div(room, step));
  }
  return count;
}

}  // namespace kernels::cpu::dense
