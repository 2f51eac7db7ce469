// The windows of one pooling axis, which may be adaptive or fractional as well as sliding. Forward, a target
// is an output and its sources are the inputs in its window. Reversed, a target is an input and its sources
// are the outputs whose windows hold it.
#pragma once

#include "tile/window.hpp"

namespace kernels::cpu {

class AxisWindows {
 public:
  // The sources first, first + step(), ...
  struct Taps {
    int64_t first = 0;
    int64_t count = 0;
  };

  AxisWindows() = default;
  AxisWindows(const plugin::Axis& axis, plugin::Window kind, bool reversed, bool counts_padding);
  // Windows that follow each other, of which the last may be short.
  static AxisWindows pieces(int64_t sources, int64_t taps, bool reversed = false);
  static AxisWindows identity(int64_t extent) { return pieces(extent, 1); }

  int64_t targets() const { return axis_.targets(); }
  int64_t sources() const { return axis_.sources(); }
  int64_t step() const { return step_; }
  // The inputs from one window to the next, rounded up.
  int64_t stride() const {
    return kind_ == plugin::Window::sliding ? std::min(axis_.stride, axis_.in)
                                            : ceil_div(axis_.in, axis_.out);
  }
  Taps at(int64_t target) const;
  // The inputs from the first tap of an output's sliding window to its last, padding included.
  Range window_of(int64_t output) const { return Range{0, axis_.span()}.moved(axis_.input(output, 0)); }
  // What an average over an output's window divides by along this axis; at least 1.
  int64_t divisor(int64_t output) const;
  // A bound, but for fractional windows an estimate.
  int64_t most_taps() const;
  bool dilated() const { return kind_ == plugin::Window::sliding && axis_.dilation > 1; }
  bool fractional() const { return kind_ == plugin::Window::fractional; }
  // Whether the only window is the axis.
  bool is_whole() const;
  bool is_identity() const;

  // A range with all the sources of some targets, and a bound on its size for any `count` targets. Not for
  // fractional windows.
  Range reach(Range targets) const;
  int64_t most_reach(int64_t count) const;

  // Fractional windows exist only once drawn, into `drawn_size()` integers that must outlive their use.
  int64_t drawn_size() const { return fractional() ? axis_.out + 1 : 0; }
  void draw(float u, int64_t* starts);

 private:
  Range hull(int64_t target) const;
  Taps dilated_reversed(int64_t input) const;

  WindowAxis axis_;
  plugin::Window kind_ = plugin::Window::sliding;
  bool counts_padding_ = false;
  int64_t step_ = 1;
  const int64_t* starts_ = nullptr;
};

using Windows = std::array<AxisWindows, 3>;

// A problem's windows. Axes of one element go first, and a global window becomes one long row.
Windows windows_of(const plugin::Pooling& pooling, bool reversed, bool counts_padding = false);

// These count for one plane.
inline int64_t sources_of(const Windows& w) { return w[0].sources() * w[1].sources() * w[2].sources(); }
inline int64_t targets_of(const Windows& w) { return w[0].targets() * w[1].targets() * w[2].targets(); }
inline int64_t taps_of(const Windows& w) { return w[0].most_taps() * w[1].most_taps() * w[2].most_taps(); }

// A bound on the windows that hold one input.
int64_t most_overlap(const plugin::Pooling& pooling);

}  // namespace kernels::cpu
