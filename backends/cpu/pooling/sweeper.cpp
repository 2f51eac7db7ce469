#include "pooling/sweeper.hpp"

#include <cstring>

namespace kernels::cpu {
namespace {

std::array<int64_t, 3> extents_of(const Box& box) { return {box[0].size(), box[1].size(), box[2].size()}; }

// Moves a box of some planes to a dense channels-last tile of `block` channels, or back.
void move_box(Transpose transpose, int64_t size, const void* from, void* to, const Pitches& planes,
              const std::array<int64_t, 3>& extents, int64_t channels, int64_t block, bool inwards) {
  // Rows, and then slices, join into one run for as long as they are whole.
  int64_t run = extents[2];
  size_t axis = 2;
  while (axis > 0 && (run == planes.axes[axis - 1] || extents[axis - 1] == 1)) run *= extents[--axis];
  if (run * extents[0] * extents[1] == 0) return;
  const int64_t count = axis == 0 ? 1 : extents[axis - 1];
  const int64_t next = axis == 0 ? 0 : planes.axes[axis - 1];
  for (int64_t slice = 0; slice < (axis == 2 ? extents[0] : 1); ++slice) {
    const int64_t in_planes = slice * planes.axes[0] * size;
    const int64_t in_tile = slice * count * run * block * size;
    const auto* source = static_cast<const std::byte*>(from) + (inwards ? in_planes : in_tile);
    auto* target = static_cast<std::byte*>(to) + (inwards ? in_tile : in_planes);
    transpose(source, target,
              inwards ? Matrices{channels, run, {planes.channel, block}, count, {next, run * block}}
                      : Matrices{run,
                                 channels,
                                 {block, planes.channel},
                                 count,
                                 {run * block, next},
                                 source + count * run * block * size});
  }
}

}  // namespace

template <class T>
T* Sweeper::take(int64_t count) {
  void* place = advanced(scratch_, static_cast<int64_t>(used_));
  used_ += round_up(count * sizeof(T), 64);
  return static_cast<T*>(place);
}

Sweeper::Sweeper(const Sweep& sweep, const Windows& windows, std::byte* scratch)
    : sweep_(sweep), windows_(windows), scratch_(scratch), groups_(take<Group>(2 * sweep.tiles[2].size)) {
  int64_t sources = sweep.block;
  int64_t targets = sweep.block;
  for (size_t i = 0; i < 3; ++i) {
    const int64_t reach = windows[i].most_reach(sweep.tiles[i].size);
    reaches_[i] = take<Reach>(sweep.tiles[i].size);
    if (sweep.reduction == Reduction::average_grad) tile_.weights[i] = weights_[i] = take<Real>(reach);
    tile_.step[i] = windows[i].step();
    sources *= reach;
    targets *= sweep.tiles[i].size;
  }
  tile_.position_pitch = {windows[1].sources() * windows[2].sources(), windows[2].sources(), 1};
  tile_.exponent = sweep.exponent;
  if (!sweep.transposed) return;
  cached_.source = take<std::byte>(sources * sweep.element_size);
  cached_.values = take<std::byte>(targets * sweep.element_size);
  if (sweep.reduction == Reduction::argmax) cached_.mask = take<int32_t>(targets);
  if (sweep.reduction == Reduction::norm_grad) {
    cached_.norm = take<std::byte>(sources * sweep.element_size);
    cached_.base = take<std::byte>(targets * sweep.element_size);
  }
  // Lanes that no plane fills are computed too, and stray NaNs or subnormals would slow them down.
  if (scratch != nullptr && sweep.channels % sweep.block != 0) std::memset(scratch, 0, used_);
}

void Sweeper::update_axis(size_t axis, Range targets) {
  if (targets == targets_[axis]) return;
  const AxisWindows& windows = windows_[axis];
  const Range sources = windows.reach(targets);
  targets_[axis] = targets;
  sources_[axis] = sources;
  for (int64_t i = 0; i < targets.size(); ++i) {
    const Span span = windows.at(targets.begin + i);
    const int64_t divisor = sweep_.reduction == Reduction::average ? windows.divisor(targets.begin + i) : 1;
    reaches_[axis][i] = {span.count == 0 ? 0 : span.first - sources.begin, span.count, Real(divisor)};
  }
  if (sweep_.reduction == Reduction::average_grad) {
    for (int64_t i = 0; i < sources.size(); ++i)
      weights_[axis][i] = Real(1.0 / windows.divisor(sources.begin + i));
  }
  if (axis == 2) grouped_channels_ = 0;
}

bool Sweeper::same_shape(const Group& group, const Reach& window) const {
  if (group.taps != window.count) return false;
  for (int64_t i = 0; sweep_.reduction == Reduction::average_grad && i < window.count; ++i) {
    const int64_t distance = i * tile_.step[2];
    if (weights_[2][group.column[0] + distance].full != weights_[2][window.first + distance].full)
      return false;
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
  const int64_t vector = sweep_.reducer.channels;
  const int64_t repeats = source.channel == 1 && target.channel == 1 ? channels / (kSlots * vector) : 0;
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
      for (int slot = 0; slot < kSlots; ++slot) add_slot(group, slot * vector);
    }
    // The last vector overlaps the one before it.
    for (int64_t channel = repeats * kSlots * vector; channel < channels; channel += vector) {
      add_slot(open_group(window), std::min(channel, channels - vector));
    }
  }
}

void Sweeper::reduce(const Region& region, const Operands& data, const Pitches& target,
                     int64_t first_position) {
  const auto part = [&](size_t axis, int64_t at) {
    return Range{at, std::min(at + sweep_.tiles[axis].size, region.box[axis].end)};
  };
  const Box& box = region.box;
  for (Range x = part(2, box[2].begin); !x.empty(); x = part(2, x.end)) {
    for (Range z = part(0, box[0].begin); !z.empty(); z = part(0, z.end)) {
      for (Range y = part(1, box[1].begin); !y.empty(); y = part(1, y.end)) {
        const int64_t offset = target.offset(0, 0, {z, y, x}) - target.offset(0, 0, box);
        const int64_t bytes = offset * sweep_.element_size;
        reduce_tile({region.image, region.channels, {z, y, x}},
                    {data.source, data.norm, advanced(data.base, bytes), advanced(data.values, bytes),
                     advanced(data.mask, offset * sizeof(int32_t))},
                    target, first_position);
      }
    }
  }
}

void Sweeper::reduce_tile(const Region& region, const Operands& data, const Pitches& target,
                          int64_t first_position) {
  for (size_t axis = 0; axis < 3; ++axis) update_axis(axis, region.box[axis]);
  const bool reads = !sources_[0].empty() && !sources_[1].empty() && !sources_[2].empty();
  const int64_t bytes =
      reads ? sweep_.source.offset(region.image, region.channels.begin, sources_) * sweep_.element_size : 0;
  tile_.data = {advanced(data.source, bytes), advanced(data.norm, bytes), data.base, data.values, data.mask};
  tile_.position = Pitches{0, 0, tile_.position_pitch}.offset(0, 0, sources_) - first_position;
  tile_.slices = {reaches_[0], reaches_[0] + region.box[0].size()};
  tile_.rows = {reaches_[1], reaches_[1] + region.box[1].size()};

  // A transposed tile is as wide as its planes need, in whole vectors.
  const int64_t channels =
      sweep_.transposed ? round_up(region.channels.size(), sweep_.reducer.channels) : region.channels.size();
  const Pitches from =
      sweep_.transposed ? Pitches::of(true, sweep_.block, extents_of(sources_)) : sweep_.source;
  const Pitches to = sweep_.transposed ? Pitches::of(true, sweep_.block, extents_of(targets_)) : target;
  if (grouped_channels_ != channels) build_groups(channels, from, to);
  grouped_channels_ = channels;
  tile_.groups = {groups_, group_count_};
  tile_.source_pitch = from.axes;
  tile_.target_pitch = to.axes;
  if (sweep_.transposed) return reduce_transposed(region, target);
  sweep_.reducer.reduce(tile_);
}

void Sweeper::reduce_transposed(const Region& region, const Pitches& target) {
  const Operands planes = tile_.data;
  const int64_t channels = region.channels.size();
  const auto bring = [&](const void* from, const void* to, const Pitches& pitches, const Box& box) {
    if (from == nullptr) return;
    move_box(sweep_.transpose_values, sweep_.element_size, from, const_cast<void*>(to), pitches,
             extents_of(box), channels, sweep_.block, true);
  };
  const auto put_back = [&](Transpose transpose, int64_t size, const void* from, void* to) {
    if (to != nullptr)
      move_box(transpose, size, from, to, target, extents_of(targets_), channels, sweep_.block, false);
  };
  bring(planes.source, cached_.source, sweep_.source, sources_);
  bring(planes.norm, cached_.norm, sweep_.source, sources_);
  bring(planes.base, cached_.base, target, targets_);
  tile_.data = cached_;
  if (planes.values == nullptr) tile_.data.values = nullptr;
  sweep_.reducer.reduce(tile_);
  put_back(sweep_.transpose_values, sweep_.element_size, cached_.values, planes.values);
  put_back(sweep_.transpose_mask, sizeof(int32_t), cached_.mask, planes.mask);
}

}  // namespace kernels::cpu
