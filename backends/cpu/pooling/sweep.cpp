#include "pooling/sweep.hpp"

namespace kernels::cpu {
namespace {

constexpr double kFirstCache = 30 << 10;
constexpr double kSecondCache = 256 << 10;
constexpr int64_t kLongPixel = 512;   // bytes
constexpr int64_t kMostLines = 1024;  // in the tables of a tile

Reducer find_reducer(const ReducerKey& key) {
  switch (key.reduction) {
    case Reduction::max:
    case Reduction::argmax:
    case Reduction::max_spread:
    case Reduction::mask_spread:
      return maximum_reducer(key);
    case Reduction::average:
    case Reduction::average_spread:
    case Reduction::average_grad:
      return sum_reducer(key);
    default:
      return norm_reducer(key);
  }
}

double targets_of(const std::array<Tiling, 3>& shape) {
  return static_cast<double>(shape[0].size * shape[1].size * shape[2].size);
}

}  // namespace

Pitches Pitches::of(bool channels_last, int64_t channels, const std::array<int64_t, 3>& extents) {
  const int64_t plane = extents[0] * extents[1] * extents[2];
  const int64_t pixel = channels_last ? channels : 1;
  return {plane * channels,
          channels_last ? 1 : plane,
          {extents[1] * extents[2] * pixel, extents[2] * pixel, pixel}};
}

Sweep::Sweep(const plugin::Pooling& pooling, Reduction reduction, int threads, bool counts_padding,
             double exponent)
    : windows(windows_of(pooling, reduction == Reduction::average_grad || reduction == Reduction::norm_grad,
                         counts_padding)),
      reduction(reduction),
      exponent(exponent),
      channels_last(pooling.layout == Layout::NHWC && pooling.channels > 1),
      element_size(static_cast<int64_t>(size_of(pooling.dtype))),
      images(channels_last ? pooling.batch : 1),
      channels(pooling.batch * pooling.channels / images),
      source(Pitches::of(channels_last, channels,
                         {windows[0].sources(), windows[1].sources(), windows[2].sources()})),
      target(Pitches::of(channels_last, channels,
                         {windows[0].targets(), windows[1].targets(), windows[2].targets()})),
      value_mover(element_size) {
  for (size_t i = 0; i < 3; ++i) tiles[i] = Tiling::even(windows[i].targets(), kLongestSide);
  const int64_t lines = windows[0].most_taps() * windows[1].most_taps();
  tiles[1] = Tiling::even(tiles[1].extent, std::min(tiles[1].size, kMostLines / lines));
  tiles[0] = Tiling::even(tiles[0].extent, std::min(tiles[0].size, kMostLines / lines / tiles[1].size));

  const auto reducer_with = [&](Lanes kind) {
    return find_reducer({reduction, pooling.dtype, kind, windows[2].row_window(), most_taps(), exponent});
  };
  reducer = reducer_with(Lanes::channels);
  single = reducer_with(Lanes::single);
  const int64_t vector = reducer.vector_bytes / std::max<int64_t>(element_size, 4);
  if (channels_last && channels >= reducer.width) {
    plan_in_place();
  } else if (!channels_last && plan_rows(reducer_with(Lanes::row))) {
    lanes = Lanes::row;
  } else if (!channels_last && reducer_with(Lanes::window).reduce != nullptr && plan_windows(vector)) {
    lanes = Lanes::window;
  } else if (reduction == Reduction::mask_spread || !plan_staged()) {
    lanes = Lanes::single;
    plan_in_place();
  }
  reducer = reducer_with(lanes);
  if (reduction == Reduction::average && channels_last && channels * element_size >= kLongPixel &&
      most_taps() >= 32) {
    const Reducer by_pixels = pixel_reducer({.dtype = pooling.dtype, .most_taps = most_taps()});
    if (by_pixels.reduce != nullptr) reducer = by_pixels;
  }
  spread_over(threads);
}

int64_t Sweep::most_taps() const {
  return windows[0].most_taps() * windows[1].most_taps() * windows[2].most_taps();
}

double Sweep::sources_of(const std::array<Tiling, 3>& shape) const {
  double count = 1;
  for (size_t i = 0; i < 3; ++i) count *= static_cast<double>(windows[i].most_reach(shape[i].size));
  return count;
}

double Sweep::cached_bytes(const std::array<Tiling, 3>& shape) const {
  const int64_t copies = reduction == Reduction::norm_grad || reduction == Reduction::max_spread ? 2 : 1;
  const int64_t mask = reduction == Reduction::argmax ? sizeof(int32_t) : 0;
  return block *
         (sources_of(shape) * copies * element_size + targets_of(shape) * (copies * element_size + mask));
}

// Shortens the side that wastes least: neighbouring tiles share sources, and short rows are slow to fetch.
bool Sweep::shrink() {
  const auto cost = [&](const std::array<Tiling, 3>& shape) {
    const double row_overhead = shape[2].count() == 1 ? 0 : 32.0 / windows[2].most_reach(shape[2].size);
    return sources_of(shape) * (1 + row_overhead) / targets_of(shape);
  };
  const std::array<Tiling, 3> before = tiles;
  bool found = false;
  for (size_t i = 0; i < 3; ++i) {
    if (before[i].size == 1) continue;
    std::array<Tiling, 3> shape = before;
    shape[i] = Tiling::even(shape[i].extent, shape[i].size * 7 / 8);
    if (!found || cost(shape) < cost(tiles)) tiles = shape;
    found = true;
  }
  return found;
}

bool Sweep::plan_rows(const Reducer& along_rows) {
  const AxisWindows& across = windows[2];
  if (along_rows.reduce == nullptr || across.targets() < along_rows.width) return false;
  if (windows[0].dilated() || windows[1].dilated() || across.dilated()) return false;
  if (reduction == Reduction::average_grad &&
      (across.most_taps() > kMostLaneTaps || across.sources() > across.targets()))
    return false;
  Tiling columns = tiles[2];
  while (columns.size >= along_rows.width && columns[columns.count() - 1].size() < along_rows.width) {
    --columns.size;
  }
  if (columns.size < along_rows.width) return false;
  tiles[2] = columns;
  // Planes share their tables.
  block = std::clamp<int64_t>(2 * kFirstCache / cached_bytes(tiles), 1, channels);
  return true;
}

bool Sweep::plan_windows(int64_t vector) {
  const int64_t width = windows[2].most_taps();
  // In vector operations for each target. Staging takes about five for a vector of sources.
  const double if_staged = (5 * sources_of(tiles) / targets_of(tiles) + most_taps()) / vector;
  const int64_t in_place = most_taps() / width * ceil_div(width, vector) + 10;
  const bool large = width >= 4 * vector && most_taps() >= 16 * vector;
  if (windows[2].step() != 1 || !(large || (reduction == Reduction::average && in_place < if_staged))) {
    return false;
  }
  block =
      std::min(channels, round_up(static_cast<int64_t>(2 * kFirstCache / cached_bytes(tiles)) + 1, kSlots));
  return true;
}

bool Sweep::plan_staged() {
  // A whole vector of elements is the least that transposes at full width.
  block = channels_last ? reducer.width : reducer.vector_bytes / element_size;
  const double one_window = cached_bytes({});
  const bool sparse = sources_of(tiles) > 4 * targets_of(tiles) * most_taps();
  if (channels < 4 || sparse || one_window > 2 * kSecondCache) return false;
  const double budget = std::clamp(16 * one_window, kFirstCache, 2 * kSecondCache);
  while (cached_bytes(tiles) > budget && shrink()) {
  }
  while (2 * block <= channels && block < kSlots * reducer.width && 2 * cached_bytes(tiles) <= kFirstCache) {
    block *= 2;
  }
  staged = true;
  return true;
}

void Sweep::plan_in_place() {
  // Several planes at once only where one has too few targets in a row to fill the slots.
  block = channels_last ? channels : std::min(channels, tiles[2].size < kSlots ? int64_t{kSlots} : 1);
  // The sources that the next row of targets shares should still be in cache.
  const auto row_bytes = [&] { return cached_bytes({Tiling{}, Tiling{}, tiles[2]}); };
  while (row_bytes() > kSecondCache && tiles[2].size > 16) {
    tiles[2] = Tiling::even(tiles[2].extent, tiles[2].size / 2);
  }
}

// Makes enough tiles that each thread gets about the same work.
void Sweep::spread_over(int threads) {
  const int64_t group = kSlots * reducer.width;
  while (threads > 1 && tile_count() < 8 * threads && tile_cost() > kFirstCache) {
    if (!channels_last && !staged && block > 1) {
      block /= 2;
    } else if (tiles[0].size > 1 || tiles[1].size > 1) {
      Tiling& outer = tiles[0].size > 1 ? tiles[0] : tiles[1];
      outer = Tiling::even(outer.extent, outer.size / 2);
    } else if (channels_last && tiles[2].size == 1 && block >= 2 * group && tile_count() < threads) {
      block = round_up(block / 2, group);
    } else if (lanes == Lanes::row || !shrink()) {
      break;
    }
  }
}

int64_t Sweep::channel_blocks() const {
  return ceil_div(channels - (channels_last && !staged ? reducer.width - 1 : 0), block);
}

Range Sweep::channel_block(int64_t number) const {
  return {number * block, number + 1 == channel_blocks() ? channels : (number + 1) * block};
}

int64_t Sweep::tile_count() const {
  return images * channel_blocks() * tiles[0].count() * tiles[1].count() * tiles[2].count();
}

// W changes slowest, because its table takes longest to build.
Region Sweep::tile(int64_t number) const {
  const Range rows = tiles[1].take(number);
  const Range slices = tiles[0].take(number);
  const int64_t image = Tiling{images, 1}.take(number).begin;
  const int64_t channel_number = Tiling{channel_blocks(), 1}.take(number).begin;
  return {image, channel_block(channel_number), {slices, rows, tiles[2][number]}};
}

double Sweep::tile_cost() const {
  const double per_tap = (lanes == Lanes::single ? 4 : 1) * (exponent == 0 || exponent == 2 ? 1 : 16);
  return targets_of(tiles) * block * element_size * (1 + per_tap * most_taps());
}

bool Sweep::spreads() const {
  return reducer.reduce != nullptr && windows[0].partitions() && windows[1].partitions() &&
         windows[2].partitions() && source.image / channels <= INT32_MAX;
}

const char* Sweep::method() const {
  if (staged) return "vectors across the channels of staged tiles";
  return std::array{"vectors across channels", "vectors along rows", "vectors along windows",
                    "one lane"}[static_cast<size_t>(lanes)];
}

}  // namespace kernels::cpu
