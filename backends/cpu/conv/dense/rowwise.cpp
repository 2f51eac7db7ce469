// A filter gradient walks as its forward pass does, and has the output's gradient for its targets.
#include "conv/dense/rowwise.hpp"

#include <cmath>
#include <limits>

#include "conv/dense/packed_source.hpp"
#include "conv/dense/packed_target.hpp"
#include "conv/dense/tap_walk.hpp"
#include "conv/dense/tapwise.hpp"
#include "microkernels/row_products.hpp"
#include "tile/summing_loop.hpp"

namespace kernels::cpu::dense {
namespace {

// The images of a task, and the pixels of each tap in them.
class RowwiseTask {
 public:
  RowwiseTask(const Layer& layer, const Grid& grid)
      : walk_(layer, false),
        channels_(layer.source_channels()),
        element_bytes_(gemm_config(layer.dtype).element_bytes),
        source_(layer, 0,
                {{}, {layer.source().extents, walk_.source_box(grid.box)}, channels_, Access::rows}) {}

  const PackedSource& source() const { return source_; }

  // Packs the sources of a region, and calls visit(tap, the first source, the bytes before the first target,
  // pixels).
  template <class Visit>
  void for_each_tap(const Run& run, int64_t group, const Region& targets, const PackedLayout& target,
                    std::byte* buffer, const Visit& visit) const {
    const Region sources = walk_.sources_of(targets);
    if (volume(sources.count) <= 0) return;
    const std::byte* first = source_.pack(run, sources, {{group, group + 1}, {0, channels_}}, buffer);
    const auto strides = walk_.position_strides(source_.position_strides(), target.position_strides());
    walk_.for_each_tap(targets, sources, [&](const TapBox& box) {
      TapPixels pixels;
      for (size_t axis = 0; axis < kAxes; ++axis)
        pixels[axis] = {box.count[axis], strides.first[axis], strides.second[axis]};
      merge_axes(pixels);
      visit(box.tap, first + dot(box.source, source_.position_strides()) * element_bytes_,
            dot(box.target, target.position_strides()) * element_bytes_, pixels);
    });
  }

 private:
  TapWalk walk_;
  int64_t channels_, element_bytes_;
  PackedSource source_;
};

class Rowwise final : public Kernel {
 public:
  Rowwise(const Layer& layer, const RowwiseBlocking& blocking)
      : gemm_(gemm_config(layer.dtype)),
        products_(row_products(layer.dtype)),
        widen_(BlockCopier::copying(layer.dtype, gemm_.dtype)),
        weights_(layer.weights()),
        grid_(blocking.grid),
        task_(layer, grid_),
        target_(layer, {{}, grid_, layer.target_channels(), Access::rows}),
        loop_(layer.threads, layer.groups * grid_.size(),
              tuning::kCostPerCycle * blocking.cycles / grid_.size()) {
    source_at_ = worker_.reserve(task_.source().buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    filter_at_ = worker_.reserve(layer.dtype == gemm_.dtype ? 0 : gemm_.bytes(weights_.groups.stride));
    workspace_bytes = loop_.workers() * worker_.bytes();
    state_bytes = sizeof *this + task_.source().state_bytes() + target_.state_bytes();
    detail = describe(grid_, layer.target_channels());
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      target_.open(own + target_at_);
      for (int64_t task = begin; task < end; ++task)
        run_task(run, task % weights_.groups.count, grid_[task / weights_.groups.count], own);
    });
    target_.close(run, workspace + target_at_, worker_.bytes(), loop_.workers());
  }

 private:
  void run_task(const Run& run, int64_t group, const Region& region, std::byte* own) const {
    const int64_t tensor_bytes = size_of(weights_.dtype), channels = weights_.columns.count;
    const std::byte* filter = run.input<std::byte>(1) + group * weights_.groups.stride * tensor_bytes;
    if (weights_.dtype != gemm_.dtype)
      widen_(std::exchange(filter, own + filter_at_), own + filter_at_, {{{weights_.groups.stride, 1, 1}}});

    const Channels all{{group, group + 1}, {0, channels}};
    std::byte* target = target_.place(run, region, all, own + target_at_);
    const std::byte* bias = run.input<std::byte>(2);
    Block planes{{{channels, bias != nullptr ? 1 : 0, target_.channel_stride()}}};
    for (size_t axis = 0; axis < kAxes; ++axis)
      planes[1 + axis] = {region.count[axis], 0, target_.position_strides()[axis]};
    widen_(bias != nullptr ? bias + group * channels * tensor_bytes : kZeros.data(), target, planes);

    task_.for_each_tap(
        run, group, region, target_, own + source_at_,
        [&](int64_t tap, const std::byte* source, int64_t bytes, const TapPixels& pixels) {
          for (int64_t channel = 0; channel < channels; ++channel) {
            products_.add_weighted(
                {source, filter + gemm_.bytes(tap * weights_.taps.stride + channel * weights_.columns.stride),
                 weights_.rows.count, task_.source().channel_stride(), weights_.rows.stride},
                target + bytes + gemm_.bytes(channel * target_.channel_stride()), pixels);
          }
        });
    target_.finish(run, region, all, target, own + target_at_);
  }

  GemmConfig gemm_;
  RowProducts products_;
  BlockCopier widen_;
  Weights weights_;
  Grid grid_;
  RowwiseTask task_;
  PackedTarget target_;
  ParallelLoop loop_;
  Arena worker_;
  int64_t source_at_, target_at_, filter_at_;
};

class RowwiseFilterGrad final : public Kernel {
 public:
  RowwiseFilterGrad(const Layer& layer, const RowwiseBlocking& blocking)
      : gemm_(gemm_config(layer.dtype)),
        products_(row_products(layer.dtype)),
        round_(BlockCopier::copying(gemm_.dtype, layer.dtype)),
        weights_(layer.weights()),
        grid_(blocking.grid),
        task_(layer, grid_),
        out_grad_(layer, 1, {{}, grid_, layer.group_out(), Access::rows}),
        out_grad_at_(round_up(task_.source().buffer_bytes(), kCacheLine)),
        loop_(layer.threads, {.chunks = layer.groups,
                              .chunk_steps = grid_.size(),
                              .cost = tuning::kCostPerCycle * blocking.cycles * layer.groups,
                              .sums = weights_.groups.stride,
                              .scratch_bytes = out_grad_at_ + out_grad_.buffer_bytes()}) {
    workspace_bytes = loop_.workspace_bytes();
    state_bytes = sizeof *this + task_.source().state_bytes() + out_grad_.state_bytes();
    detail = describe(grid_, layer.group_out());
  }

  void run(const Run& run) const override {
    const auto start = [&](Arena arena) {
      return [&, own = arena.take<std::byte>(0)](int64_t group, Range boxes, long double* sums) {
        std::fill_n(sums, weights_.groups.stride, 0);
        for (int64_t box = boxes.begin; box < boxes.end; ++box) add_box(run, group, grid_[box], sums, own);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t group, Range some, const long double* sums) {
      for (int64_t i = some.begin; i < some.end; ++i) {
        std::byte* to =
            run.output<std::byte>(0) + (group * weights_.groups.stride + i) * size_of(weights_.dtype);
        const auto store = [&](auto sum) { round_(&sum, to, {}); };
        gemm_.dtype == DType::float64 ? store(static_cast<double>(sums[i]))
                                      : store(static_cast<float>(sums[i]));
      }
    });
  }

 private:
  void add_box(const Run& run, int64_t group, const Region& region, long double* sums, std::byte* own) const {
    const std::byte* out_grad =
        out_grad_.pack(run, region, {{group, group + 1}, {0, weights_.columns.count}}, own + out_grad_at_);
    task_.for_each_tap(
        run, group, region, out_grad_, own,
        [&](int64_t tap, const std::byte* input, int64_t bytes, const TapPixels& pixels) {
          for (int64_t out = 0; out < weights_.columns.count; ++out) {
            for (int64_t in = 0; in < weights_.rows.count; ++in) {
              sums[tap * weights_.taps.stride + in * weights_.rows.stride + out * weights_.columns.stride] +=
                  products_.correlate(input + gemm_.bytes(in * task_.source().channel_stride()),
                                      out_grad + bytes + gemm_.bytes(out * out_grad_.channel_stride()),
                                      pixels);
            }
          }
        });
  }

  GemmConfig gemm_;
  RowProducts products_;
  BlockCopier round_;
  Weights weights_;
  Grid grid_;
  RowwiseTask task_;
  PackedSource out_grad_;
  int64_t out_grad_at_;
  SummingLoop<long double> loop_;
};

}  // namespace

RowwiseBlocking choose_rowwise_blocking(const Layer& layer) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const TapWalk walk(layer, false);
  const TapwiseWork work = tapwise_work(layer, Columns::channels);
  const Dims extents = layer.target().extents;
  const bool is_filter_grad = layer.direction == Direction::filter_grad;
  const double sources = layer.source_channels(), targets = layer.target_channels();
  // The axis that vectors run along, and the pixels of one tap's row on it.
  size_t inner = kWidth;
  while (inner > kDepth && extents[inner] == 1) --inner;
  const TapAxis& along = walk.axes[inner - kDepth];
  const bool has_gaps = along.out > 1 && along.stride > 1;
  const bool is_scalar =
      (has_gaps && !along.transposed) || (inner != kWidth && layer.source().extents[kWidth] > 1);
  const bool rows_join = layer.taps() == 1 && layer.source().extents == extents;
  const auto moves = [&](const ImageView& image, bool has_program) {
    return image.pixel_stride() != 1                  ? tuning::kGatheredElementCycles
           : has_program || layer.dtype != gemm.dtype ? tuning::kStagedElementCycles
                                                      : 0;
  };
  const double source_moves = moves(layer.source(), layer.has_prologue()),
               target_moves = moves(layer.target(), true);

  const double weight_cycles =
      is_filter_grad ? sources * targets * layer.taps() * tuning::kRowWeightCycles : 0;

  RowwiseBlocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Grid& grid : candidate_grids(extents, tuning::kMostRowwisePositions, 1)) {
    const double share = static_cast<double>(grid.box[inner]) / extents[inner];
    const double length = rows_join ? 1.0 * volume(grid.box) / grid.box[kBatch]
                                    : std::max(1.0, share * work.row_lengths[inner - kDepth]);
    const double lines = work.rows / length,
                 pieces = lines * (is_scalar ? length : std::ceil(length / gemm.lanes));
    const double calls = work.products * grid.size();
    const double products = is_filter_grad
                                ? sources * (pieces * tuning::kRowPieceCycles +
                                             lines * tuning::kRowLineCycles + calls * tuning::kRowCallCycles)
                                : pieces * (sources * tuning::kRowPlaneCycles + tuning::kRowPieceCycles) +
                                      lines * tuning::kRowLineCycles + calls * tuning::kRowCallCycles +
                                      (has_gaps && along.transposed ? work.rows : 0);
    const double source = volume(walk.source_box(grid.box)) * sources, target = volume(grid.box) * targets;
    const double touched_bytes =
        (std::min(source, 1.0 * volume(grid.box) * sources * work.products) + target) * gemm.element_bytes;
    const double cycles = products * targets * tuning::spill_factor(touched_bytes) +
                          calls * tuning::kRowCallCycles + weight_cycles +
                          grid.size() * (tuning::kTaskCycles + source * source_moves + target * target_moves);
    const double scratch_bytes = ((source_moves > 0 ? source : 0) + target) * gemm.element_bytes;
    const int64_t tasks = layer.groups * grid.size();
    const double total = cycles / grid.size() * ceil_div(tasks, layer.threads) *
                         (1 + scratch_bytes / tuning::most_scratch_bytes());
    if (total < least) std::tie(least, best) = std::pair(total, RowwiseBlocking{grid, cycles, scratch_bytes});
  }
  return best;
}

KernelPtr make_rowwise(const Layer& layer, const RowwiseBlocking& blocking) {
  if (layer.direction == Direction::filter_grad) return std::make_unique<RowwiseFilterGrad>(layer, blocking);
  return std::make_unique<Rowwise>(layer, blocking);
}

}  // namespace kernels::cpu::dense
