#include "reference/windows.hpp"

#include <algorithm>

namespace kernels::reference {
namespace {

using plugin::Axis;

int64_t position_of(const Axis& axis, int64_t out, int64_t tap) {
  return out * axis.stride - axis.pad_before + tap * axis.dilation;
}

// How many taps of an output lie before `limit`. Counting them one by one could take years.
int64_t taps_before(const Axis& axis, int64_t out, int64_t limit) {
  const int64_t distance = limit - position_of(axis, out, 0);
  return distance <= 0 ? 0 : std::min((distance - 1) / axis.dilation + 1, axis.kernel);
}

std::vector<Link> links_of(const Axis& axis) {
  std::vector<Link> links;
  for (int64_t out = 0; out < axis.out; ++out) {
    for (int64_t tap = taps_before(axis, out, 0); tap < taps_before(axis, out, axis.in); ++tap) {
      links.push_back({out, tap, position_of(axis, out, tap)});
    }
  }
  return links;
}

Window interval(int64_t begin, int64_t end) {
  Window window{{}, static_cast<double>(end - begin)};
  for (int64_t i = begin; i < end; ++i) window.inputs.push_back(i);
  return window;
}

std::vector<Window> sliding(const Axis& axis) {
  std::vector<Window> windows(axis.out);
  for (int64_t out = 0; out < axis.out; ++out) {
    windows[out].padded_size = static_cast<double>(taps_before(axis, out, axis.in + axis.pad_after));
  }
  for (const Link& link : links_of(axis)) windows[link.out].inputs.push_back(link.in);
  return windows;
}

std::vector<Window> adaptive(const Axis& axis) {
  std::vector<Window> windows(axis.out);
  for (int64_t out = 0; out < axis.out; ++out) {
    windows[out] = interval(out * axis.in / axis.out, ((out + 1) * axis.in + axis.out - 1) / axis.out);
  }
  return windows;
}

float real(int64_t integer) { return static_cast<float>(integer); }

int64_t fractional_start(int64_t i, float v, float alpha) {
  return static_cast<int64_t>((real(i) + v) * alpha) - static_cast<int64_t>(v * alpha);
}

std::vector<Window> fractional_disjoint(const Axis& axis, float u) {
  const float alpha = real(axis.in) / real(axis.out);
  const int64_t q = axis.in / axis.out;
  const float v = u * std::min(real(q + 2) / alpha - 1, real(axis.in + 1 - q) / alpha - real(axis.out - 1));
  std::vector<Window> windows;
  int64_t begin = 0;
  for (int64_t i = 1; i < axis.out; ++i) {
    const int64_t end = std::min(std::max(fractional_start(i, v, alpha), begin + 1), axis.in - axis.out + i);
    windows.push_back(interval(begin, end));
    begin = end;
  }
  windows.push_back(interval(begin, axis.in));
  return windows;
}

std::vector<Window> fractional_sized(const Axis& axis, float u) {
  const int64_t last = axis.in - axis.kernel;
  std::vector<Window> windows;
  for (int64_t i = 0; i < axis.out - 1; ++i) {
    const int64_t begin = std::min(fractional_start(i, u, real(last) / real(axis.out - 1)), last);
    windows.push_back(interval(begin, begin + axis.kernel));
  }
  windows.push_back(interval(last, axis.in));
  return windows;
}

std::vector<Window> along(const Axis& axis, plugin::Window kind, float u) {
  if (kind == plugin::Window::sliding) return sliding(axis);
  if (kind == plugin::Window::adaptive) return adaptive(axis);
  return axis.kernel == 0 ? fractional_disjoint(axis, u) : fractional_sized(axis, u);
}

// The window over the axes of `outer` and one more axis, of that extent.
Window product(const Window& outer, const Window& inner, int64_t extent) {
  Window window{{}, outer.padded_size * inner.padded_size};
  for (const int64_t i : outer.inputs) {
    for (const int64_t j : inner.inputs) window.inputs.push_back(i * extent + j);
  }
  return window;
}

}  // namespace

Links::Links(const plugin::Geometry& geometry)
    : axes_(geometry.axes), links_{links_of(axes_[0]), links_of(axes_[1]), links_of(axes_[2])} {}

std::vector<Window> pooling_windows(const plugin::Run& run) {
  const plugin::Pooling pooling(run.problem());
  std::vector<Window> windows{interval(0, 1)};
  for (const Axis& axis : pooling.axes) {
    const std::vector<Window> inner = along(axis, pooling.window, run.random_u());
    std::vector<Window> refined;
    for (const Window& outer : windows) {
      for (const Window& window : inner) refined.push_back(product(outer, window, axis.in));
    }
    windows = std::move(refined);
  }
  return windows;
}

}  // namespace kernels::reference
