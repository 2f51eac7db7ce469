#include "pool/worker.hpp"

#include <algorithm>
#include <new>

#include "platform/tuning.hpp"

namespace kernels::cpu {

size_t StageWorker::scratch_bytes(const Stage& stage) {
  Arena arena;
  arena.take<StageWorker>(1);
  const StageWorker measured(stage, arena, stage.spec.windows);
  return arena.bytes();
}

StageWorker& StageWorker::make(const Stage& stage, void* scratch, const Windows& drawn) {
  Arena arena(scratch);
  auto* place = arena.take<StageWorker>(1);
  return *new (place) StageWorker(stage, arena, drawn);
}

StageWorker::StageWorker(const Stage& stage, Arena& arena, const Windows& drawn) : stage_(stage), tile_() {
  const StageSpec& spec = stage.spec;
  const PoolConfig& config = stage.config;
  int64_t source_pixels = 1;
  int64_t target_pixels = 1;
  for (size_t i = tables_.size(); i-- > 0;) {
    const AxisWindows& windows = spec.windows[i].fractional() ? drawn[i] : spec.windows[i];
    const int64_t capacity =
        i == 2 ? stage.columns.size : std::min(windows.targets(), tuning::kMostPoolTargets);
    // A column group reads a whole vector of weights.
    const int64_t weights =
        spec.reducer == PoolReducer::average_grad ? windows.most_reach(capacity) + config.lanes : 0;
    tables_[i] = {windows,
                  source_pixels,
                  capacity,
                  {},
                  arena.take<PoolWindow>(capacity),
                  arena.take<std::byte>(weights * config.lane_bytes),
                  0};
    tile_.axes[i] = {{}, nullptr, windows.step(), windows.step() * source_pixels, target_pixels};
    source_pixels *= windows.sources();
    target_pixels *= windows.targets();
  }
  const int64_t groups = stage.axis == VectorisedAxis::row ? stage.columns.size : 0;
  groups_ = arena.take<ColumnGroup>(groups);
  group_vectors_ = arena.take<std::byte>(groups * ColumnGroup::kVectors * config.lanes * config.lane_bytes);
  tile_.group_vectors = group_vectors_;
  tile_.source_plane = source_pixels;
  tile_.target_plane = target_pixels;
  // Sources are prefetched one window ahead: the next along the row across channels, and otherwise the one
  // below.
  const int64_t pixels = stage.axis == VectorisedAxis::channels
                             ? spec.windows[2].stride()
                             : spec.windows[1].stride() * spec.windows[2].sources();
  const int64_t bytes = pixels * spec.batch.channels * static_cast<int64_t>(size_of(spec.source));
  const bool near = !is_gradient(spec.reducer) && bytes <= machine().caches.l1;
  tile_.ahead = near ? std::max(bytes, tuning::kPoolAhead) : tuning::kPoolAhead;
  tile_.tap_exponent = spec.tap_exponent;
  tile_.sum_exponent = spec.sum_exponent;
}

void StageWorker::reduce(const PoolOperands& operands, const Box& box, Range channels, int64_t images) {
  if (std::ranges::any_of(box, &Range::empty)) return;
  tile_.channels = channels;
  tile_.last_image = images - 1;
  if (!operands.have_sample_gaps()) {
    tile_.operands = operands;
    tile_.images = box[kBatch];
    return reduce_images(box);
  }
  const int64_t sample_images = stage_.spec.batch.sample_images;
  for_each_image(sample_images, box[kBatch], [&](int64_t sample, Range own) {
    tile_.operands =
        operands.each([&](const PoolOperand& each) { return each.moved(sample * each.strides.sample_gap); });
    tile_.images = own.moved(sample * sample_images);
    reduce_images(box);
  });
}

// Reduces the box's targets in the tile's images.
void StageWorker::reduce_images(const Box& box) {
  const auto for_each_part = [&](size_t axis, const auto& visit) {
    const Range targets = box[kDepth + axis];
    for (int64_t first = targets.begin; first < targets.end; first += tables_[axis].capacity) {
      select(axis, {first, std::min(targets.end, first + tables_[axis].capacity)});
      visit();
    }
  };
  const auto reduce_tile = [&] {
    if (stage_.axis == VectorisedAxis::row) return reduce_along_rows();
    (stage_.axis == VectorisedAxis::window ? stage_.config.along_window : across_channels())(tile_);
  };
  for_each_part(2, [&] { for_each_part(1, [&] { for_each_part(0, reduce_tile); }); });
}

// Points the tile at the windows of some targets. Column groups and copies hold only for the range that they
// were made for.
void StageWorker::select(size_t axis, Range targets) {
  const Table& table = tables_[axis];
  if (axis == 2 ? targets != table.targets : targets.within(table.targets) != targets) {
    const bool whole = axis != 2 && table.windows.targets() <= tuning::kFewPoolTargets;
    fill_table(axis, whole ? Range{0, table.windows.targets()} : targets);
  }
  tile_.axes[axis].targets = targets;
  tile_.axes[axis].windows = table.entries + (targets.begin - table.targets.begin);
}

void StageWorker::fill_table(size_t axis, Range targets) {
  const StageSpec& spec = stage_.spec;
  Table& table = tables_[axis];
  table.targets = targets;
  const bool narrow = stage_.config.lane_bytes == sizeof(float);
  const bool weighted = spec.reducer == PoolReducer::average_grad;
  const bool copies = weighted || spec.reducer == PoolReducer::max_grad;
  if (weighted) narrow ? fill_weights<float>(axis) : fill_weights<double>(axis);
  for (int64_t i = targets.size(); i-- > 0;) {
    const auto [first, count] = table.windows.at(targets.begin + i);
    PoolWindow& window = table.entries[i];
    window = {count == 0 ? 0 : first * table.source_pixels, count, 1, 1, table.weights};
    if (weighted && count > 0) {
      window.weights = table.weights + (first - table.first_weighted) * stage_.config.lane_bytes;
    } else if (!weighted && spec.divisors) {
      window.divisor = static_cast<double>((*spec.divisors)[axis].divisor(targets.begin + i));
    }
    if (!copies || i + 1 == targets.size()) continue;
    const PoolWindow& next = table.entries[i + 1];
    if (next.first == window.first && next.count == count) {
      window.copies = next.copies % (axis == 2 ? tuning::kMostColumnCopies : tuning::kMostRowCopies) + 1;
    }
  }
  if (axis == 2 && stage_.axis == VectorisedAxis::row) {
    narrow ? fill_groups<float, int32_t>() : fill_groups<double, int64_t>();
  }
}

template <class Lane>
void StageWorker::fill_weights(size_t axis) {
  Table& table = tables_[axis];
  const auto& divisors = stage_.spec.divisors;
  const Range sources = table.windows.reach(table.targets);
  table.first_weighted = sources.begin;
  auto* weights = reinterpret_cast<Lane*>(table.weights);
  for (int64_t source = sources.begin; source < sources.end; ++source) {
    *weights++ = divisors ? 1 / static_cast<Lane>((*divisors)[axis].divisor(source)) : 1;
  }
  std::fill_n(weights, stage_.config.lanes, 0);
}

// The index of the microkernel that is unrolled for the tabled columns, or 0 if there is none.
int64_t StageWorker::unrolled_taps() const {
  const Table& table = tables_[2];
  const PoolConfig& config = stage_.config;
  const bool gradient = is_gradient(stage_.spec.reducer);
  const auto [fewest, most] =
      std::ranges::minmax(std::span(table.entries, table.targets.size()), {}, &PoolWindow::count);
  const int64_t taps = std::max<int64_t>(most.count, 1);
  const int64_t lines = tables_[0].windows.most_taps() * tables_[1].windows.most_taps();
  if (taps > kMostUnrolledTaps || config.along_row[taps] == nullptr || lines > kMostPlainTerms) return 0;
  // A lane of a forward pass needs a tap to repeat, and a window should leave room for its neighbours.
  const bool fits = (taps - 1) * table.windows.step() <= loaded_vectors(gradient, taps) * config.lanes / 2;
  return fits && (gradient || fewest.count > 0) ? taps : 0;
}

template <class Lane, class Index>
void StageWorker::fill_groups() {
  const Table& table = tables_[2];
  const int64_t lanes = stage_.config.lanes;
  const int64_t step = table.windows.step();
  unrolled_ = unrolled_taps();
  const int64_t loaded = loaded_vectors(is_gradient(stage_.spec.reducer), unrolled_) * lanes;
  const auto tap_of = [&](const PoolWindow& window, int64_t tap) {
    return window.first + std::clamp<int64_t>(tap, 0, window.count - 1) * step;
  };
  size_t count = 0;
  row_end_ = 0;
  for (int64_t begin = 0; begin < table.targets.size(); ++count) {
    // A group takes targets while the taps that it shuffles at once lie in the vectors that it loads.
    const PoolWindow* windows = table.entries + begin;
    ColumnGroup group{0, table.targets.begin + begin, 0, 0, table.weights};
    for (int64_t last = 0; group.lanes < std::min(lanes, table.targets.size() - begin); ++group.lanes) {
      const PoolWindow& window = windows[group.lanes];
      if (window.count == 0) continue;
      const bool leads = group.most_taps == 0 || window.first < group.source;
      last = std::max(last, tap_of(window, unrolled_ - 1));
      if (last - (leads ? window.first : group.source) >= loaded) break;
      if (leads) std::tie(group.source, group.weights) = std::pair(window.first, window.weights);
      group.most_taps = std::max(group.most_taps, window.count);
    }
    auto* indices = reinterpret_cast<Index*>(group_vectors_) + count * ColumnGroup::kVectors * lanes;
    auto* divisors = reinterpret_cast<Lane*>(indices + ColumnGroup::kDivisors * lanes);
    std::fill_n(indices, ColumnGroup::kDivisors * lanes, 0);
    std::fill_n(divisors, lanes, 1);
    for (int64_t lane = 0; lane < group.lanes; ++lane) {
      const PoolWindow& window = windows[lane];
      if (window.count == 0) continue;
      for (int64_t tap = 0; tap < std::max<int64_t>(unrolled_, 1); ++tap) {
        indices[tap * lanes + lane] = static_cast<Index>(tap_of(window, tap) - group.source);
      }
      indices[ColumnGroup::kCounts * lanes + lane] = static_cast<Index>(window.count);
      divisors[lane] = static_cast<Lane>(window.divisor);
    }
    groups_[count] = group;
    row_end_ = std::max(row_end_, group.source + loaded);
    begin += group.lanes;
  }
  tile_.groups = {groups_, count};
}

PoolFunction StageWorker::across_channels() const {
  const PoolConfig& config = stage_.config;
  const bool whole_vectors =
      config.across_channels[1] != nullptr && tile_.channels.size() >= 2 * config.lanes;
  return config.across_channels[whole_vectors && taps_of(stage_.spec.windows) <= kMostPlainTerms ? 1 : 0];
}

// An unrolled microkernel reads past the ends of rows. The rows for which that would leave the tensor go to
// the general one, which gives the same bits.
void StageWorker::reduce_along_rows() const {
  const auto& microkernels = stage_.config.along_row;
  const auto last_line = [&](size_t axis, int64_t target) {
    const PoolAxis& along = tile_.axes[axis];
    const PoolWindow& window = along.windows[target];
    return window.first + std::max<int64_t>(window.count - 1, 0) * along.tap_pixels;
  };
  const int64_t near_end = ceil_div(2 * stage_.config.lanes, tile_.source_plane);  // images
  const Range safe = tile_.images.within({0, std::max<int64_t>(tile_.last_image + 1 - near_end, 0)});
  if (unrolled_ == 0 || safe == tile_.images) return microkernels[unrolled_](tile_);

  PoolTile part = tile_;
  part.images.end = part.images.begin + safe.size() / kPlanesAtOnce * kPlanesAtOnce;
  microkernels[unrolled_](part);
  part.images = {part.images.end, tile_.images.end};
  int64_t last_slice = 0;
  for (int64_t z = 0; z < tile_.axes[0].targets.size(); ++z)
    last_slice = std::max(last_slice, last_line(0, z));
  const int64_t room = (tile_.last_image + 2 - part.images.end) * tile_.source_plane - last_slice - row_end_;
  const Range rows = tile_.axes[1].targets;
  int64_t fast = 0;
  while (fast < rows.size() && last_line(1, fast) <= room) ++fast;
  part.axes[1].targets = {rows.begin, rows.begin + fast};
  microkernels[unrolled_](part);
  part.axes[1].targets = {rows.begin + fast, rows.end};
  part.axes[1].windows += fast;
  microkernels[0](part);
}

}  // namespace kernels::cpu
