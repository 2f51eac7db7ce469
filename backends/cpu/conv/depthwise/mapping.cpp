#include "conv/depthwise/mapping.hpp"

#include <numeric>

namespace kernels::cpu::depthwise {

// The gcd is unsigned because GCC 12.2 can miscompile the absolute values that the signed one takes.
Mapping::Mapping(const plugin::Axis& axis, bool adjoint)
    : axis_(axis), adjoint_(adjoint), common_(std::gcd<uint64_t, uint64_t>(axis.stride, axis.dilation)) {}

int64_t Mapping::boundary(int64_t target) const {
  if (target == 0) return 0;
  if (target == targets()) return sources();
  const int64_t first = adjoint_ ? ceil_div(target + axis_.pad_before - axis_.span() + 1, axis_.stride)
                                 : target * axis_.stride - axis_.pad_before;
  return std::clamp<int64_t>(first, 0, sources());
}

Range Mapping::needed(Range range) const {
  const int64_t last = range.end - 1;
  const int64_t end = adjoint_ ? (last + axis_.pad_before) / axis_.stride + 1
                               : last * axis_.stride - axis_.pad_before + axis_.span();
  return {boundary(range.begin), std::clamp(end, boundary(range.end), sources())};
}

int64_t Mapping::most_needed(int64_t count) const {
  const int64_t inner = adjoint_ ? (count + axis_.span() - 2) / axis_.stride + 1
                                 : (count - 1) * axis_.stride + std::max(axis_.span(), axis_.stride);
  return std::max(
      {std::min(inner, sources()), needed({0, count}).size(), needed({targets() - count, targets()}).size()});
}

int64_t Mapping::period() const { return axis_.dilation / common_ * (adjoint_ ? axis_.stride : 1); }

int64_t Mapping::most_convs(int64_t count) const {
  return std::min(count, period()) * (adjoint_ ? ceil_div(taps(), axis_.stride / common_) : taps());
}

int64_t Mapping::parts_of_sum(int64_t filter_rows) const {
  const int64_t stride = axis_.stride / common_;
  const int64_t convs = !adjoint_ && stride <= kMostStride ? ceil_div(taps(), kMostTaps)
                                                           : ceil_div(ceil_div(taps(), stride), kMostTaps) *
                                                                 (adjoint_ ? 1 : std::min(stride, taps()));
  return convs * ceil_div(filter_rows, kMostPairs);
}

int64_t Mapping::strips_per_tap(int64_t count) const {
  // Of the targets in one period, only this many use a given tap.
  const int64_t phases = axis_.dilation / common_;
  return std::min(count, phases * ceil_div(ceil_div(count, period()), kStrip));
}

int64_t Mapping::plan_convs(Range range, int64_t filter_rows, Conv1d* convs) const {
  const int64_t stride = axis_.stride / common_;
  // A stride that has no microkernel becomes that many groups of taps, each with a stride of 1.
  const int64_t groups = !adjoint_ && stride > kMostStride ? stride : 1;
  const Range window = needed(range);
  int64_t count = 0;
  for (int64_t target = range.begin; target < std::min(range.end, range.begin + period()); ++target) {
    Conv1d conv{.taps = 1,
                .stride = adjoint_ ? 1 : static_cast<int>(stride / groups),
                .adds = false,
                .targets = ceil_div(range.end - target, period()),
                .first_target = target - range.begin,
                .target_step = period(),
                .source_step = adjoint_ ? axis_.dilation / common_ : axis_.dilation * groups,
                .tap_step = adjoint_ ? -stride : groups};
    const auto add_taps = [&](int64_t first_tap, int64_t first_source, int64_t taps) {
      const int64_t most_segments = filter_rows == 1 && conv.stride == 1 ? kMostSegments : 1;
      for (int64_t done = 0; done < taps; done += conv.taps) {
        const int64_t segments = std::min((taps - done) / kMostTaps, most_segments);
        conv.taps = static_cast<int>(segments > 0 ? segments * kMostTaps : taps - done);
        conv.first_tap = first_tap + done * conv.tap_step;
        conv.first_source = first_source + done * conv.source_step - window.begin;
        conv.inside = steps_into({0, window.size()}, conv.first_source, conv.source_step);
        convs[count++] = conv;
        conv.adds = true;
      }
    };
    if (adjoint_) {
      const auto reach = [&](int64_t tap) { return target + axis_.pad_before - tap * axis_.dilation; };
      int64_t tap = taps() - 1;
      while (tap >= 0 && reach(tap) % axis_.stride != 0) --tap;
      if (tap >= 0) {
        add_taps(tap, reach(tap) / axis_.stride, tap / stride + 1);
      } else {
        convs[count++] = conv;  // with nothing inside, it writes the bias
      }
    } else {
      for (int64_t tap = 0; tap < std::min(groups, taps()); ++tap) {
        add_taps(tap, target * axis_.stride - axis_.pad_before + tap * axis_.dilation,
                 ceil_div(taps() - tap, groups));
      }
    }
  }
  return count;
}

}  // namespace kernels::cpu::depthwise
