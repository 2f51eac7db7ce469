// The forward pass and the input gradient by Winograd's algorithms. For each piece of the window, a task
// transforms one box, multiplies its planes and transforms them back, all in cache.
#include <atomic>
#include <cmath>
#include <kernels/program.hpp>
#include <limits>

#include "conv/dense/algorithms.hpp"
#include "conv/dense/packed_source.hpp"
#include "conv/dense/packed_target.hpp"
#include "conv/dense/winograd_tiles.hpp"
#include "conv/finite.hpp"
#include "gemm/packed_weights.hpp"
#include "gemm/tasks.hpp"

namespace kernels::cpu::dense {
namespace {

// A task is a box and a run of panels, which it multiplies a few at a time.
struct WinogradBlocking {
  Grid grid;
  int64_t panels;
  int64_t panels_at_once;
  // A filter that is large beside the images is transformed by the tasks, which then take this many source
  // channels at a time, so that it never leaves the cache. With 0 it is transformed beforehand.
  int64_t channels_at_once;
  double task_cycles;
};

WinogradBlocking choose_winograd_blocking(const Layer& layer, const TileLattice& lattice,
                                          const WeightPanels& panels) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const double vector_bytes = gemm.bytes(gemm.lanes), pieces = lattice.pieces.size();
  const double steps = layer.axes[0].kernel * panels.rows();
  const double source_vectors = ceil_div(panels.rows(), gemm.lanes);
  // The first rows to read a panel wait for it, the longer the further it comes from.
  const double filter_bytes = lattice.planes() * steps * panels.vectors() * vector_bytes;
  const double waiting_rows = lattice.planes() * tuning::kStartingRows *
                              std::sqrt(std::max(1.0, filter_bytes / tuning::near_filter_bytes()));
  const double filter_cycles = filter_transform_cycles(layer, filter_bytes) * filter_bytes / vector_bytes *
                               panels.group_blocks() / layer.threads;
  const std::vector<int64_t> panel_counts = candidate_parts(panels.count());
  WinogradBlocking best{};
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](const WinogradBlocking& blocking) {
    const int64_t rounds = ceil_div(Tasks{blocking.grid, panels, blocking.panels}.size(), layer.threads);
    const double total = blocking.task_cycles * rounds + (blocking.channels_at_once > 0 ? 0 : filter_cycles);
    if (total < least) {
      least = total;
      best = blocking;
    }
  };
  for (const Grid& grid : lattice.grids(layer.threads)) {
    const TileLattice::Rows rows = lattice.rows(grid.box);
    const double source = rows.source * source_vectors;
    const double packed_source = held(lattice.tap_map.source, grid.box) * source_vectors;
    for (const int64_t count : panel_counts) {
      const double vectors = static_cast<double>(panels.vectors()) * count / panels.count();
      const double sums = rows.target * vectors,
                   packed_target = held(lattice.tap_map.target, grid.box) * vectors;
      const double moves =
          pieces * tuning::kTaskCycles + (packed_source + packed_target) * move_cycles(layer.layout, grid);
      const double transforms = (source + sums) * tuning::kTransformCycles;
      // Planes of the source that stay in cache serve one panel at a time; others are read as seldom as
      // possible.
      const int64_t at_once = source / pieces * vector_bytes <= tuning::resident_bytes()
                                  ? 1
                                  : std::min(count, ceil_div(tuning::kWinogradColumnsAtOnce, panels.nr()));
      const double plane_bytes = (source + sums * at_once / count) / pieces * vector_bytes;
      const double products = (rows.target + waiting_rows) * steps * vectors * tuning::kMultiplyAddCycles;
      consider({grid, count, at_once, 0,
                moves + (transforms + products) * tuning::spill_factor(plane_bytes) *
                            tuning::scratch_penalty(plane_bytes +
                                                    (packed_source + packed_target) * vector_bytes)});
      if (!can_transform_in_tasks(layer, lattice)) continue;
      for (const int64_t channels : tuning::kWinogradChannelsAtOnce) {
        const double bytes =
            (sums + packed_target + (source + packed_source) * channels / steps) * vector_bytes +
            gemm.bytes(lattice.planes() * channels * panels.nr());
        const double cycles =
            transforms + lattice.planes() * steps * vectors * tuning::kCachedFilterTransformCycles +
            sums * steps * (1 + tuning::kStepsOfAnAccumulation / channels) * tuning::kMultiplyAddCycles;
        consider({grid, count, count, channels,
                  moves + cycles * tuning::spill_factor(bytes) * tuning::scratch_penalty(bytes)});
      }
    }
  }
  return best;
}

class Winograd final : public Kernel {
 public:
  Winograd(const Layer& layer, int side)
      : layer_(layer),
        gemm_(gemm_config(layer.dtype)),
        lattice_(layer, side),
        panels_(layer.weights(), Columns::channels),
        blocking_(choose_winograd_blocking(layer, lattice_, panels_)),
        channels_{panels_.rows(),
                  in_tasks() ? std::min(blocking_.channels_at_once, panels_.rows()) : panels_.rows()},
        source_(layer, 0, {lattice_.tap_map.source, blocking_.grid, channels_.size, Access::vectors}),
        target_(layer, {lattice_.tap_map.target, blocking_.grid,
                        panels_.column_channels(0, {0, blocking_.panels}).channels.size(), Access::vectors}),
        tasks_{blocking_.grid, panels_, blocking_.panels},
        loop_(layer.threads, tasks_.size(), tuning::kCostPerCycle * blocking_.task_cycles),
        filter_plane_(skewed(layer.axes[0].kernel * channels_.size * panels_.nr(), gemm_.element_bytes)),
        filter_(layer.problem, panels_, layer.threads, gemm_.bytes(lattice_.planes() * filter_plane_),
                (layer.is_transposed() ? " reversed and transformed for tiles of "
                                       : " transformed for tiles of ") +
                    std::to_string(side) + " and strides " + std::to_string(layer.axes[1].stride) + " " +
                    std::to_string(layer.axes[2].stride),
                [this](const void* filter, int64_t group, int64_t panel, Range rows, std::byte* packed) {
                  transform_filter(filter, group, panel, rows,
                                   packed + gemm_.bytes(rows.begin * panels_.nr()));
                }) {
    const Dims& box = blocking_.grid.box;
    int64_t source_elements = 0, sums_elements = 0;
    for (const Piece& piece : lattice_.pieces) {
      const bool starts_phase = &*std::ranges::find(lattice_.pieces, piece.phase, &Piece::phase) == &piece;
      Part& part = parts_.emplace_back(
          Part{piece, starts_phase, Planes(lattice_.source_tiles(piece, box), channels_.size, gemm_),
               Planes(lattice_.tiles(piece, box), blocking_.panels_at_once * panels_.nr(), gemm_)});
      for (const TapMap::Tap& tap : lattice_.tap_map.taps[kDepth]) {
        for (int64_t row = 0; row < channels_.size; ++row) {
          part.steps.push_back({(tap.source - piece.source[kDepth]) * part.source.strides[kDepth] + row,
                                std::ssize(part.steps) * panels_.nr()});
        }
      }
      source_elements = std::max(source_elements, piece.planes * part.source.plane_stride);
      sums_elements = std::max(sums_elements, piece.planes * part.sums.plane_stride);
      state_bytes += sizeof part + sizeof piece + part.steps.capacity() * sizeof(Offsets);
    }
    source_at_ = worker_.reserve(source_.buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    planes_at_ = worker_.reserve(gemm_.bytes(source_elements));
    sums_at_ = worker_.reserve(gemm_.bytes(sums_elements));
    bias_at_ = worker_.reserve(gemm_.bytes(blocking_.panels * panels_.nr()));
    corners_at_ = worker_.reserve(volume(lattice_.source_tiles({}, box)) * sizeof(Offsets));
    rows_at_ = worker_.reserve(volume(box) * sizeof(Offsets));
    filter_at_ = worker_.reserve(in_tasks() ? gemm_.bytes(lattice_.planes() * filter_plane_) : 0);
    workspace_bytes = loop_.workers() * worker_.bytes() + (in_tasks() ? 0 : filter_.workspace_bytes());
    state_bytes += sizeof *this + source_.state_bytes() + target_.state_bytes();
    detail = lattice_.describe() + describe(blocking_.grid, blocking_.panels * panels_.nr()) +
             (in_tasks() ? ", filter transformed in cache" : "");
  }

  // The transforms spread a NaN or an infinity over its tile, as NaN. So a worker stops at the first task
  // that meets one. The direct kernel then computes all sums, and the remaining tasks take from it those that
  // are NaN.
  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed =
        in_tasks() ? nullptr : filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    std::array<int64_t, KERNELS_MAX_THREADS> done;  // the tasks of each worker
    std::fill_n(done.begin(), loop_.workers(), 0);
    std::atomic<bool> has_stopped = false;
    const auto run_tasks = [&](const void* direct_sums) {
      loop_.run([&](int64_t begin, int64_t end, int worker) {
        std::byte* own = workspace + worker * worker_.bytes();
        source_.open(own + source_at_);
        if (direct_sums == nullptr) target_.open(own + target_at_);
        int64_t task = begin + done[worker];
        while (task < end && run_task(run, tasks_[task], packed, own, direct_sums)) ++task;
        done[worker] = task - begin;
        if (task < end) has_stopped = true;
      });
    };
    run_tasks(nullptr);
    if (has_stopped && !overwrites_operand(run) && reaches_every_sample(run))
      return rerun_directly(layer_, run, run.output(0));
    if (has_stopped) {
      const SpareMemory direct_sums(gemm_.bytes(plugin::element_count(run.problem().output(0))));
      sum_directly(layer_, run, direct_sums.data());
      run_tasks(direct_sums.data());
    }
    target_.close(run, workspace + target_at_, worker_.bytes(), loop_.workers());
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

  bool in_tasks() const { return blocking_.channels_at_once > 0; }

  // `packed` points to the first of the rows.
  void transform_filter(const void* filter, int64_t group, int64_t panel, Range all_rows,
                        std::byte* packed) const {
    alignas(64) TapBuffer taps;
    const int64_t most = std::ssize(taps) / gemm_.bytes(panels_.taps() * panels_.nr());
    const int64_t depths = std::ssize(lattice_.tap_map.taps[kDepth]);
    for (int64_t first = all_rows.begin; first < all_rows.end; first += most) {
      const Range rows = Range{first, first + most}.within(all_rows);
      panels_.pack(filter, group, panel, rows, rows.size(), taps.data());
      const int64_t tap = rows.size() * panels_.nr();
      for (const Piece& piece : lattice_.pieces) {
        for (int64_t depth = 0; depth < depths; ++depth) {
          const Offsets corner{(depth * panels_.taps() / depths + piece.first_tap) * tap,
                               piece.first_plane * filter_plane_ +
                                   (depth * panels_.rows() + rows.begin - all_rows.begin) * panels_.nr()};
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

  ImageView direct_view() const {
    return ImageView::dense(Layout::NHWC, layer_.target().channels, layer_.target().extents);
  }

  bool overwrites_operand(const Run& run) const {
    return layer_.epilogue != nullptr &&
           std::ranges::any_of(
               plugin::instructions_of(*layer_.epilogue), [&](const KernelsInstruction& each) {
                 return each.kind == KERNELS_INSTRUCTION_INPUT && run.input(each.input) == run.output(0);
               });
  }

  // Whether every sample is known to meet a NaN or an infinity. One that does not must keep the bits of a
  // clean call.
  bool reaches_every_sample(const Run& run) const {
    const int64_t sample = layer_.source().strides[kBatch];
    for (int64_t i = 0; i < layer_.batch; ++i) {
      if (!layer_.has_plain_images() ||
          is_finite(layer_, run.input<std::byte>(0) + i * sample * size_of(layer_.dtype), sample)) {
        return !is_finite(layer_, run.input(1), layer_.filter_elements());
      }
    }
    return true;
  }

  // Returns false, and delivers nothing, if a sum is not finite and there are no `direct_sums` to mend it.
  bool run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own,
                const void* direct_sums) const {
    std::byte* target = target_.place(run, task.region, task.target, own + target_at_);
    panels_.pack_bias(run.input(2), task.group_block, task.panels, own + bias_at_);
    const bool finite =
        in_tasks() ? sum_by_channels(run, task, target, own) : sum_by_pieces(run, task, packed, target, own);
    if (!finite && direct_sums == nullptr) return false;
    if (!finite) target_.replace_nans(task.region, task.target, target, direct_sums, direct_view());
    target_.finish(run, task.region, task.target, target, own + target_at_);
    return true;
  }

  // The next two write a task's target, and return whether all its sums are finite.

  bool sum_by_pieces(const Run& run, const Task& task, const std::byte* packed, std::byte* target,
                     std::byte* own) const {
    const std::byte* source = source_.pack(run, task.region, task.source, own + source_at_);
    const Tiling panel_runs{task.panels.size(), blocking_.panels_at_once};
    bool finite = true;
    for (const Part& part : parts_) {
      transform_source(task, part, channels_[0], source, own);
      const std::span<const Offsets> rows = list_rows(task, part, own);
      for (int64_t i = 0; i < panel_runs.count(); ++i) {
        const Range panels = panel_runs[i].moved(task.panels.begin);
        for (int64_t plane = 0; plane < part.piece.planes; ++plane) {
          for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
            gemm_.multiply(product(part, rows, plane, panels, panel,
                                   filter_.panel(packed, task.group_block, panel), own));
          }
        }
        finite &= transform_target(task, part, panels, target, own);
      }
    }
    return finite;
  }

  bool sum_by_channels(const Run& run, const Task& task, std::byte* target, std::byte* own) const {
    const Part& part = parts_.front();
    const std::span<const Offsets> rows = list_rows(task, part, own);
    for (int64_t i = 0; i < channels_.count(); ++i) {
      const Range channels = channels_[i];
      transform_source(
          task, part, channels,
          source_.pack(run, task.region, panels_.row_channels(task.group_block, channels), own + source_at_),
          own);
      for (int64_t panel = task.panels.begin; panel < task.panels.end; ++panel) {
        transform_filter(run.input(1), task.group_block, panel, channels, own + filter_at_);
        for (int64_t plane = 0; plane < part.piece.planes; ++plane) {
          Gemm gemm = product(part, rows, plane, task.panels, panel, own + filter_at_, own);
          gemm.steps = gemm.steps.first(channels.size());
          if (i > 0) gemm.start = nullptr;
          gemm_.multiply(gemm);
        }
      }
    }
    return transform_target(task, part, task.panels, target, own);
  }

  void transform_source(const Task& task, const Part& part, Range channels, const std::byte* source,
                        std::byte* own) const {
    const Piece& piece = part.piece;
    piece.transforms.source(
        lattice_.list(piece, lattice_.source_tiles(piece, task.region.count), source_, part.source,
                      ceil_div(channels.size(), gemm_.lanes), reinterpret_cast<Offsets*>(own + corners_at_)),
        source + gemm_.bytes(source_.offset(piece.source)), own + planes_at_);
  }

  std::span<const Offsets> list_rows(const Task& task, const Part& part, std::byte* own) const {
    return list_positions(lattice_.tiles(part.piece, task.region.count), {}, part.source.strides,
                          part.sums.strides, reinterpret_cast<Offsets*>(own + rows_at_));
  }

  // One plane of the source times that of one panel, among the `panels` whose sums the worker holds.
  Gemm product(const Part& part, std::span<const Offsets> rows, int64_t plane, Range panels, int64_t panel,
               const std::byte* filter, std::byte* own) const {
    return {.a = own + planes_at_ + gemm_.bytes(plane * part.source.plane_stride),
            .b = filter + gemm_.bytes((part.piece.first_plane + plane) * filter_plane_),
            .c = own + sums_at_ +
                 gemm_.bytes(plane * part.sums.plane_stride + (panel - panels.begin) * panels_.nr()),
            .start = kZeros.data(),
            .rows = rows,
            .steps = part.steps,
            .vectors = panels_.vectors(panel),
            .b_streams = true};
  }

  // Adds the transform of the sums to the target, and returns whether all are finite.
  bool transform_target(const Task& task, const Part& part, Range panels, std::byte* target,
                        std::byte* own) const {
    const Piece& piece = part.piece;
    const int64_t column = gemm_.bytes((panels.begin - task.panels.begin) * panels_.nr());
    return piece.transforms.target(
        lattice_.list(piece, lattice_.tiles(piece, task.region.count), target_, part.sums,
                      panels_.vectors(panels), reinterpret_cast<Offsets*>(own + corners_at_)),
        own + sums_at_, part.starts_phase ? own + bias_at_ + column : nullptr,
        target + gemm_.bytes(target_.offset(piece.phase)) + column);
  }

  Layer layer_;
  GemmConfig gemm_;
  TileLattice lattice_;
  WeightPanels panels_;
  WinogradBlocking blocking_;
  Tiling channels_;  // of the source
  PackedSource source_;
  PackedTarget target_;
  Tasks tasks_;
  ParallelLoop loop_;
  int64_t filter_plane_;
  PackedWeights filter_;
  std::vector<Part> parts_;
  Arena worker_;
  int64_t source_at_, target_at_, planes_at_, sums_at_, bias_at_, corners_at_, rows_at_, filter_at_;
};

}  // namespace

KernelPtr make_winograd(const Layer& layer, int side) { return std::make_unique<Winograd>(layer, side); }

}  // namespace kernels::cpu::dense
