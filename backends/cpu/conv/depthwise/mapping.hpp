// Which source positions a target position reads, along one axis.
#pragma once

#include <kernels/passes.hpp>

#include "microkernels/depthwise_loops.hpp"

namespace kernels::cpu::depthwise {

// Forward, the targets are the convolution's outputs and the sources its inputs. The adjoint swaps them.
class Mapping {
 public:
  Mapping() = default;
  Mapping(const plugin::Axis& axis, bool adjoint);

  const plugin::Axis& axis() const { return axis_; }
  int64_t sources() const { return adjoint_ ? axis_.out : axis_.in; }
  int64_t targets() const { return adjoint_ ? axis_.in : axis_.out; }
  int64_t taps() const { return axis_.kernel; }
  // True for an axis with one source, one target and one tap, which could be left out.
  bool is_point() const { return sources() == 1 && targets() == 1 && taps() == 1 && source(0, 0) == 0; }

  // Negative where the tap reads nothing.
  int64_t source(int64_t target, int64_t tap) const {
    int64_t position = target * axis_.stride - axis_.pad_before + tap * axis_.dilation;
    if (adjoint_) {
      position = target + axis_.pad_before - tap * axis_.dilation;
      if (axis_.stride > 1) position = position % axis_.stride == 0 ? position / axis_.stride : -1;
    }
    return position < sources() ? position : -1;
  }

  // Where a target reads a source through the tap k, the next one does through k + tap_shift(), if there is
  // such a tap. Neighbours share no source where this is taps() or more in magnitude.
  int64_t tap_shift() const {
    if (adjoint_) return axis_.dilation == 1 ? 1 : taps();
    return axis_.stride % axis_.dilation == 0 ? -axis_.stride / axis_.dilation : taps();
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
  // The most running sums that a target adds up, under so many rows of the filter.
  int64_t parts_of_sum(int64_t filter_rows) const;
  // How many strips of `count` targets in a row add to one tap's gradient, at most.
  int64_t strips_per_tap(int64_t count) const;

 private:
  int64_t boundary(int64_t target) const;

  plugin::Axis axis_;
  bool adjoint_ = false;
  int64_t common_ = 1;  // factor of the stride and the dilation
};

}  // namespace kernels::cpu::depthwise
