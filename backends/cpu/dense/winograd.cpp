// The forward pass and the input gradient by Winograd's F(2x2, 3x3). A task transforms one box, multiplies
// its planes and transforms them back, all in cache.
#include <atomic>
#include <cmath>
#include <limits>

#include "dense/packed_filter.hpp"
#include "dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {
namespace {

// A task is a box and a run of panels, which it multiplies a few at a time.
struct Tiling {
  Grid grid;
  int64_t panels;
  int64_t panels_at_once;
  double task_cycles;
};

Tiling choose_tiling(const Layer& layer, const TileLattice& lattice, const Panels& panels) {
  const Arithmetic arithmetic = arithmetic_for(layer.dtype);
  const double vector_bytes = arithmetic.bytes(arithmetic.lanes);
  const double steps = layer.axes[0].kernel * panels.rows();
  const double source_vectors = ceil_div(panels.rows(), arithmetic.lanes);
  const double filter_bytes = kPlanes * steps * panels.vectors() * vector_bytes;
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : lattice.grids()) {
    const double tiles = volume(lattice.tiles(grid.box));
    const double source = volume(lattice.source_tiles(grid.box)) * source_vectors;
    const double staged = held(lattice.stencil.source, grid.box) * source_vectors;
    for (const int64_t count : candidate_parts(panels.count())) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      // Planes of the source that stay in cache serve one panel at a time; others are read as seldom as
      // possible.
      const int64_t at_once = kPlanes * source * vector_bytes <= kCacheBytes
                                  ? 1
                                  : std::min<int64_t>(count, ceil_div(64, panels.width()));
      const double spill =
          spill_factor(kPlanes * (source + tiles * vectors * at_once / count) * vector_bytes);
      // The first rows to read a panel wait for it, the longer the further it comes from.
      const double multiply_adds = kPlanes *
                                   (tiles + 4 * std::sqrt(std::max(1.0, filter_bytes / (8 * kCacheBytes)))) *
                                   steps * vectors;
      const double cycles =
          kTaskCycles + (staged + 4 * tiles * vectors) * kMoveCycles +
          ((source + tiles * vectors) * kTransformCycles + multiply_adds * kMultiplyAddCycles) * spill;
      const double total =
          cycles * ceil_div(panels.bundles() * grid.size() * ceil_div(panels.count(), count), layer.threads);
      if (total < least) {
        least = total;
        best = {grid, count, at_once, cycles};
      }
    }
  }
  return best;
}

class Winograd final : public Kernel {
 public:
  Winograd(const Problem& problem, const Layer& layer)
      : arithmetic_(arithmetic_for(layer.dtype)),
        transforms_(transforms_for(arithmetic_.dtype)),
        has_bias_(layer.has_bias),
        flipped_(layer.pass == Pass::input_grad),
        lattice_(layer),
        panels_(layer, Columns::channels, flipped_),
        tiling_(choose_tiling(layer, lattice_, panels_)),
        source_(layer, layer.source(), lattice_.stencil.source, tiling_.grid, panels_.rows(),
                Access::vectors),
        target_(layer, layer.target(), lattice_.stencil.target, tiling_.grid,
                panels_.column_channels(0, {0, tiling_.panels}).count, Access::vectors),
        loop_(layer.threads,
              panels_.bundles() * tiling_.grid.size() * ceil_div(panels_.count(), tiling_.panels),
              loop_cost(tiling_.task_cycles)),
        filter_plane_(spread(layer.axes[0].kernel * panels_.rows() * panels_.width(), arithmetic_)),
        filter_(problem, layer, panels_, arithmetic_.bytes(kPlanes * filter_plane_),
                [this](const void* filter, int64_t group, int64_t panel, std::byte* packed) {
                  transform_filter(filter, group, panel, packed);
                }) {
    const Box source_tiles = lattice_.source_tiles(tiling_.grid.box),
              tiles = lattice_.tiles(tiling_.grid.box);
    source_strides_ =
        dense_strides(source_tiles, spread(round_up(panels_.rows(), arithmetic_.lanes), arithmetic_));
    sums_strides_ = dense_strides(tiles, spread(tiling_.panels_at_once * panels_.width(), arithmetic_));
    source_plane_ = spread(source_tiles[0] * source_strides_[0], arithmetic_);
    sums_plane_ = spread(tiles[0] * sums_strides_[0], arithmetic_);
    for (const Stencil::Tap& tap : lattice_.stencil.taps[kDepth]) {
      const int64_t slice = tap.source - lattice_.stencil.source[kDepth].offsets.front();
      for (int64_t row = 0; row < panels_.rows(); ++row) {
        steps_.push_back({slice * source_strides_[kDepth] + row, std::ssize(steps_) * panels_.width()});
      }
    }
    // The staged source is dead once it is transformed.
    staged_at_ = worker_.take(std::max(source_.buffer_bytes(), target_.buffer_bytes()));
    planes_at_ = worker_.take(arithmetic_.bytes(kPlanes * source_plane_));
    sums_at_ = worker_.take(arithmetic_.bytes(kPlanes * sums_plane_));
    bias_at_ = worker_.take(arithmetic_.bytes(tiling_.panels * panels_.width()));
    corners_at_ = worker_.take(volume(source_tiles) * sizeof(Offsets));
    rows_at_ = worker_.take(volume(tiles) * sizeof(Offsets));
    workspace_bytes = loop_.workers() * worker_.bytes + filter_.workspace_bytes();
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets) + filter_.state_bytes();
    detail = describe(tiling_.grid, tiling_.panels * panels_.width());
  }

  void run(const Run& run) const override { try_run(run); }

  bool try_run(const Run& run) const {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes);
    std::atomic<bool> finite = true;
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes;
      source_.open(own + staged_at_);
      for (int64_t task = begin; task < end && finite; ++task) {
        if (!run_task(run, task, packed, own)) finite = false;
      }
    });
    return finite;
  }

 private:
  void transform_filter(const void* filter, int64_t group, int64_t panel, std::byte* packed) const {
    alignas(64) std::array<std::byte, kTapBufferBytes> taps;
    const int64_t most = kTapBufferBytes / arithmetic_.bytes(panels_.taps() * panels_.width());
    for (int64_t i = 0; i < ceil_div(panels_.rows(), most); ++i) {
      const Range rows = part(i, most, panels_.rows());
      panels_.pack(filter, group, panel, rows, taps.data());
      const int64_t tap = rows.count * panels_.width(), direction = flipped_ ? -1 : 1;
      for (int64_t depth = 0; depth < panels_.taps() / 9; ++depth) {
        const Offsets corner{(9 * depth + (flipped_ ? 8 : 0)) * tap,
                             (depth * panels_.rows() + rows.first) * panels_.width()};
        transforms_.filter(
            {{&corner, 1}, 3 * direction * tap, direction * tap, filter_plane_, tap / arithmetic_.lanes},
            taps.data(), packed);
      }
    }
  }

  bool run_task(const Run& run, int64_t task, const std::byte* packed, std::byte* own) const {
    const int64_t boxes = tiling_.grid.size(), groups = panels_.bundles();
    const Region region = tiling_.grid[task / groups % boxes];
    const int64_t group = task % groups;
    const Range panels = part(task / groups / boxes, tiling_.panels, panels_.count());
    auto* corners = reinterpret_cast<Offsets*>(own + corners_at_);

    transforms_.source(lattice_.list(lattice_.source_tiles(region.count), source_, source_strides_,
                                     source_plane_, ceil_div(panels_.rows(), arithmetic_.lanes), corners),
                       source_.load(run.input(0), region, panels_.row_channels(group, {0, panels_.rows()}),
                                    own + staged_at_),
                       own + planes_at_);

    const Box count = lattice_.tiles(region.count);
    const auto rows =
        list_positions(count, {}, source_strides_, sums_strides_, reinterpret_cast<Offsets*>(own + rows_at_));
    Tiles tiles = lattice_.list(count, target_, sums_strides_, sums_plane_, 0, corners);
    const Channels channels = panels_.column_channels(group, panels);
    std::byte* target = target_.place(run.output(0), region, channels, own + staged_at_);
    panels_.pack_bias(has_bias_ ? run.input(2) : nullptr, group, panels, own + bias_at_);
    for (int64_t i = 0; i < ceil_div(panels.count, tiling_.panels_at_once); ++i) {
      const Range some = part(i, tiling_.panels_at_once, panels.count);
      for (int64_t plane = 0; plane < kPlanes; ++plane) {
        tiles.vectors = 0;
        for (int64_t j = 0; j < some.count; ++j) {
          const int64_t panel = panels.first + some.first + j;
          arithmetic_.multiply(
              {.left = own + planes_at_ + arithmetic_.bytes(plane * source_plane_),
               .right = filter_.panel(packed, group, panel) + arithmetic_.bytes(plane * filter_plane_),
               .out = own + sums_at_ + arithmetic_.bytes(plane * sums_plane_ + j * panels_.width()),
               .start = kZeros.data(),
               .rows = rows,
               .steps = steps_,
               .vectors = panels_.vectors(panel)});
          tiles.vectors += panels_.vectors(panel);
        }
      }
      const int64_t column = arithmetic_.bytes(some.first * panels_.width());
      if (!transforms_.target(tiles, own + sums_at_, own + bias_at_ + column, target + column)) return false;
    }
    target_.store(run.output(0), region, channels, target);
    return true;
  }

  Arithmetic arithmetic_;
  Transforms transforms_;
  bool has_bias_, flipped_;
  TileLattice lattice_;
  Panels panels_;
  Tiling tiling_;
  Stage source_, target_;
  ParallelLoop loop_;
  int64_t filter_plane_;
  PackedFilter filter_;
  Box source_strides_, sums_strides_;
  int64_t source_plane_, sums_plane_;
  std::vector<Offsets> steps_;
  Arena worker_;
  int64_t staged_at_, planes_at_, sums_at_, bias_at_, corners_at_, rows_at_;
};

}  // namespace

KernelPtr make_winograd(const Problem& problem, const Layer& layer) {
  Layer keeping_nothing = layer;
  keeping_nothing.constant_filter = nullptr;
  return std::make_unique<WithFallback<Winograd>>(std::make_unique<Winograd>(problem, layer),
                                                  make_direct(problem, keeping_nothing, Columns::channels));
}

}  // namespace kernels::cpu::dense
