#include "conv/depthwise/mapping.hpp"

namespace kernels::cpu::depthwise {

int64_t Mapping::boundary(int64_t target) const {
  return target == 0 ? 0 : target == targets() ? sources() : sources_of({target, target + 1}).begin;
}

Range Mapping::needed(Range range) const {
  return {boundary(range.begin), std::max(sources_of(range).end, boundary(range.end))};
}

int64_t Mapping::most_needed(int64_t count) const {
  // Forward, each target also owns the sources between its window and the next.
  const int64_t inner = std::max(most_sources(count), transposed ? 0 : std::min(count * stride, sources()));
  return std::max({inner, needed({0, count}).size(), needed({targets() - count, targets()}).size()});
}

int64_t Mapping::period() const { return dilation / common_ * (transposed ? stride : 1); }

int64_t Mapping::most_convs(int64_t count) const {
  return std::min(count, period()) * (transposed ? ceil_div(taps(), stride / common_) : taps());
}

int64_t Mapping::parts_of_sum(int64_t filter_rows) const {
  const int64_t step = stride / common_;
  const int64_t convs = !transposed && step <= kMostStride ? ceil_div(taps(), kMostTaps)
                                                           : ceil_div(ceil_div(taps(), step), kMostTaps) *
                                                                 (transposed ? 1 : std::min(step, taps()));
  return convs * ceil_div(filter_rows, kMostPairs);
}

int64_t Mapping::strips_per_tap(int64_t count) const {
  // Of the targets in one period, only this many use a given tap.
  const int64_t phases = dilation / common_;
  return std::min(count, phases * ceil_div(ceil_div(count, period()), kStrip));
}

int64_t Mapping::plan_convs(Range range, int64_t filter_rows, Conv1d* convs) const {
  const int64_t step = stride / common_;
  // A stride that has no microkernel becomes that many groups of taps, each with a stride of 1.
  const int64_t groups = !transposed && step > kMostStride ? step : 1;
  const Range window = needed(range);
  int64_t count = 0;
  for (int64_t target = range.begin; target < std::min(range.end, range.begin + period()); ++target) {
    Conv1d conv{.taps = 1,
                .stride = transposed ? 1 : static_cast<int>(step / groups),
                .adds = false,
                .targets = ceil_div(range.end - target, period()),
                .first_target = target - range.begin,
                .target_step = period(),
                .source_step = transposed ? dilation / common_ : dilation * groups,
                .tap_step = transposed ? -step : groups};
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
    if (transposed) {
      const auto reach = [&](int64_t tap) { return target - shift(tap); };
      int64_t tap = taps() - 1;
      while (tap >= 0 && reach(tap) % stride != 0) --tap;
      if (tap >= 0) {
        add_taps(tap, reach(tap) / stride, tap / step + 1);
      } else {
        convs[count++] = conv;  // with nothing inside, it writes the bias
      }
    } else {
      for (int64_t tap = 0; tap < std::min(groups, taps()); ++tap) {
        add_taps(tap, input(target, tap), ceil_div(taps() - tap, groups));
      }
    }
  }
  return count;
}

}  // namespace kernels::cpu::depthwise
