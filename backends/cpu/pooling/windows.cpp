#include "pooling/windows.hpp"

#include <numeric>

namespace kernels::cpu {

using plugin::Window;

namespace {

// Reaching this much further costs less than leaving out the ends of rows.
constexpr int64_t kSlack = 8;

// Unsigned, because GCC 12.2 miscompiles std::gcd on signed integers.
int64_t common_factor(const plugin::Axis& axis) {
  return static_cast<int64_t>(std::gcd<uint64_t, uint64_t>(axis.dilation, axis.stride));
}

// floor(a * b / c), plus one if `up` and there is a remainder.
int64_t scaled(int64_t a, int64_t b, int64_t c, bool up) {
  return static_cast<int64_t>((static_cast<__int128_t>(a) * b + (up ? c - 1 : 0)) / c);
}

}  // namespace

AxisWindows::AxisWindows(const plugin::Axis& axis, Window kind, bool reversed, bool counts_padding)
    : axis_(axis), kind_(kind), reversed_(reversed), counts_padding_(counts_padding) {
  if (axis.in == 1 && axis.out == 1 && kind != Window::sliding) {
    axis_ = {};
    kind_ = Window::sliding;
  }
  if (kind_ == Window::sliding) {
    step_ = std::min(axis_.dilation / (reversed ? common_factor(axis_) : 1), sources());
  }
}

// From a target's first possible source to its last, before clipping.
Range AxisWindows::hull(int64_t target) const {
  if (kind_ == Window::adaptive) {
    return {scaled(target, sources(), targets(), false), scaled(target + 1, sources(), targets(), true)};
  }
  if (kind_ == Window::fractional) {
    return {starts_[target], axis_.kernel == 0 ? starts_[target + 1] : starts_[target] + axis_.kernel};
  }
  if (reversed_) return steps_into({target + 1 - axis_.span(), target + 1}, -axis_.pad_before, axis_.stride);
  const int64_t start = target * axis_.stride - axis_.pad_before;
  return {start, start + axis_.span()};
}

int64_t AxisWindows::taps_below(int64_t output, int64_t position) const {
  const int64_t start = output * axis_.stride - axis_.pad_before;
  return steps_into({0, position}, start, axis_.dilation).within({0, axis_.kernel}).end;
}

// Solves output * stride + tap * dilation = position, by trying outputs or taps, whichever are fewer.
Span AxisWindows::dilated_reversed(int64_t input) const {
  const int64_t position = input + axis_.pad_before;
  const Range outputs = hull(input).within({0, axis_.out});
  const auto from = [&](int64_t first) { return Span{first, (outputs.end - 1 - first) / step_ + 1}; };
  if (outputs.size() <= axis_.kernel) {
    for (int64_t output = outputs.begin; output < std::min(outputs.end, outputs.begin + step_); ++output) {
      if ((position - output * axis_.stride) % axis_.dilation == 0) return from(output);
    }
  } else {
    for (int64_t tap = std::min(axis_.kernel - 1, position / axis_.dilation); tap >= 0; --tap) {
      const int64_t start = position - tap * axis_.dilation;
      if (start % axis_.stride == 0) {
        return start / axis_.stride < outputs.end ? from(start / axis_.stride) : Span();
      }
    }
  }
  return {};
}

Span AxisWindows::at(int64_t target) const {
  if (!dilated()) {
    const Range real = hull(target).within({0, sources()});
    return {real.begin, real.size()};
  }
  if (reversed_) return dilated_reversed(target);
  const int64_t skipped = taps_below(target, 0);
  return {hull(target).begin + skipped * axis_.dilation, taps_below(target, axis_.in) - skipped};
}

int64_t AxisWindows::divisor(int64_t output) const {
  if (kind_ != Window::sliding) {
    return scaled(output + 1, axis_.in, axis_.out, true) - scaled(output, axis_.in, axis_.out, false);
  }
  const int64_t count = counts_padding_ ? taps_below(output, axis_.in + axis_.pad_after)
                                        : taps_below(output, axis_.in) - taps_below(output, 0);
  return std::max<int64_t>(count, 1);
}

int64_t AxisWindows::most_taps() const {
  return std::min(ceil_div(most_reach(1), step_), kind_ == Window::sliding ? axis_.kernel : sources());
}

RowWindow AxisWindows::row_window() const {
  if (kind_ != Window::sliding || reversed_ || dilated()) return RowWindow::other;
  if (axis_.kernel == 1 && axis_.stride == 1) return RowWindow::one_by_one;
  if (std::min(at(0).count, at(axis_.out - 1).count) < 2) return RowWindow::other;
  if (axis_.kernel == 2 && axis_.stride == 2) return RowWindow::two_by_two;
  if (axis_.kernel != 3 || axis_.stride > 2) return RowWindow::other;
  return axis_.stride == 1 ? RowWindow::three_by_one : RowWindow::three_by_two;
}

bool AxisWindows::partitions() const {
  return kind_ == Window::sliding && !dilated() && (axis_.out == 1 || axis_.stride == axis_.kernel) &&
         hull(axis_.out - 1).end >= axis_.in;
}

Range AxisWindows::reach(Range targets) const {
  const Range real = Range{hull(targets.begin).begin, hull(targets.end - 1).end}.within({0, sources()});
  if (targets.size() == this->targets() && real.size() + kSlack >= sources()) return {0, sources()};
  return real;
}

int64_t AxisWindows::most_reach(int64_t count) const {
  int64_t most = 0;
  if (kind_ == Window::sliding) {
    most = reversed_ ? ceil_div(count - 1 + axis_.span(), axis_.stride)
                     : (count - 1) * axis_.stride + axis_.span();
  } else if (kind_ == Window::adaptive) {
    most = scaled(count, sources(), targets(), true) + 1;
  } else {
    // Starts are multiples of a float32 ratio, and each is off by a few of its last places at most.
    const int64_t rounding = 2 + (axis_.in >> 19);
    most = rounding + (axis_.kernel == 0 ? scaled(count, axis_.in, axis_.out, true)
                                         : axis_.kernel + scaled(count - 1, axis_.in - axis_.kernel,
                                                                 std::max<int64_t>(axis_.out - 1, 1), true));
  }
  return count == targets() && most + kSlack >= sources() ? sources() : std::min(most, sources());
}

void AxisWindows::draw(float u, int64_t* starts) {
  if (kind_ != Window::fractional) return;
  starts_ = starts;
  const int64_t in = axis_.in;
  const int64_t out = axis_.out;
  const int64_t kernel = axis_.kernel;
  const auto real = [](int64_t integer) { return static_cast<float>(integer); };
  float alpha = real(in - kernel) / real(std::max<int64_t>(out - 1, 1));
  float shift = u;
  if (kernel == 0) {
    const int64_t quotient = in / out;
    alpha = real(in) / real(out);
    shift *= std::min(real(quotient + 2) / alpha - 1, real(in + 1 - quotient) / alpha - real(out - 1));
  }
  starts[0] = 0;
  for (int64_t i = 1; i < out; ++i) {
    const int64_t start =
        static_cast<int64_t>((real(i) + shift) * alpha) - static_cast<int64_t>(shift * alpha);
    starts[i] = kernel == 0 ? std::min(std::max(start, starts[i - 1] + 1), in - out + i)
                            : std::min(start, in - kernel);
  }
  if (kernel > 0) starts[out - 1] = in - kernel;
  starts[out] = in;
}

bool is_global(const plugin::Pooling& pooling) {
  const auto covers = [](const plugin::Axis& axis) {
    return axis.kernel == axis.in && axis.out == 1 && axis.dilation == 1 && axis.pad_before == 0;
  };
  return pooling.window == Window::sliding && std::all_of(pooling.axes.begin(), pooling.axes.end(), covers);
}

Windows windows_of(const plugin::Pooling& pooling, bool reversed, bool counts_padding) {
  std::array<plugin::Axis, 3> axes = pooling.axes;
  if (is_global(pooling)) {
    axes = {{{}, {}, {.in = pooling.in_plane(), .kernel = pooling.in_plane(), .stride = pooling.in_plane()}}};
  }
  Windows windows;
  for (size_t i = 0; i < 3; ++i) windows[i] = {axes[i], pooling.window, reversed, counts_padding};
  return windows;
}

int64_t most_overlap(const plugin::Pooling& pooling) {
  int64_t count = 1;
  for (const plugin::Axis& axis : pooling.axes) {
    count *= pooling.window == Window::fractional
                 ? std::clamp<int64_t>(axis.kernel, 1, axis.out)
                 : AxisWindows(axis, pooling.window, true, false).most_taps();
  }
  return count;
}

}  // namespace kernels::cpu
