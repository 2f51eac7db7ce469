// The geometry of a sliding window along one axis, for convolutions, pooling and patches alike.
#pragma once

#include <kernels/passes.hpp>
#include <numeric>

#include "tile/range.hpp"

namespace kernels::cpu {

// Tap t of output o lies on the input o * stride + shift(t). A pass reads *sources* and writes *targets*.
// Forward, the sources are the inputs. A transposed pass, such as a gradient, reads outputs and writes
// inputs.
struct WindowAxis : plugin::Axis {
  WindowAxis() = default;
  explicit WindowAxis(const plugin::Axis& axis, bool is_transposed = false)
      : plugin::Axis(axis), transposed(is_transposed) {}

  int64_t sources() const { return transposed ? out : in; }
  int64_t targets() const { return transposed ? in : out; }
  int64_t shift(int64_t tap) const { return tap * dilation - pad_before; }
  int64_t input(int64_t output, int64_t tap) const { return output * stride + shift(tap); }
  // It is unsigned because GCC 12.2 can miscompile the absolute values that a signed gcd takes.
  int64_t common_factor() const {
    return static_cast<int64_t>(std::gcd<uint64_t, uint64_t>(stride, dilation));
  }

  // The outputs for which a tap lies on one of these inputs.
  Range outputs_on(Range inputs, int64_t tap) const {
    return steps_into(inputs, shift(tap), stride).within({0, out});
  }
  // The taps of an output that lie on one of these inputs.
  Range taps_on(Range inputs, int64_t output) const {
    return steps_into(inputs, input(output, 0), dilation).within({0, kernel});
  }

  // The source that a target reads through a tap, or a negative number if there is none.
  int64_t source(int64_t target, int64_t tap) const {
    int64_t position = transposed ? target - shift(tap) : input(target, tap);
    if (transposed && stride > 1) position = position % stride == 0 ? position / stride : -1;
    return position < sources() ? position : -1;
  }

  // From the first source that some targets could read to the last, as if the sources had no ends.
  Range hull(Range some) const {
    if (transposed) return steps_into({some.begin - (span() - 1), some.end}, -pad_before, stride);
    return {input(some.begin, 0), input(some.end - 1, 0) + span()};
  }
  Range sources_of(Range some) const { return hull(some).within({0, sources()}); }
  // A bound on the size of that range, for any `count` targets in a row.
  int64_t most_sources(int64_t count) const {
    return std::min(sources(),
                    transposed ? ceil_div(count - 1 + span(), stride) : (count - 1) * stride + span());
  }
  // Whether a kernel that gives every target all its taps would read beyond the sources.
  bool reads_padding() const {
    return hull({0, targets()}).begin < 0 || hull({0, targets()}).end > sources();
  }

  bool transposed = false;
};

}  // namespace kernels::cpu
