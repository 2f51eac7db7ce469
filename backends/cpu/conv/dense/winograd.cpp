// The forward pass and the input gradient by Winograd's algorithms. For each piece of the window, a task
// transforms one box, multiplies its planes and transforms them back, all in cache.
#include <cmath>
#include <limits>

#include "conv/dense/packed_filter.hpp"
#include "conv/dense/tasks.hpp"
#include "conv/dense/winograd_tiles.hpp"

namespace kernels::cpu::dense {
namespace {

// A task is a box and a run of panels, which it multiplies a few at a time.
struct Blocking {
  Grid grid;
  int64_t panels;
  int64_t panels_at_once;
  double task_cycles;
};

Blocking choose_blocking(const Layer& layer, const TileLattice& lattice, const WeightPanels& panels) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const double vector_bytes = gemm.bytes(gemm.lanes), pieces = lattice.pieces.size();
  const double steps = layer.axes[0].kernel * panels.rows();
  const double source_vectors = ceil_div(panels.rows(), gemm.lanes);
  // The first rows to read a panel wait for it, the longer the further it comes from.
  const double filter_bytes = lattice.planes() * steps * panels.vectors() * vector_bytes;
  const double waiting_rows =
      lattice.planes() * 4 * std::sqrt(std::max(1.0, filter_bytes / (8 * tuning::resident_bytes())));
  const std::vector<int64_t> panel_counts = candidate_parts(panels.count());
  Blocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : lattice.grids(layer.threads)) {
    const TileLattice::Rows rows = lattice.rows(grid.box);
    const double source = rows.source * source_vectors;
    for (const int64_t count : panel_counts) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      const double packed = held(lattice.tap_map.source, grid.box) * source_vectors +
                            held(lattice.tap_map.target, grid.box) * vectors;
      // Planes of the source that stay in cache serve one panel at a time; others are read as seldom as
      // possible.
      const int64_t at_once = source / pieces * vector_bytes <= tuning::resident_bytes()
                                  ? 1
                                  : std::min(count, ceil_div(64, panels.width()));
      const double plane_bytes = (source + rows.target * vectors * at_once / count) / pieces * vector_bytes;
      const double spill =
          tuning::spill_factor(plane_bytes) * scratch_limit(plane_bytes + packed * vector_bytes);
      const double cycles = pieces * tuning::kTaskCycles + packed * move_cycles(layer, grid) +
                            ((source + rows.target * vectors) * tuning::kTransformCycles +
                             (rows.target + waiting_rows) * steps * vectors * tuning::kMultiplyAddCycles) *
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
      : gemm_(gemm_config(layer.dtype)),
        lattice_(layer),
        panels_(layer, Columns::channels, layer.direction == Direction::input_grad),
        blocking_(choose_blocking(layer, lattice_, panels_)),
        source_(layer, layer.source(), lattice_.tap_map.source, blocking_.grid, panels_.rows(),
                Access::vectors),
        target_(PackedImage::target(layer, lattice_.tap_map.target, blocking_.grid,
                                    panels_.column_channels(0, {0, blocking_.panels}).channels.size(),
                                    Access::vectors)),
        tasks_{blocking_.grid, panels_, blocking_.panels},
        loop_(layer.threads, tasks_.size(), tuning::kCostPerCycle * blocking_.task_cycles),
        filter_plane_(skewed(layer.axes[0].kernel * panels_.rows() * panels_.width(), gemm_.element_bytes)),
        filter_(problem, layer, panels_, gemm_.bytes(lattice_.planes() * filter_plane_),
                " transformed for strides " + std::to_string(layer.axes[1].stride) + " " +
                    std::to_string(layer.axes[2].stride),
                [this](const void* filter, int64_t group, int64_t panel, Range rows, std::byte* packed) {
                  transform_filter(filter, group, panel, rows, packed);
                }) {
    const Dims& box = blocking_.grid.box;
    int64_t source_elements = 0, sums_elements = 0;
    for (const Piece& piece : lattice_.pieces) {
      const bool starts_phase = &*std::ranges::find(lattice_.pieces, piece.phase, &Piece::phase) == &piece;
      Part& part = parts_.emplace_back(
          Part{piece, starts_phase, Planes(lattice_.source_tiles(piece, box), panels_.rows(), gemm_),
               Planes(lattice_.tiles(piece, box), blocking_.panels_at_once * panels_.width(), gemm_)});
      for (const TapMap::Tap& tap : lattice_.tap_map.taps[kDepth]) {
        for (int64_t row = 0; row < panels_.rows(); ++row) {
          part.steps.push_back({(tap.source - piece.source[kDepth]) * part.source.strides[kDepth] + row,
                                std::ssize(part.steps) * panels_.width()});
        }
      }
      source_elements = std::max(source_elements, piece.planes() * part.source.plane_stride);
      sums_elements = std::max(sums_elements, piece.planes() * part.sums.plane_stride);
      state_bytes += sizeof part + sizeof piece + part.steps.capacity() * sizeof(Offsets);
    }
    source_at_ = worker_.reserve(source_.buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    planes_at_ = worker_.reserve(gemm_.bytes(source_elements));
    sums_at_ = worker_.reserve(gemm_.bytes(sums_elements));
    bias_at_ = worker_.reserve(gemm_.bytes(blocking_.panels * panels_.width()));
    corners_at_ = worker_.reserve(volume(lattice_.source_tiles({}, box)) * sizeof(Offsets));
    rows_at_ = worker_.reserve(volume(box) * sizeof(Offsets));
    workspace_bytes = loop_.workers() * worker_.bytes() + filter_.workspace_bytes();
    state_bytes += sizeof *this;
    detail = describe(blocking_.grid, blocking_.panels * panels_.width());
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      source_.open(own + source_at_);
      for (int64_t task = begin; task < end; ++task) run_task(run, tasks_[task], packed, own);
    });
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

  void transform_filter(const void* filter, int64_t group, int64_t panel, Range all_rows,
                        std::byte* packed) const {
    alignas(64) TapBuffer taps;
    const int64_t most = std::ssize(taps) / gemm_.bytes(panels_.taps() * panels_.width());
    const int64_t depths = std::ssize(lattice_.tap_map.taps[kDepth]);
    for (int64_t first = all_rows.begin; first < all_rows.end; first += most) {
      const Range rows = Range{first, first + most}.within(all_rows);
      panels_.pack(filter, group, panel, rows, rows.size(), taps.data());
      const int64_t tap = rows.size() * panels_.width();
      for (const Piece& piece : lattice_.pieces) {
        for (int64_t depth = 0; depth < depths; ++depth) {
          const Offsets corner{
              (depth * panels_.taps() / depths + piece.first_tap) * tap,
              piece.first_plane * filter_plane_ + (depth * panels_.rows() + rows.begin) * panels_.width()};
          piece.transforms.filter({{&corner, 1},
                                   piece.tap_strides[kHeight] * tap,
                                   piece.tap_strides[kWidth] * tap,
                                   filter_plane_,
                                   tap / gemm_.lanes},
                                  taps.data(), packed);
        }
      }
    }
  }

  void run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own) const {
    const std::byte* source = source_.pack(run.input(0), task.region, task.source, own + source_at_);
    std::byte* target = target_.place(run.output(0), task.region, task.target, own + target_at_);
    panels_.pack_bias(run.input(2), task.group_block, task.panels, own + bias_at_);
    bool finite = true;
    for (const Part& part : parts_) {
      const Piece& piece = part.piece;
      piece.transforms.source(
          lattice_.list(piece, lattice_.source_tiles(piece, task.region.count), source_, part.source,
                        ceil_div(panels_.rows(), gemm_.lanes), reinterpret_cast<Offsets*>(own + corners_at_)),
          source + gemm_.bytes(source_.offset(piece.source)), own + planes_at_);
      finite &= multiply(task, part, packed, target + gemm_.bytes(target_.offset(piece.phase)), own);
    }
    // The transforms' differences turn an infinity into NaN, and spread it over its tile.
    target_.finish(run, task.region, task.target, target,
                   finite ? std::nullopt : std::optional(Suspects::non_finite));
  }

  // Multiplies the planes of a piece, and adds their transform to the target. False if a sum is not finite.
  bool multiply(const Task& task, const Part& own_part, const std::byte* packed, std::byte* target,
                std::byte* own) const {
    const auto& [piece, starts_phase, source, sums, steps] = own_part;
    const Dims count = lattice_.tiles(piece, task.region.count);
    const auto rows =
        list_positions(count, {}, source.strides, sums.strides, reinterpret_cast<Offsets*>(own + rows_at_));
    WinogradTiles tiles =
        lattice_.list(piece, count, target_, sums, 0, reinterpret_cast<Offsets*>(own + corners_at_));
    bool finite = true;
    for (int64_t i = 0; i < ceil_div(task.panels.size(), blocking_.panels_at_once); ++i) {
      const Range some = Tiling{task.panels.size(), blocking_.panels_at_once}[i];
      for (int64_t plane = 0; plane < piece.planes(); ++plane) {
        tiles.vectors = 0;
        for (int64_t j = 0; j < some.size(); ++j) {
          const int64_t panel = task.panels.begin + some.begin + j;
          gemm_.multiply(
              {.left = own + planes_at_ + gemm_.bytes(plane * source.plane_stride),
               .right = filter_.panel(packed, task.group_block, panel) +
                        gemm_.bytes((piece.first_plane + plane) * filter_plane_),
               .out = own + sums_at_ + gemm_.bytes(plane * sums.plane_stride + j * panels_.width()),
               .start = kZeros.data(),
               .rows = rows,
               .steps = steps,
               .vectors = panels_.vectors(panel),
               .right_streams = true});
          tiles.vectors += panels_.vectors(panel);
        }
      }
      const int64_t column = gemm_.bytes(some.begin * panels_.width());
      finite &= piece.transforms.target(tiles, own + sums_at_,
                                        starts_phase ? own + bias_at_ + column : nullptr, target + column);
    }
    return finite;
  }

  GemmConfig gemm_;
  TileLattice lattice_;
  WeightPanels panels_;
  Blocking blocking_;
  PackedImage source_, target_;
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
  return std::make_unique<Winograd>(problem, layer);
}

}  // namespace kernels::cpu::dense
