// The forward pass and the input gradient as implicit matrix products. Their rows are the positions of a box,
// and their steps are taps times source channels.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/folded_sums.hpp"
#include "conv/dense/packed_source.hpp"
#include "conv/dense/packed_target.hpp"
#include "conv/dense/padding_repair.hpp"
#include "gemm/packed_weights.hpp"
#include "gemm/tasks.hpp"

namespace kernels::cpu::dense {
namespace {

Blocking choose_direct_blocking(const Layer& layer, const TapMap& tap_map, const WeightPanels& panels) {
  const double steps = panels.taps() * panels.rows();
  const double source_vectors =
      panels.rows() / (panels.columns() == Columns::lanewise ? 1.0 : panels.gemm().lanes);
  const bool is_folded = panels.columns() == Columns::folded;
  return choose_blocking(
      {tap_map.positions, tuning::kMostBoxPositions, layer.layout, layer.threads, is_folded}, panels,
      [&](const Dims& box) {
        const double phases = is_folded ? static_cast<double>(tap_map.target[kWidth].offsets.size()) : 1;
        return BoxWork{held(tap_map.source, box) * source_vectors, held(tap_map.target, box) / phases,
                       (volume(is_folded ? folded_rows(tap_map, box) : box) + tuning::kStartingRows) * steps};
      });
}

// A product that padding has spoiled is told by its sums, and is then made again, so those must be plain. A
// residual may be the result's memory, which a product of several sums would overwrite.
PackedTarget::Products products_of(const Layer& layer, const WeightPanels& panels) {
  using enum PackedTarget::Products;
  const int64_t values = layer.taps() * layer.source_channels();
  if (multiplies_padding(layer) || panels.columns() != Columns::channels || values > kLongestGemmRound)
    return sum;
  return values <= kLongestGemmSum ? add_and_clamp : clamp;
}

class Direct final : public Kernel {
 public:
  Direct(const Layer& layer, Columns columns)
      : gemm_(gemm_config(layer.dtype, layer.paired)),
        tap_map_(columns == Columns::folded ? folded(TapMap(layer)) : TapMap(layer)),
        has_gaps_(tap_map_.has_gaps()),
        prefetches_source_(layer.exceeds_cache() && layer.has_prologue()),
        prefetches_target_(layer.exceeds_cache() &&
                           reads_whole_operand(layer.problem, layer.epilogue, layer.problem.output(0))),
        panels_(layer.weights(), columns),
        blocking_(choose_direct_blocking(layer, tap_map_, panels_)),
        source_(layer, 0,
                {tap_map_.source, blocking_.grid, panels_.rows(),
                 columns == Columns::lanewise             ? Access::lanewise
                 : panels_.rows() <= tuning::kFewChannels ? Access::planes
                                                          : Access::elements,
                 Steps::within_pixels, layer.paired}),
        target_(layer,
                {tap_map_.target, blocking_.grid,
                 panels_.column_channels(0, {0, blocking_.panels}).channels.size(),
                 columns == Columns::lanewise ? Access::lanewise
                 : columns == Columns::folded ? Access::elements
                                              : Access::vectors},
                products_of(layer, panels_)),
        phases_(tap_map_, panels_, source_, target_, layer.target().extents),
        folded_(columns == Columns::folded
                    ? std::make_optional<FoldedSums>(tap_map_, phases_, panels_, target_, blocking_.grid.box)
                    : std::nullopt),
        phase_rows_(volume(product_rows(blocking_.grid.box))),
        // Short products would spend much of their time on a second pass that rounds them.
        rounds_in_place_(layer.paired && columns == Columns::channels && layer.target().channel_stride == 1 &&
                         layer.target_dtype == DType::bfloat16 && !has_gaps_ && layer.epilogue == nullptr &&
                         layer.target_channels() % gemm_.lanes == 0 &&
                         2 * phases_.most_steps() <= kLongestGemmSum),
        products_(panels_, layer.paired,
                  {panels_.panel_elements(), panels_.nr(), folded_ ? 0 : panels_.nr()}),
        panels_at_once_(blocking_.packs_in_task ? 1 : products_.at_once()),
        repair_(layer, tap_map_.source, products_.dense(), phases_.most_steps(), phase_rows_,
                rounds_in_place_ ? DType::bfloat16 : gemm_.dtype),
        tasks_{blocking_.grid, panels_, blocking_.panels},
        loop_(layer.threads, tasks_.size(), tuning::kCostPerCycle * blocking_.task_cycles),
        filter_(layer.problem, panels_, layer.threads) {
    require(!has_gaps_ || layer.epilogue == nullptr, "fuses only where every result has a tap");
    source_at_ = worker_.reserve(source_.buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    bias_at_ = worker_.reserve(gemm_.bytes(blocking_.panels * panels_.nr()));
    rows_at_ = worker_.reserve(phase_rows_ * phases_.all().size() * sizeof(Offsets));
    folded_at_ = worker_.reserve(folded_ ? folded_->buffer_bytes() : 0);
    products_at_ = worker_.reserve(products_.buffer_bytes(phase_rows_));
    repair_at_ = worker_.reserve(repair_.buffer_bytes());
    panel_at_ = worker_.reserve(blocking_.packs_in_task ? gemm_.bytes(panels_.panel_elements()) : 0);

    workspace_bytes =
        loop_.workers() * worker_.bytes() + (blocking_.packs_in_task ? 0 : filter_.workspace_bytes());
    state_bytes = sizeof *this + phases_.state_bytes() + source_.state_bytes() + target_.state_bytes();
    keeps_filter = layer.keeps_filter(columns);
    detail = describe(blocking_.grid, blocking_.panels * panels_.nr());
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = blocking_.packs_in_task
                                  ? nullptr
                                  : filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      source_.open(own + source_at_);
      target_.open(own + target_at_);
      bool avoids_padding = false;
      PrefetchQueue queue;
      for (int64_t index = begin; index < end; ++index) {
        const Task task = tasks_[index];
        if (prefetches()) queue_prefetches(queue, run, task, index + 1 < end ? index + 1 : -1);
        run_task(run, task, packed, own, prefetches() ? &queue : nullptr, avoids_padding);
      }
    });
    target_.close(run, workspace + target_at_, worker_.bytes(), loop_.workers());
  }

 private:
  Dims product_rows(const Dims& box) const { return folded_ ? folded_rows(tap_map_, box) : box; }

  // Lists the rows of a phase's product. They lead to the tensor, to the folded sums or to the packed target.
  void list_rows(size_t phase, const Dims& count, Offsets* rows) const {
    const Phases::Phase& own = phases_.all()[phase];
    const auto list = [&](int64_t first, const Dims& strides) {
      list_positions(count, {0, first}, source_.position_strides(), strides, rows);
    };
    if (rounds_in_place_)
      return list(target_.offset_in_tensor(own.offsets), target_.position_strides_in_tensor());
    if (folded_) return list(static_cast<int64_t>(phase) * folded_->phase_stride(), folded_->row_strides());
    list(own.target, target_.position_strides());
  }

  bool prefetches() const { return prefetches_source_ || prefetches_target_; }

  // `next` is the worker's next task, or negative.
  void queue_prefetches(PrefetchQueue& queue, const Run& run, const Task& task, int64_t next) const {
    queue.clear();
    if (prefetches_target_) target_.prefetch(queue, run, task.region, task.target);
    if (prefetches_source_ && next >= 0)
      source_.prefetch(queue, run, tasks_[next].region, tasks_[next].source);
    queue.start(volume(task.region.count) * panels_.taps() * panels_.rows() * panels_.vectors(task.panels));
  }

  // Once a worker has met a product that padding may have spoiled, it `avoids_padding` from the start.
  void run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own,
                PrefetchQueue* queue, bool& avoids_padding) const {
    const auto& [region, group_block, panels, source_channels, channels] = task;
    const std::byte* source = source_.pack(run, region, source_channels, own + source_at_);
    std::byte* target = rounds_in_place_ ? target_.place_in_tensor(run, region, channels)
                                         : target_.place(run, region, channels, own + target_at_);
    std::byte* bias = own + bias_at_;
    const std::optional<ClampedResidual>& left = target_.left_to_products();
    panels_.pack_bias(run.input(2), group_block, panels, bias);
    if (has_gaps_) target_.fill(run, region, channels, bias);

    for (int64_t first = panels.begin; first < panels.end; first += panels_at_once_) {
      const Range some = Range{first, first + panels_at_once_}.within(panels);
      if (blocking_.packs_in_task)
        panels_.pack(run.input(1), group_block, first, {0, panels_.rows()}, panels_.rows(), own + panel_at_);
      const int64_t column = gemm_.bytes((first - panels.begin) * panels_.nr());
      for (size_t i = 0; i < phases_.all().size(); ++i) {
        const Phases::Phase& phase = phases_.all()[i];
        const Dims count = product_rows(phases_.within_target(region, phase.offsets));
        Offsets* const rows = reinterpret_cast<Offsets*>(own + rows_at_) + i * phase_rows_;
        if (first == panels.begin) list_rows(i, count, rows);
        const Gemm gemm{
            .a = source,
            .b = blocking_.packs_in_task ? own + panel_at_ : filter_.panel(packed, group_block, first),
            .c = (folded_ ? own + folded_at_ : target) + (rounds_in_place_ ? column / 2 : column),
            .start = folded_ ? kZeros.data() : bias + column,
            .rows = {rows, static_cast<size_t>(volume(count))},
            .steps = phases_.steps(phase),
            .b_streams = !blocking_.packs_in_task,
            .prefetch = queue,
            .rounds = rounds_in_place_,
            .clamp = left ? &left->clamp : nullptr,
            .residual = left && left->residual ? run.input<std::byte>(*left->residual) +
                                                     (target - run.output<std::byte>(0)) + column
                                               : nullptr};
        if (!avoids_padding)
          products_.multiply(gemm, some, source_.neighbours(Neighbours::Axis::steps, panels_.rows()),
                             own + products_at_);
        for (int64_t panel = some.begin; repair_.is_needed() && panel < some.end; ++panel) {
          const Gemm own_product = products_.product_with(gemm, some, panel);
          avoids_padding = avoids_padding || repair_.may_be_spoiled(own_product);
          if (avoids_padding)
            repair_.multiply(own_product, {region.origin, count}, phases_.tap_sources(phase),
                             own + repair_at_);
        }
      }
    }
    if (folded_) folded_->unfold(region, channels.channels.size(), own + folded_at_, bias, target);
    if (!rounds_in_place_) target_.finish(run, region, channels, target, own + target_at_);
  }

  GemmConfig gemm_;
  TapMap tap_map_;
  bool has_gaps_;
  // A product hides the time of its own loads, but a program would wait for them.
  bool prefetches_source_, prefetches_target_;
  WeightPanels panels_;
  Blocking blocking_;
  PackedSource source_;
  PackedTarget target_;
  Phases phases_;
  std::optional<FoldedSums> folded_;
  int64_t phase_rows_;  // the most rows of one product
  bool rounds_in_place_;
  PanelProducts products_;
  int64_t panels_at_once_;
  PaddingRepair repair_;
  Tasks tasks_;
  ParallelLoop loop_;
  PackedWeights filter_;
  Arena worker_;
  int64_t source_at_, target_at_, bias_at_, rows_at_, folded_at_, products_at_, repair_at_, panel_at_;
};

}  // namespace

KernelPtr make_direct(const Layer& layer, Columns columns) {
  return std::make_unique<Direct>(layer, columns);
}

void rerun_directly(Layer layer, const Run& run, void* output) {
  layer.constant_filter = nullptr;
  layer.paired = layer.dtype == DType::bfloat16 && has_paired_gemm() && !layer.has_prologue();
  const Direct direct(layer, Columns::channels);
  const SpareMemory workspace(direct.workspace_bytes);
  std::vector outputs(run.raw().outputs, run.raw().outputs + run.problem().raw().num_outputs);
  outputs[0] = {output, 0};
  KernelsRun changed = run.raw();
  changed.outputs = outputs.data();
  changed.workspace = {workspace.data(), 0};
  direct.run(Run(changed));
}

void sum_directly(Layer layer, const Run& run, void* sums) {
  layer.epilogue = nullptr;
  layer.target_dtype = compute_type(layer.dtype);
  layer.target() = ImageView::dense(Layout::NHWC, layer.target().channels, layer.target().extents);
  rerun_directly(layer, run, sums);
}

}  // namespace kernels::cpu::dense
