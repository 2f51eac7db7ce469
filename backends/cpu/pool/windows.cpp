#include "pool/windows.hpp"

#include <algorithm>

namespace kernels::cpu {

using plugin::Window;

namespace {

// floor(a * b / c), plus one if `up` and there is a remainder.
int64_t scaled(int64_t a, int64_t b, int64_t c, bool up) {
  return static_cast<int64_t>((static_cast<__int128_t>(a) * b + (up ? c - 1 : 0)) / c);
}

}  // namespace

AxisWindows::AxisWindows(const plugin::Axis& axis, Window kind, bool reversed, bool counts_padding)
    : axis_(axis, reversed), kind_(kind), counts_padding_(counts_padding) {
  if (axis.in == 1 && axis.out == 1 && kind != Window::sliding) {
    axis_ = WindowAxis({}, reversed);
    kind_ = Window::sliding;
  }
  if (kind_ == Window::sliding) {
    step_ = std::min(axis_.dilation / (reversed ? axis_.common_factor() : 1), sources());
  }
}

// From a target's first possible source to its last, before clipping.
Range AxisWindows::hull(int64_t target) const {
  if (kind_ == Window::adaptive) {
    return {scaled(target, sources(), targets(), false), scaled(target + 1, sources(), targets(), true)};
  }
  if (fractional()) {
    return {starts_[target], axis_.kernel == 0 ? starts_[target + 1] : starts_[target] + axis_.kernel};
  }
  return axis_.hull({target, target + 1});
}

// Solves output * stride + tap * dilation = position, by trying outputs or taps, whichever are fewer.
AxisWindows::Taps AxisWindows::dilated_reversed(int64_t input) const {
  const int64_t position = input + axis_.pad_before;
  const Range outputs = hull(input).within({0, axis_.out});
  const auto from = [&](int64_t first) { return Taps{first, (outputs.end - 1 - first) / step_ + 1}; };
  if (outputs.size() <= axis_.kernel) {
    for (int64_t output = outputs.begin; output < std::min(outputs.end, outputs.begin + step_); ++output) {
      if ((position - output * axis_.stride) % axis_.dilation == 0) return from(output);
    }
  } else {
    for (int64_t tap = std::min(axis_.kernel - 1, position / axis_.dilation); tap >= 0; --tap) {
      const int64_t start = position - tap * axis_.dilation;
      if (start % axis_.stride == 0) {
        return start / axis_.stride < outputs.end ? from(start / axis_.stride) : Taps();
      }
    }
  }
  return {};
}

AxisWindows::Taps AxisWindows::at(int64_t target) const {
  if (!dilated()) {
    const Range real = hull(target).within({0, sources()});
    return {real.begin, real.size()};
  }
  if (axis_.transposed) return dilated_reversed(target);
  const Range taps = axis_.taps_on({0, axis_.in}, target);
  return {axis_.input(target, taps.begin), taps.size()};
}

int64_t AxisWindows::divisor(int64_t output) const {
  if (kind_ != Window::sliding) {
    return scaled(output + 1, axis_.in, axis_.out, true) - scaled(output, axis_.in, axis_.out, false);
  }
  const Range counted =
      counts_padding_ ? Range{-axis_.pad_before, axis_.in + axis_.pad_after} : Range{0, axis_.in};
  return std::max<int64_t>(axis_.taps_on(counted, output).size(), 1);
}

int64_t AxisWindows::most_taps() const {
  if (fractional()) return axis_.kernel > 0 ? axis_.kernel : ceil_div(axis_.in, axis_.out);
  return std::min(ceil_div(most_reach(1), step_), kind_ == Window::sliding ? axis_.kernel : sources());
}

bool AxisWindows::is_whole() const {
  return kind_ == Window::sliding && axis_.kernel == axis_.in && axis_.out == 1 && axis_.dilation == 1 &&
         axis_.pad_before == 0;
}

bool AxisWindows::is_identity() const {
  return kind_ == Window::sliding && axis_.kernel == 1 && axis_.in == axis_.out &&
         (axis_.stride == 1 || axis_.in == 1);
}

Range AxisWindows::reach(Range targets) const {
  return Range{hull(targets.begin).begin, hull(targets.end - 1).end}.within({0, sources()});
}

int64_t AxisWindows::most_reach(int64_t count) const {
  if (kind_ != Window::sliding) return std::min(scaled(count, sources(), targets(), true) + 1, sources());
  return axis_.most_sources(count);
}

void AxisWindows::draw(float u, int64_t* starts) {
  if (!fractional()) return;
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

AxisWindows AxisWindows::pieces(int64_t sources, int64_t taps, bool reversed) {
  return {{.in = sources, .out = ceil_div(sources, taps), .kernel = taps, .stride = taps},
          Window::sliding,
          reversed,
          false};
}

Windows windows_of(const plugin::Pooling& pooling, bool reversed, bool counts_padding) {
  Windows windows;
  size_t next = windows.size();
  for (size_t i = next; i-- > 0;) {
    const AxisWindows axis(pooling.axes[i], pooling.window, reversed, counts_padding);
    if (!axis.is_identity() || axis.sources() > 1) windows[--next] = axis;
  }
  if (!std::ranges::all_of(windows, &AxisWindows::is_whole)) return windows;
  return {{{}, {}, AxisWindows::pieces(pooling.in_plane(), pooling.in_plane(), reversed)}};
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
