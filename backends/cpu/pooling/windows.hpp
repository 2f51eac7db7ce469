// The windows of one pooling axis. Forward, a target is an output and its sources are the inputs in its
// window. Reversed, a target is an input and its sources are the outputs whose windows hold it.
#pragma once

#include <kernels/passes.hpp>

#include "pooling/tile.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// The sources first, first + step, ...
struct Span {
  int64_t first = 0;
  int64_t count = 0;
};

class AxisWindows {
 public:
  AxisWindows() = default;
  AxisWindows(const plugin::Axis& axis, plugin::Window kind, bool reversed, bool counts_padding);

  int64_t targets() const { return reversed_ ? axis_.in : axis_.out; }
  int64_t sources() const { return reversed_ ? axis_.out : axis_.in; }
  int64_t step() const { return step_; }
  Span at(int64_t target) const;
  // What an average over an output's window divides by along this axis; at least 1.
  int64_t divisor(int64_t output) const;
  int64_t most_taps() const;
  RowWindow row_window() const;
  bool dilated() const { return kind_ == plugin::Window::sliding && axis_.dilation > 1; }
  // Whether each input lies in exactly one window.
  bool partitions() const;

  // A range with all the sources of some targets, and a bound on its size for any `count` targets.
  Range reach(Range targets) const;
  int64_t most_reach(int64_t count) const;

  // Fractional windows exist only once drawn, into `drawn_size()` integers that must outlive their use.
  int64_t drawn_size() const { return kind_ == plugin::Window::fractional ? axis_.out + 1 : 0; }
  void draw(float u, int64_t* starts);

 private:
  Range hull(int64_t target) const;
  int64_t taps_below(int64_t output, int64_t position) const;
  Span dilated_reversed(int64_t input) const;

  plugin::Axis axis_;
  plugin::Window kind_ = plugin::Window::sliding;
  bool reversed_ = false;
  bool counts_padding_ = false;
  int64_t step_ = 1;
  const int64_t* starts_ = nullptr;
};

using Windows = std::array<AxisWindows, 3>;

// Whether the only window is the image.
bool is_global(const plugin::Pooling& pooling);

// A problem's windows. A global one becomes one long row.
Windows windows_of(const plugin::Pooling& pooling, bool reversed, bool counts_padding = false);

// A bound on the windows that hold one input.
int64_t most_overlap(const plugin::Pooling& pooling);

}  // namespace kernels::cpu
