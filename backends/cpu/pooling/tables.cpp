// The tables of a tile. A Sweeper keeps them for as long as its tiles have the same box.
#include "pooling/sweeper.hpp"

namespace kernels::cpu {

bool Sweeper::update_axis(size_t axis, Range targets) {
  if (targets == targets_[axis]) return false;
  const AxisWindows& windows = windows_[axis];
  const Range sources = windows.reach(targets);
  targets_[axis] = targets;
  sources_[axis] = sources;
  const bool divides =
      sweep_.reduction == Reduction::average || sweep_.reduction == Reduction::average_spread;
  for (int64_t i = 0; i < targets.size(); ++i) {
    const Span span = windows.at(targets.begin + i);
    const int64_t divisor = divides ? windows.divisor(targets.begin + i) : 1;
    reaches_[axis][i] = {span.count == 0 ? 0 : span.first - sources.begin, span.count, Real(divisor)};
  }
  for (int64_t i = 0; weighted() && i < sources.size(); ++i) {
    weights_[axis][i] = Real(1.0 / windows.divisor(sources.begin + i));
  }
  return true;
}

void Sweeper::build_rows(const Pitches& source, const Pitches& target) {
  const std::array<int64_t, 2> step{windows_[0].step(), windows_[1].step()};
  const std::array<int64_t, 2> position{windows_[1].sources() * windows_[2].sources(), windows_[2].sources()};
  Row* row = rows_;
  Line* end = lines_;
  for (int64_t z = 0; z < targets_[0].size(); ++z) {
    for (int64_t y = 0; y < targets_[1].size(); ++y, ++row) {
      const Reach& deep = reaches_[0][z];
      const Reach& down = reaches_[1][y];
      const bool same_count = y > 0 && down.count == reaches_[1][y - 1].count;
      const bool repeats = same_count && down.first == reaches_[1][y - 1].first;
      // Without weights, lines depend only on how many there are.
      for (int64_t i = 0; !(weighted() ? repeats : same_count) && i < deep.count; ++i) {
        for (int64_t j = 0; j < down.count; ++j) {
          const int64_t slices = i * step[0];
          const int64_t rows = j * step[1];
          *end++ = {
              slices * source.axes[0] + rows * source.axes[1], slices * position[0] + rows * position[1],
              Real(weighted() ? weights_[0][deep.first + slices].full * weights_[1][down.first + rows].full
                              : 1)};
        }
      }
      *row = {{end - deep.count * down.count, end},
              deep.first * source.axes[0] + down.first * source.axes[1],
              z * target.axes[0] + y * target.axes[1],
              deep.first * position[0] + down.first * position[1],
              Real(deep.divisor.full * down.divisor.full),
              repeats};
    }
  }
  tile_.rows = {rows_, row};
  tile_.row_pitch = target.axes[1];
}

bool Sweeper::same_shape(const Group& group, const Reach& window) const {
  if (group.taps != window.count) return false;
  for (int64_t i = 0; weighted() && i < window.count; ++i) {
    const int64_t distance = i * tile_.step;
    if (weights_[2][group.column[0] + distance].full != weights_[2][window.first + distance].full) {
      return false;
    }
  }
  return true;
}

// A recent group that has room for a slot with this window, or else a new one.
Group& Sweeper::open_group(const Reach& window) {
  constexpr size_t kRecent = 8;
  for (size_t i = group_count_; i > group_count_ - std::min(group_count_, kRecent); --i) {
    if (groups_[i - 1].used < kSlots && same_shape(groups_[i - 1], window)) return groups_[i - 1];
  }
  return groups_[group_count_++] = {.taps = window.count, .repeats = 1};
}

void Sweeper::build_groups(int64_t channels, const Pitches& source, const Pitches& target) {
  const int64_t width = sweep_.lanes == Lanes::channels ? sweep_.reducer.width : 1;
  const bool contiguous = source.channel == 1 && target.channel == 1;
  const int64_t repeats = contiguous ? channels / (kSlots * width) : 0;
  group_count_ = 0;
  for (int64_t x = 0; x < targets_[2].size(); ++x) {
    const Reach& window = reaches_[2][x];
    const auto add_slot = [&](Group& group, int64_t channel) {
      for (int64_t slot = group.used; slot < (group.used == 0 ? kSlots : group.used + 1); ++slot) {
        group.source[slot] = window.first * source.axes[2] + channel * source.channel;
        group.target[slot] = x * target.axes[2] + channel * target.channel;
        group.column[slot] = window.first;
        group.divisor[slot] = window.divisor;
      }
      ++group.used;
    };
    if (repeats > 0) {
      Group& group = groups_[group_count_++] = {.taps = window.count, .repeats = repeats};
      for (int slot = 0; slot < kSlots; ++slot) add_slot(group, slot * width);
    }
    // The last vector overlaps the one before it.
    for (int64_t channel = repeats * kSlots * width; channel < channels; channel += width) {
      add_slot(open_group(window), std::min(channel, channels - width));
    }
  }
  tile_.groups = {groups_, group_count_};
  tile_.columns = {reaches_[2], reaches_[2] + targets_[2].size()};
  tile_.stride = tile_.step * source.axes[2];
  tile_.row_length = channels == target.axes[2] ? channels * targets_[2].size() : 0;
  grouped_channels_ = channels;
  if (sweep_.lanes == Lanes::row && weighted()) {
    sweep_.element_size == 8 ? build_lanes<double>() : build_lanes<float>();
  }
}

template <class Number>
void Sweeper::build_lanes() {
  const int64_t width = targets_[2].size();
  tile_.source_columns = sources_[2].size();
  tile_.most_taps = 0;
  int64_t first = 0;
  for (int64_t x = 0; x < width; ++x) {
    const Reach& window = reaches_[2][x];
    if (window.count > 0) first = window.first;
    lane_sources_[x] = static_cast<int32_t>(first);
    tile_.most_taps = std::max(tile_.most_taps, window.count);
  }
  for (int64_t tap = 0; tap < tile_.most_taps; ++tap) {
    for (int64_t x = 0; x < width; ++x) {
      const Reach& window = reaches_[2][x];
      static_cast<Number*>(lane_weights_)[tap * width + x] =
          tap < window.count ? weights_[2][window.first + tap].as<Number>() : 0;
    }
  }
}

}  // namespace kernels::cpu
