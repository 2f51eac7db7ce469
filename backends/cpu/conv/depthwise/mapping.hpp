// How the depthwise microkernels cover one axis of a window: which sources a tile needs, and its Conv1ds.
#pragma once

#include "microkernels/depthwise_loops.hpp"
#include "tile/window.hpp"

namespace kernels::cpu::depthwise {

class Mapping : public WindowAxis {
 public:
  Mapping() = default;
  Mapping(const plugin::Axis& axis, bool adjoint) : WindowAxis(axis, adjoint), common_(common_factor()) {}

  int64_t taps() const { return kernel; }
  // True for an axis with one source, one target and one tap, which could be left out.
  bool is_point() const { return sources() == 1 && targets() == 1 && taps() == 1 && source(0, 0) == 0; }

  // Where a target reads a source through the tap k, the next one does through k + tap_shift(), if there is
  // such a tap. Neighbours share no source where this is taps() or more in magnitude.
  int64_t tap_shift() const {
    if (transposed) return dilation == 1 ? 1 : taps();
    return stride % dilation == 0 ? -stride / dilation : taps();
  }

  // Gives each source to one range of targets, so that a sum over the sources counts each once.
  Range owned(Range range) const { return {boundary(range.begin), boundary(range.end)}; }
  // The sources that the targets read or own.
  Range needed(Range range) const;
  // No `count` targets in a row need more sources than this.
  int64_t most_needed(int64_t count) const;

  // Targets this far apart use the same taps, on sources that are a whole number of taps apart.
  int64_t period() const;
  // Writes the Conv1ds that make up `range`, with positions counted from its start and from that of
  // needed(range). Returns how many there are: at most most_convs(range.size()).
  int64_t plan_convs(Range range, int64_t filter_rows, Conv1d* convs) const;
  int64_t most_convs(int64_t count) const;
  // The most running sums that a target adds up, under this many rows of the filter.
  int64_t parts_of_sum(int64_t filter_rows) const;
  // How many strips of `count` targets in a row add to one tap's gradient, at most.
  int64_t strips_per_tap(int64_t count) const;

 private:
  int64_t boundary(int64_t target) const;

  int64_t common_ = 1;  // the common factor of the stride and the dilation
};

}  // namespace kernels::cpu::depthwise
