// The forward pass and the input gradient as an implicit matrix product. Its rows are the positions of a box,
// its steps are taps times source channels, and each phase of a strided input gradient is a product of its
// own.
#include "conv/dense/algorithms.hpp"
#include "conv/dense/packed_filter.hpp"
#include "conv/dense/real_taps.hpp"
#include "conv/dense/tasks.hpp"
#include "conv/finite.hpp"

namespace kernels::cpu::dense {
namespace {

// A folded product is pointwise along the width, over every source element that the box touches.
TapMap tap_map_for(const Layer& layer, Columns columns) {
  TapMap tap_map(layer);
  if (columns == Columns::folded) {
    std::vector<int64_t>& offsets = tap_map.source[kWidth].offsets;
    const int64_t last = offsets.back();
    for (offsets.resize(1); offsets.back() < last;) offsets.push_back(offsets.back() + 1);
  }
  return tap_map;
}

Blocking choose_blocking(const Layer& layer, const TapMap& tap_map, const WeightPanels& panels,
                         Columns columns) {
  const double steps = panels.taps() * panels.rows();
  const double source_vectors =
      panels.rows() / (columns == Columns::lanewise ? 1.0 : gemm_config(layer.dtype).lanes);
  const bool folded = columns == Columns::folded;
  return choose_blocking(
      layer, tap_map.positions, tuning::kMostBoxPositions, panels, folded, [&](const Dims& box) {
        Dims rows = box;
        if (folded) rows[kWidth] = tap_map.source[kWidth].span(rows[kWidth]);
        const double phases = folded ? static_cast<double>(tap_map.target[kWidth].offsets.size()) : 1;
        // Rows short of a tile, and the first rows to read a panel, are slower.
        return BoxWork{held(tap_map.source, box) * source_vectors, held(tap_map.target, box) / phases,
                       (volume(rows) + 4) * steps};
      });
}

class Direct final : public Kernel {
 public:
  Direct(const Problem& problem, const Layer& layer, Columns columns)
      : gemm_(gemm_config(layer.dtype, layer.paired)),
        multiply_(columns == Columns::lanewise ? gemm_.multiply_lanewise : gemm_.multiply),
        copier_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)),
        adder_(BlockCopier::adding(gemm_.dtype)),
        folded_(columns == Columns::folded),
        multiplies_padding_(multiplies_padding(layer)),
        source_extents_(layer.source().extents),
        extents_(layer.target().extents),
        tap_map_(tap_map_for(layer, columns)),
        panels_(layer, columns, layer.direction == Direction::input_grad),
        blocking_(choose_blocking(layer, tap_map_, panels_, columns)),
        source_(layer, layer.source(), tap_map_.source, blocking_.grid, panels_.rows(),
                columns == Columns::lanewise             ? Access::lanewise
                : panels_.rows() <= tuning::kFewChannels ? Access::planes
                                                         : Access::elements,
                Steps::within_pixels, layer.paired ? Pairing::channels : Pairing::none),
        target_(PackedImage::target(layer, tap_map_.target, blocking_.grid,
                                    panels_.column_channels(0, {0, blocking_.panels}).channels.size(),
                                    columns == Columns::lanewise ? Access::lanewise
                                    : folded_                    ? Access::elements
                                                                 : Access::vectors)),
        tasks_{blocking_.grid, panels_, blocking_.panels},
        loop_(layer.threads, tasks_.size(), tuning::kCostPerCycle * blocking_.task_cycles),
        filter_(problem, layer, panels_) {
    list_phases();
    require(!has_gaps_ || layer.post_ops.empty(), "fuses only where every result has a tap");
    // Short products would spend much of their time on a second pass that rounds them.
    rounds_in_place_ = layer.paired && columns == Columns::channels && layer.layout == Layout::NHWC &&
                       !has_gaps_ && layer.post_ops.empty() && layer.target_channels() % gemm_.lanes == 0 &&
                       std::ranges::all_of(phases_, [](const Phase& phase) {
                         return 2 * phase.steps.size() <= kLongestGemmSum;
                       });
    const Dims box = product_rows(blocking_.grid.box);
    const int64_t row_count = volume(box) * std::ssize(phases_);
    sums_strides_ = dense_strides(box, skewed(panels_.count() * panels_.width(), gemm_.element_bytes));
    source_at_ = worker_.reserve(source_.buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    bias_at_ = worker_.reserve(gemm_.bytes(blocking_.panels * panels_.width()));
    rows_at_ = worker_.reserve(row_count * sizeof(Offsets));
    sums_at_ = worker_.reserve(folded_ ? gemm_.bytes(row_count * sums_strides_[kWidth]) : 0);
    real_steps_at_ = worker_.reserve(multiplies_padding_ ? steps_.size() * sizeof(Offsets) : 0);
    cell_rows_at_ = worker_.reserve(multiplies_padding_ ? volume(box) * sizeof(Offsets) : 0);
    is_finite_ = finiteness_test(rounds_in_place_ ? layer.dtype : gemm_.dtype);
    panel_at_ = worker_.reserve(blocking_.packs_in_task ? gemm_.bytes(panels_.panel_elements()) : 0);

    workspace_bytes =
        loop_.workers() * worker_.bytes() + (blocking_.packs_in_task ? 0 : filter_.workspace_bytes());
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets) + phases_.capacity() * sizeof(Phase) +
                  tap_sources_.capacity() * sizeof(Dims);
    keeps_filter = filter_.is_kept();
    detail = describe(blocking_.grid, blocking_.panels * panels_.width());
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = blocking_.packs_in_task
                                  ? nullptr
                                  : filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      source_.open(own + source_at_);
      bool avoids_padding = false;
      for (int64_t task = begin; task < end; ++task) run_task(run, tasks_[task], packed, own, avoids_padding);
    });
  }

 private:
  // The target elements of one offset on each axis, and the steps that reach them.
  struct Phase {
    Dims offsets;
    int64_t target;
    Range steps;
  };

  void list_phases() {
    // A folded product has the taps along the width among its columns.
    const std::vector<TapMap::Tap> pointwise{
        {tap_map_.source[kWidth].offsets[0], tap_map_.target[kWidth].offsets[0]}};
    struct Tap {
      Dims phase, source;
      int64_t index;
    };
    std::vector<Tap> taps;
    for (const TapMap::Tap& d : tap_map_.taps[kDepth]) {
      for (const TapMap::Tap& h : tap_map_.taps[kHeight]) {
        for (const TapMap::Tap& w : folded_ ? pointwise : tap_map_.taps[kWidth]) {
          taps.push_back(
              {{0, d.phase, h.phase, w.phase}, {0, d.source, h.source, w.source}, std::ssize(taps)});
        }
      }
    }
    std::ranges::stable_sort(taps, {}, &Tap::phase);
    steps_.reserve(taps.size() * panels_.rows());
    for (const auto& [offsets, source, index] : taps) {
      const Offsets tap{source_.offset(source), index};
      if (multiplies_padding_) tap_sources_.push_back(source);
      if (phases_.empty() || phases_.back().offsets != offsets) {
        phases_.push_back({offsets, target_.offset(offsets), {std::ssize(steps_), std::ssize(steps_)}});
      }
      for (int64_t row = 0; row < panels_.rows(); ++row) {
        steps_.push_back({tap.left + row * source_.channel_stride(),
                          (tap.other * panels_.rows() + row) * panels_.width()});
      }
      phases_.back().steps.end += panels_.rows();
    }
    for (const Reach& reach : tap_map_.target) {
      has_gaps_ |= std::ranges::lower_bound(reach.offsets, reach.step) - reach.offsets.begin() < reach.step;
    }
  }

  Dims product_rows(Dims count) const {
    if (folded_) count[kWidth] = tap_map_.source[kWidth].span(count[kWidth]);
    return count;
  }

  // The positions of a region at which a phase lies within the target.
  Dims within_target(const Region& region, const Dims& phase) const {
    Dims count;
    for (size_t axis = 0; axis < kAxes; ++axis) {
      const int64_t step = tap_map_.target[axis].step;
      const int64_t room = extents_[axis] - region.origin[axis] * step - phase[axis];
      count[axis] = room <= 0 ? 0 : std::min(region.count[axis], ceil_div(room, step));
    }
    return count;
  }

  void run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own,
                bool& avoids_padding) const {
    const auto& [region, group_block, panels, source_channels, channels] = task;
    const std::byte* source = source_.pack(run.input(0), region, source_channels, own + source_at_);
    std::byte* target = target_.place(run.output(0), region, channels, own + target_at_);
    std::byte* bias = own + bias_at_;
    panels_.pack_bias(run.input(2), group_block, panels, bias);
    if (has_gaps_) target_.fill(run.output(0), region, channels, bias);

    const bool rounds = rounds_in_place_;
    if (rounds) target = target_.place_in_tensor(run.output(0), region, channels);
    auto* rows = reinterpret_cast<Offsets*>(own + rows_at_);
    const int64_t phase_rows = volume(product_rows(blocking_.grid.box));
    for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
      if (blocking_.packs_in_task) {
        panels_.pack(run.input(1), group_block, panel, {0, panels_.rows()}, panels_.rows(), own + panel_at_);
      }
      const int64_t column = gemm_.bytes((panel - panels.begin) * panels_.width());
      for (int64_t i = 0; i < std::ssize(phases_); ++i) {
        const Phase& phase = phases_[i];
        const Dims count = product_rows(within_target(region, phase.offsets));
        if (panel == panels.begin && rounds) {
          list_positions(count, {0, target_.offset_in_tensor(phase.offsets)}, source_.position_strides(),
                         target_.position_strides_in_tensor(), rows + i * phase_rows);
        } else if (panel == panels.begin) {
          list_positions(count, {0, folded_ ? i * phase_rows * sums_strides_[kWidth] : phase.target},
                         source_.position_strides(), folded_ ? sums_strides_ : target_.position_strides(),
                         rows + i * phase_rows);
        }
        const Gemm gemm{
            .left = source,
            .right = blocking_.packs_in_task ? own + panel_at_ : filter_.panel(packed, group_block, panel),
            .out = (folded_ ? own + sums_at_ : target) + (rounds ? column / 2 : column),
            .start = folded_ ? kZeros.data() : bias + column,
            .rows = {rows + i * phase_rows, static_cast<size_t>(volume(count))},
            .steps = std::span(steps_).subspan(phase.steps.begin, phase.steps.size()),
            .vectors = panels_.vectors(panel),
            .right_streams = !blocking_.packs_in_task,
            .rounds = rounds};
        if (!avoids_padding) multiply_(gemm);
        avoids_padding = avoids_padding || may_be_spoiled(gemm);
        if (avoids_padding) multiply_without_padding(gemm, {region.origin, count}, phase, own);
      }
    }
    if (rounds) return;
    if (folded_) unfold(region, channels.channels.size(), own + sums_at_, bias, target);
    target_.finish(run, region, channels, target);
  }

  // A weight that is not finite shows in every row of its column, so the first row tells whether one may have
  // met padding.
  bool may_be_spoiled(const Gemm& gemm) const {
    const int64_t element_bytes = gemm_.element_bytes / (gemm.rounds ? 2 : 1);
    return multiplies_padding_ && !gemm.rows.empty() &&
           !is_finite_(gemm.out + gemm.rows.front().other * element_bytes, gemm.vectors * gemm_.lanes);
  }

  // The same product, in which a tap over padding reads zeros in place of its weights. The order of every sum
  // stays the same, so results that were not spoiled keep their bits.
  void multiply_without_padding(Gemm gemm, const Region& rows, const Phase& phase, std::byte* own) const {
    const std::span all_steps = gemm.steps;
    const std::span all_rows = gemm.rows;
    auto* const steps = reinterpret_cast<Offsets*>(own + real_steps_at_);
    auto* const cell_rows = reinterpret_cast<Offsets*>(own + cell_rows_at_);
    const int64_t zeros =
        (reinterpret_cast<intptr_t>(kZeros.data()) - reinterpret_cast<intptr_t>(gemm.right)) /
        gemm_.element_bytes;
    const int64_t tap_steps = panels_.rows();
    const RealTaps real_taps(
        tap_map_.source, source_extents_, rows,
        std::span(tap_sources_).subspan(phase.steps.begin / tap_steps, phase.steps.size() / tap_steps));
    gemm.steps = {steps, all_steps.size()};
    real_taps.for_each_cell([&](const Region& cell) {
      for (int64_t step = 0, tap = 0; step < std::ssize(all_steps); ++tap) {
        const bool is_real = real_taps.is_real(tap, cell);
        for (const int64_t end = step + tap_steps; step < end; ++step) {
          steps[step] = {all_steps[step].left, is_real ? all_steps[step].other : zeros};
        }
      }
      gemm.rows = real_taps.select(all_rows, cell, cell_rows);
      multiply_(gemm);
      gemm.right_streams = false;
    });
  }

  // Adds up the columns that a folded product has for each tap along the width.
  void unfold(const Region& region, int64_t channels, const std::byte* sums, const std::byte* bias,
              std::byte* target) const {
    const std::vector<TapMap::Tap>& taps = tap_map_.taps[kWidth];
    const auto block = [&](const Dims& offsets, int64_t channel_stride, const Dims& strides) {
      const Dims count = within_target(region, offsets);
      Block result{{{channels, channel_stride, 1}}};
      for (size_t axis = 0; axis < kAxes; ++axis) {
        result[1 + axis] = {count[axis], strides[axis], target_.position_strides()[axis]};
      }
      return result;
    };
    for (const Phase& phase : phases_) {
      Dims offsets = phase.offsets;
      for (const int64_t offset : tap_map_.target[kWidth].offsets) {
        offsets[kWidth] = offset;
        copier_(bias, target + gemm_.bytes(target_.offset(offsets)), block(offsets, 1, {}));
      }
      for (int64_t tap = 0; tap < std::ssize(taps); ++tap) {
        offsets[kWidth] = taps[tap].phase;
        const int64_t shift = taps[tap].source - tap_map_.source[kWidth].offsets[0];
        adder_(sums + gemm_.bytes(shift * sums_strides_[kWidth] + tap),
               target + gemm_.bytes(target_.offset(offsets)),
               block(offsets, std::ssize(taps), sums_strides_));
      }
      sums += gemm_.bytes(volume(product_rows(blocking_.grid.box)) * sums_strides_[kWidth]);
    }
  }

  GemmConfig gemm_;
  GemmFunction multiply_;
  BlockCopier copier_, adder_;
  bool folded_;
  bool multiplies_padding_;
  Dims source_extents_;
  FinitenessTest is_finite_;  // of a product's results
  bool rounds_in_place_ = false;
  bool has_gaps_ = false;  // target elements that no tap reaches
  Dims extents_;
  TapMap tap_map_;
  WeightPanels panels_;
  Blocking blocking_;
  PackedImage source_, target_;
  Tasks tasks_;
  ParallelLoop loop_;
  PackedFilter filter_;
  std::vector<Phase> phases_;
  std::vector<Offsets> steps_;
  std::vector<Dims> tap_sources_;  // TapMap::Tap::source of each tap, in the order of the steps
  Dims sums_strides_;
  Arena worker_;
  int64_t source_at_, target_at_, bias_at_, rows_at_, sums_at_, panel_at_, real_steps_at_, cell_rows_at_;
};

}  // namespace

KernelPtr make_direct(const Problem& problem, const Layer& layer, Columns columns) {
  return std::make_unique<Direct>(problem, layer, columns);
}

void rerun_directly(Layer layer, const Run& run, void* output) {
  layer.constant_filter = nullptr;
  layer.paired = layer.dtype == DType::bfloat16 && has_paired_gemm();
  const Direct direct(run.problem(), layer, Columns::channels);
  const SpareMemory workspace(direct.workspace_bytes);
  const KernelsBuffer place{output, 0};
  KernelsRun changed = run.raw();
  changed.outputs = &place;
  changed.workspace = {workspace.data(), 0};
  direct.run(Run(changed));
}

}  // namespace kernels::cpu::dense
