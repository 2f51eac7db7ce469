// The forward pass and the input gradient by Winograd's algorithms. For each piece of the window, a task
// transforms one box, multiplies its planes and transforms them back, all in cache.
#include <atomic>
#include <cmath>
#include <limits>

#include "dense/packed_filter.hpp"
#include "dense/repair.hpp"
#include "dense/tasks.hpp"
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
  const double vector_bytes = arithmetic.bytes(arithmetic.lanes), pieces = lattice.pieces.size();
  const double steps = layer.axes[0].kernel * panels.rows();
  const double source_vectors = ceil_div(panels.rows(), arithmetic.lanes);
  // The first rows to read a panel wait for it, the longer the further it comes from.
  const double filter_bytes = lattice.planes() * steps * panels.vectors() * vector_bytes;
  const double waiting_rows =
      lattice.planes() * 4 * std::sqrt(std::max(1.0, filter_bytes / (8 * kCacheBytes)));
  const std::vector<int64_t> panel_counts = candidate_parts(panels.count());
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : lattice.grids()) {
    const TileLattice::Rows rows = lattice.rows(grid.box);
    const double source = rows.source * source_vectors;
    for (const int64_t count : panel_counts) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      const double staged = held(lattice.stencil.source, grid.box) * source_vectors +
                            held(lattice.stencil.target, grid.box) * vectors;
      // Planes of the source that stay in cache serve one panel at a time; others are read as seldom as
      // possible.
      const int64_t at_once =
          source / pieces * vector_bytes <= kCacheBytes ? 1 : std::min(count, ceil_div(64, panels.width()));
      const double spill =
          spill_factor((source + rows.target * vectors * at_once / count) / pieces * vector_bytes);
      const double cycles = pieces * kTaskCycles + staged * move_cycles(layer, grid) +
                            ((source + rows.target * vectors) * kTransformCycles +
                             (rows.target + waiting_rows) * steps * vectors * kMultiplyAddCycles) *
                                spill;
      const double total = cycles * ceil_div(Tasks{grid, panels, count}.size(), layer.threads);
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
        has_bias_(layer.has_bias),
        lattice_(layer),
        panels_(layer, Columns::channels, layer.direction == Direction::input_grad),
        tiling_(choose_tiling(layer, lattice_, panels_)),
        source_(layer, layer.source(), lattice_.stencil.source, tiling_.grid, panels_.rows(),
                Access::vectors),
        target_(layer, layer.target(), lattice_.stencil.target, tiling_.grid,
                panels_.column_channels(0, {0, tiling_.panels}).count, Access::vectors),
        tasks_{tiling_.grid, panels_, tiling_.panels},
        loop_(layer.threads, tasks_.size(), loop_cost(tiling_.task_cycles)),
        filter_plane_(spread(layer.axes[0].kernel * panels_.rows() * panels_.width(), arithmetic_)),
        filter_(problem, layer, panels_, arithmetic_.bytes(lattice_.planes() * filter_plane_),
                " transformed for strides " + std::to_string(layer.axes[1].stride) + " " +
                    std::to_string(layer.axes[2].stride),
                [this](const void* filter, int64_t group, int64_t panel, std::byte* packed) {
                  transform_filter(filter, group, panel, packed);
                }) {
    const Box& box = tiling_.grid.box;
    int64_t source_elements = 0, sums_elements = 0;
    for (const Piece& piece : lattice_.pieces) {
      const bool starts_phase = &*std::ranges::find(lattice_.pieces, piece.phase, &Piece::phase) == &piece;
      Part& part = parts_.emplace_back(
          Part{piece, starts_phase, Planes(lattice_.source_tiles(piece, box), panels_.rows(), arithmetic_),
               Planes(lattice_.tiles(piece, box), tiling_.panels_at_once * panels_.width(), arithmetic_)});
      for (const Stencil::Tap& tap : lattice_.stencil.taps[kDepth]) {
        for (int64_t row = 0; row < panels_.rows(); ++row) {
          part.steps.push_back({(tap.source - piece.source[kDepth]) * part.source.strides[kDepth] + row,
                                std::ssize(part.steps) * panels_.width()});
        }
      }
      source_elements = std::max(source_elements, piece.planes() * part.source.plane_stride);
      sums_elements = std::max(sums_elements, piece.planes() * part.sums.plane_stride);
      state_bytes += sizeof part + sizeof piece + part.steps.capacity() * sizeof(Offsets);
    }
    source_at_ = worker_.take(source_.buffer_bytes());
    target_at_ = worker_.take(target_.buffer_bytes());
    planes_at_ = worker_.take(arithmetic_.bytes(source_elements));
    sums_at_ = worker_.take(arithmetic_.bytes(sums_elements));
    bias_at_ = worker_.take(arithmetic_.bytes(tiling_.panels * panels_.width()));
    corners_at_ = worker_.take(volume(lattice_.source_tiles({}, box)) * sizeof(Offsets));
    rows_at_ = worker_.take(volume(box) * sizeof(Offsets));
    workspace_bytes = loop_.workers() * worker_.bytes + filter_.workspace_bytes();
    state_bytes += sizeof *this;
    detail = describe(tiling_.grid, tiling_.panels * panels_.width());
  }

  void run(const Run& run) const override { try_run(run); }

  // False if a result is not finite. The transforms' differences would turn an infinity into NaN.
  bool try_run(const Run& run) const {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes);
    std::atomic<bool> finite = true;
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes;
      source_.open(own + source_at_);
      for (int64_t task = begin; task < end; ++task) {
        if (!run_task(run, tasks_[task], packed, own)) finite = false;
      }
    });
    return finite;
  }

 private:
  // A piece, as it lies in the workspace.
  struct Part {
    const Piece& piece;
    bool starts_phase;
    Planes source;
    Planes sums;
    std::vector<Offsets> steps = {};
  };

  void transform_filter(const void* filter, int64_t group, int64_t panel, std::byte* packed) const {
    alignas(64) TapBuffer taps;
    const int64_t most = std::ssize(taps) / arithmetic_.bytes(panels_.taps() * panels_.width());
    const int64_t depths = std::ssize(lattice_.stencil.taps[kDepth]);
    for (int64_t i = 0; i < ceil_div(panels_.rows(), most); ++i) {
      const Range rows = part(i, most, panels_.rows());
      panels_.pack(filter, group, panel, rows, taps.data());
      const int64_t tap = rows.count * panels_.width();
      for (const Piece& piece : lattice_.pieces) {
        for (int64_t depth = 0; depth < depths; ++depth) {
          const Offsets corner{
              (depth * panels_.taps() / depths + piece.first_tap) * tap,
              piece.first_plane * filter_plane_ + (depth * panels_.rows() + rows.first) * panels_.width()};
          piece.transforms.filter({{&corner, 1},
                                   piece.tap_strides[kHeight] * tap,
                                   piece.tap_strides[kWidth] * tap,
                                   filter_plane_,
                                   tap / arithmetic_.lanes},
                                  taps.data(), packed);
        }
      }
    }
  }

  bool run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own) const {
    const std::byte* source = source_.load(run.input(0), task.region, task.source, own + source_at_);
    std::byte* target = target_.place(run.output(0), task.region, task.target, own + target_at_);
    panels_.pack_bias(has_bias_ ? run.input(2) : nullptr, task.bundle, task.panels, own + bias_at_);
    bool finite = true;
    for (const Part& part : parts_) {
      const Piece& piece = part.piece;
      piece.transforms.source(lattice_.list(piece, lattice_.source_tiles(piece, task.region.count), source_,
                                            part.source, ceil_div(panels_.rows(), arithmetic_.lanes),
                                            reinterpret_cast<Offsets*>(own + corners_at_)),
                              source + arithmetic_.bytes(source_.offset(piece.source)), own + planes_at_);
      finite &= multiply(task, part, packed, target + arithmetic_.bytes(target_.offset(piece.phase)), own);
    }
    target_.store(run.output(0), task.region, task.target, target);
    return finite;
  }

  // Multiplies the planes of a piece, and adds their transform to the target.
  bool multiply(const Task& task, const Part& own_part, const std::byte* packed, std::byte* target,
                std::byte* own) const {
    const auto& [piece, starts_phase, source, sums, steps] = own_part;
    const Box count = lattice_.tiles(piece, task.region.count);
    const auto rows =
        list_positions(count, {}, source.strides, sums.strides, reinterpret_cast<Offsets*>(own + rows_at_));
    Tiles tiles =
        lattice_.list(piece, count, target_, sums, 0, reinterpret_cast<Offsets*>(own + corners_at_));
    bool finite = true;
    for (int64_t i = 0; i < ceil_div(task.panels.count, tiling_.panels_at_once); ++i) {
      const Range some = part(i, tiling_.panels_at_once, task.panels.count);
      for (int64_t plane = 0; plane < piece.planes(); ++plane) {
        tiles.vectors = 0;
        for (int64_t j = 0; j < some.count; ++j) {
          const int64_t panel = task.panels.first + some.first + j;
          arithmetic_.multiply(
              {.left = own + planes_at_ + arithmetic_.bytes(plane * source.plane_stride),
               .right = filter_.panel(packed, task.bundle, panel) +
                        arithmetic_.bytes((piece.first_plane + plane) * filter_plane_),
               .out = own + sums_at_ + arithmetic_.bytes(plane * sums.plane_stride + j * panels_.width()),
               .start = kZeros.data(),
               .rows = rows,
               .steps = steps,
               .vectors = panels_.vectors(panel),
               .right_streams = true});
          tiles.vectors += panels_.vectors(panel);
        }
      }
      const int64_t column = arithmetic_.bytes(some.first * panels_.width());
      finite &= piece.transforms.target(tiles, own + sums_at_,
                                        starts_phase ? own + bias_at_ + column : nullptr, target + column);
    }
    return finite;
  }

  Arithmetic arithmetic_;
  bool has_bias_;
  TileLattice lattice_;
  Panels panels_;
  Tiling tiling_;
  Stage source_, target_;
  Tasks tasks_;
  ParallelLoop loop_;
  int64_t filter_plane_;
  PackedFilter filter_;
  std::vector<Part> parts_;
  Arena worker_;
  int64_t source_at_, target_at_, planes_at_, sums_at_, bias_at_, corners_at_, rows_at_;
};

}  // namespace

KernelPtr make_winograd(const Problem& problem, const Layer& layer) {
  return std::make_unique<RepairingNonFinite<Winograd>>(layer, std::make_unique<Winograd>(problem, layer));
}

}  // namespace kernels::cpu::dense
