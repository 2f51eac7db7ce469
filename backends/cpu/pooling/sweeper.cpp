#include "pooling/sweeper.hpp"

#include <cstring>

namespace kernels::cpu {
namespace {

std::array<int64_t, 3> extents_of(const Box& box) { return {box[0].size(), box[1].size(), box[2].size()}; }

// Moves some channels of a box of a tensor to a dense channels-last tile of `block` channels, or back.
void move_box(const Mover& mover, const void* from, void* to, const Pitches& tensor, const Box& box,
              int64_t channels, int64_t block, bool inwards) {
  const std::array<int64_t, 3> extents = extents_of(box);
  // Rows, and then slices, join into one run for as long as they are whole.
  int64_t run = extents[2];
  size_t axis = 2;
  while (axis > 0 && (run * tensor.axes[2] == tensor.axes[axis - 1] || extents[axis - 1] == 1)) {
    run *= extents[--axis];
  }
  if (run * extents[0] * extents[1] == 0) return;
  const int64_t count = axis == 0 ? 1 : extents[axis - 1];
  const auto directed = [&](int64_t in_tensor, int64_t in_tile) {
    return inwards ? Step{in_tensor, in_tile} : Step{in_tile, in_tensor};
  };
  const Step next = directed(axis == 0 ? 0 : tensor.axes[axis - 1], run * block);
  for (int64_t slice = 0; slice < (axis == 2 ? extents[0] : 1); ++slice) {
    const Step start = directed(slice * tensor.axes[0], slice * count * run * block);
    const auto* source = static_cast<const std::byte*>(from) + start.from * mover.size;
    auto* target = static_cast<std::byte*>(to) + start.to * mover.size;
    if (tensor.axes[2] > 1) {
      for (int64_t i = 0; i < count; ++i) {
        mover.copy(source + i * next.from * mover.size, target + i * next.to * mover.size,
                   {run, channels, directed(tensor.axes[2], block), {1, 1}});
      }
    } else {
      mover.transpose(source, target,
                      {inwards ? channels : run, inwards ? run : channels, directed(tensor.channel, block),
                       count, next, inwards ? nullptr : source + count * run * block * mover.size});
    }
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
    : sweep_(sweep), windows_(windows), scratch_(scratch) {
  int64_t sources = sweep.block;
  for (size_t i = 0; i < 3; ++i) {
    const int64_t reach = windows[i].most_reach(sweep.tiles[i].size);
    reaches_[i] = take<Reach>(sweep.tiles[i].size);
    if (weighted()) weights_[i] = take<Real>(reach);
    sources *= reach;
  }
  const int64_t rows = sweep.tiles[0].size * sweep.tiles[1].size;
  const int64_t width = sweep.tiles[2].size;
  rows_ = take<Row>(rows);
  lines_ = take<Line>(rows * windows[0].most_taps() * windows[1].most_taps());
  groups_ = take<Group>(2 * width);
  if (sweep.lanes == Lanes::row && weighted()) {
    tile_.lane_sources = lane_sources_ = take<int32_t>(width);
    tile_.lane_weights = lane_weights_ = take<double>(width * windows[2].most_taps());
  }
  tile_.step = windows[2].step();
  tile_.weights = weights_[2];
  tile_.exponent = sweep.exponent;
  tile_.reduce_singly = sweep.single.reduce;
  if (!sweep.staged) return;

  const size_t tables = used_;
  const int64_t targets = rows * width * sweep.block;
  const Reduction reduction = sweep.reduction;
  const bool spreads = reduction == Reduction::average_spread || reduction == Reduction::max_spread;
  const auto take_if = [&](bool needed, int64_t count) {
    return needed ? take<std::byte>(count * sweep.element_size) : nullptr;
  };
  staged_ = {.source = take_if(reduction != Reduction::average_spread, sources),
             .norm = take_if(reduction == Reduction::norm_grad, sources),
             .spread = take_if(spreads, sources),
             .given = take_if(spreads || reduction == Reduction::norm_grad, targets),
             .values = take_if(!spreads, targets),
             .mask = reduction == Reduction::argmax ? take<int32_t>(targets) : nullptr};
  // Lanes that no channel fills are computed too, and stray NaNs or subnormals would slow them down.
  if (scratch != nullptr && sweep.channels % sweep.reducer.width != 0) {
    std::memset(scratch + tables, 0, used_ - tables);
  }
}

void Sweeper::reduce(const Region& region, const Operands& data, const Pitches& target,
                     int64_t first_position) {
  const Box& box = region.box;
  const auto part = [&](size_t axis, int64_t at) {
    return Range{at, std::min(at + sweep_.tiles[axis].size, box[axis].end)};
  };
  for (Range x = part(2, box[2].begin); !x.empty(); x = part(2, x.end)) {
    for (Range z = part(0, box[0].begin); !z.empty(); z = part(0, z.end)) {
      for (Range y = part(1, box[1].begin); !y.empty(); y = part(1, y.end)) {
        const int64_t offset = target.offset(0, 0, {z, y, x}) - target.offset(0, 0, box);
        reduce_tile({region.image, region.channels, {z, y, x}}, data.moved(0, offset, sweep_.element_size),
                    target, first_position);
      }
    }
  }
}

void Sweeper::reduce_tile(const Region& region, const Operands& data, const Pitches& target,
                          int64_t first_position) {
  std::array<bool, 3> changed{};
  for (size_t axis = 0; axis < 3; ++axis) changed[axis] = update_axis(axis, region.box[axis]);
  const Pitches from = sweep_.staged ? Pitches::of(true, sweep_.block, extents_of(sources_)) : sweep_.source;
  const Pitches to = sweep_.staged ? Pitches::of(true, sweep_.block, extents_of(targets_)) : target;
  const int64_t channels = region.channels.size();
  const bool by_planes = sweep_.lanes == Lanes::row || sweep_.lanes == Lanes::window;
  const int64_t grouped = by_planes ? 1 : sweep_.staged ? round_up(channels, sweep_.reducer.width) : channels;
  if (changed[0] || changed[1] || changed[2]) build_rows(from, to);
  if (changed[2] || grouped != grouped_channels_) build_groups(grouped, from, to);

  const bool reads = !sources_[0].empty() && !sources_[1].empty() && !sources_[2].empty();
  tile_.data = data.moved(reads ? sweep_.source.offset(region.image, region.channels.begin, sources_) : 0, 0,
                          sweep_.element_size);
  tile_.position = (sources_[0].begin * windows_[1].sources() + sources_[1].begin) * windows_[2].sources() +
                   sources_[2].begin - first_position;
  if (sweep_.staged) return reduce_staged(channels, target);

  if (sweep_.lanes == Lanes::row && targets_[2].size() < sweep_.reducer.width) {
    for (int64_t plane = 0; plane < channels; ++plane) {
      sweep_.single.reduce(tile_);
      tile_.data = tile_.data.moved(from.channel, to.channel, sweep_.element_size);
    }
    return;
  }
  tile_.planes = channels;
  tile_.source_plane = from.channel;
  tile_.target_plane = to.channel;
  tile_.source_begin = data.source;
  tile_.source_end = advanced(data.source, sweep_.images * from.image * sweep_.element_size);
  sweep_.reducer.reduce(tile_);
}

void Sweeper::reduce_staged(int64_t channels, const Pitches& target) {
  const Operands tensors = tile_.data;
  const auto bring = [&](const void* from, const void* to, const Pitches& pitches, const Box& box) {
    if (from != nullptr) {
      move_box(sweep_.value_mover, from, const_cast<void*>(to), pitches, box, channels, sweep_.block, true);
    }
  };
  const auto put_back = [&](const Mover& mover, const void* from, void* to, const Pitches& pitches,
                            const Box& box) {
    if (to != nullptr) move_box(mover, from, to, pitches, box, channels, sweep_.block, false);
  };
  bring(tensors.source, staged_.source, sweep_.source, sources_);
  bring(tensors.norm, staged_.norm, sweep_.source, sources_);
  bring(tensors.given, staged_.given, target, targets_);
  tile_.data = staged_;
  if (tensors.values == nullptr) tile_.data.values = nullptr;
  sweep_.reducer.reduce(tile_);
  put_back(sweep_.value_mover, staged_.spread, tensors.spread, sweep_.source, sources_);
  put_back(sweep_.value_mover, staged_.values, tensors.values, target, targets_);
  put_back(sweep_.mask_mover, staged_.mask, tensors.mask, target, targets_);
}

ParallelSweep::ParallelSweep(const Sweep& sweep, int threads)
    : sweep_(sweep),
      loop_(threads, sweep.tile_count(), sweep.tile_cost()),
      scratch_bytes_(Sweeper::scratch_bytes(sweep)) {}

size_t ParallelSweep::workspace_bytes() const {
  size_t bytes = loop_.workspace_bytes(scratch_bytes_);
  for (const AxisWindows& axis : sweep_.windows) bytes += axis.drawn_size() * sizeof(int64_t);
  return bytes;
}

void ParallelSweep::run(const Operands& tensors, void* workspace, float random_u) const {
  Windows windows = sweep_.windows;
  auto* starts = ParallelLoop::workspace_of<int64_t>(loop_.workers(), workspace, scratch_bytes_);
  for (AxisWindows& axis : windows) {
    axis.draw(random_u, starts);
    starts += axis.drawn_size();
  }
  loop_.run([&](int64_t begin, int64_t end, int worker) {
    Sweeper sweeper(sweep_, windows,
                    ParallelLoop::workspace_of<std::byte>(worker, workspace, scratch_bytes_));
    for (int64_t number = begin; number < end; ++number) {
      const Region tile = sweep_.tile(number);
      const int64_t offset = sweep_.target.offset(tile.image, tile.channels.begin, tile.box);
      sweeper.reduce(tile, tensors.moved(0, offset, sweep_.element_size), sweep_.target);
    }
  });
}

}  // namespace kernels::cpu
