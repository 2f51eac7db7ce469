// The forward pass and the input gradient as one matrix product for each tap, which adds to the target. Its
// rows are only the positions at which that tap meets data, so no padding is packed or multiplied.
//
// With Columns::runs, a product serves all taps along the width: one source pixel adds to a run of
// neighbouring target pixels, whose few channels lie side by side.
#include "conv/dense/tapwise.hpp"

#include "conv/dense/packed_source.hpp"
#include "conv/dense/packed_target.hpp"
#include "conv/dense/tap_walk.hpp"
#include "gemm/packed_weights.hpp"
#include "gemm/tasks.hpp"

namespace kernels::cpu::dense {
namespace {

// A product's rows that write overlapping runs are kept this far apart, or each would wait for the last one's
// store.
constexpr int64_t kInterleavedRows = 8;

Blocking choose_tapwise_blocking(const Layer& layer, const TapWalk& walk, const WeightPanels& panels) {
  const GemmConfig gemm = gemm_config(layer.dtype);
  const Dims extents = layer.target().extents;
  const TapwiseWork work = tapwise_work(layer, panels.columns());
  const bool runs = panels.columns() == Columns::runs;
  // A strided gradient has many targets for each row of a product.
  const int64_t spread =
      std::clamp<int64_t>(layer.target().plane() / layer.source().plane(), 1, tuning::kMostBoxPositions);
  return choose_blocking({extents, tuning::kMostBoxPositions * spread, layer.layout, layer.threads, runs},
                         panels, [&](const Dims& box) {
                           const Dims sources = walk.source_box(box);
                           // A run that crosses the edge of a box is computed on both sides of it.
                           const double repeats = runs && box[kWidth] < extents[kWidth]
                                                      ? 1 + (walk.axes[2].run - 1.0) / box[kWidth]
                                                      : 1;
                           const double rows = work.rows * volume(box) / volume(extents) * repeats;
                           const double pixel_vectors = runs ? 1.0 / walk.axes[2].run : 1;
                           return BoxWork{static_cast<double>(volume(sources)) * panels.rows() / gemm.lanes,
                                          volume(box) * pixel_vectors,
                                          (rows + tuning::kStartingRows * work.products) *
                                              (panels.rows() + tuning::kStepsOfAnAccumulation)};
                         });
}

class Tapwise final : public Kernel {
 public:
  Tapwise(const Layer& layer, Columns columns)
      : gemm_(gemm_config(layer.dtype, layer.paired)),
        copier_(BlockCopier::copying(gemm_.dtype, gemm_.dtype)),
        walk_(layer, columns == Columns::runs),
        runs_(columns == Columns::runs),
        margin_(runs_ ? walk_.axes[2].run - 1 + ceil_div(gemm_.lanes, layer.target_channels()) : 0),
        panels_(layer.weights(), columns),
        channels_(layer.weights(), Columns::channels),
        blocking_(choose_tapwise_blocking(layer, walk_, panels_)),
        channel_panels_(runs_ ? channels_.count() : blocking_.panels),
        source_(layer, 0,
                {{},
                 {layer.source().extents, walk_.source_box(blocking_.grid.box)},
                 panels_.rows(),
                 panels_.rows() <= tuning::kFewChannels ? Access::planes : Access::elements,
                 Steps::within_pixels,
                 layer.paired}),
        target_(layer, {{},
                        {widened(blocking_.grid.positions), widened(blocking_.grid.box)},
                        channels_.column_channels(0, {0, channel_panels_}).channels.size(),
                        runs_ ? Access::elements : Access::vectors}),
        tasks_{blocking_.grid, channels_, channel_panels_},
        loop_(layer.threads, tasks_.size(), tuning::kCostPerCycle * blocking_.task_cycles),
        filter_(layer.problem, panels_, layer.threads),
        products_(panels_, layer.paired, {panels_.panel_elements(), panels_.nr(), 0}),
        panels_at_once_(blocking_.packs_in_task ? 1 : products_.at_once()) {
    require(!runs_ || target_.position_strides()[kWidth] == layer.target_channels(),
            "pixels are not adjacent");
    for (int64_t row = 0; row < panels_.rows(); ++row) {
      steps_.push_back({row * source_.channel_stride(), row * panels_.nr()});
    }
    const Dims& box = blocking_.grid.box;
    most_rows_ = volume(walk_.axes[0].transposed ? walk_.source_box(box) : box);
    source_at_ = worker_.reserve(source_.buffer_bytes());
    target_at_ = worker_.reserve(target_.buffer_bytes());
    bias_at_ = worker_.reserve(gemm_.bytes(channel_panels_ * channels_.nr()));
    rows_at_ = worker_.reserve((runs_ ? 2 : 1) * most_rows_ * sizeof(Offsets));
    products_at_ = worker_.reserve(products_.buffer_bytes(most_rows_));
    panel_at_ = worker_.reserve(blocking_.packs_in_task ? gemm_.bytes(panels_.panel_elements()) : 0);

    workspace_bytes =
        loop_.workers() * worker_.bytes() + (blocking_.packs_in_task ? 0 : filter_.workspace_bytes());
    state_bytes =
        sizeof *this + steps_.capacity() * sizeof(Offsets) + source_.state_bytes() + target_.state_bytes();
    keeps_filter = layer.keeps_filter(columns);
    detail = describe(blocking_.grid, blocking_.panels * panels_.nr()) + (runs_ ? ", in runs" : "");
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = blocking_.packs_in_task
                                  ? nullptr
                                  : filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      target_.open(own + target_at_);
      for (int64_t task = begin; task < end; ++task) run_task(run, tasks_[task], packed, own);
    });
    target_.close(run, workspace + target_at_, worker_.bytes(), loop_.workers());
  }

 private:
  // A run overhangs its box, and so do the idle lanes of its last vector.
  Dims widened(Dims box) const {
    box[kWidth] += 2 * margin_;
    return box;
  }

  void run_task(const Run& run, const Task& task, const std::byte* packed, std::byte* own) const {
    const Region sources = walk_.sources_of(task.region);
    std::byte* target = start_from_bias(run, task, own);
    if (volume(sources.count) > 0) {
      const std::byte* source = source_.pack(run, sources, task.source, own + source_at_);
      const Range panels = runs_ ? Range{0, panels_.count()} : task.panels;
      for (int64_t panel = panels.begin; panel < panels.end; panel += panels_at_once_) {
        if (blocking_.packs_in_task) {
          panels_.pack(run.input(1), task.group_block, panel, {0, panels_.rows()}, panels_.rows(),
                       own + panel_at_);
        }
        add_taps(
            {.a = source,
             .b = blocking_.packs_in_task ? own + panel_at_ : filter_.panel(packed, task.group_block, panel),
             .c = target + gemm_.bytes((panel - panels.begin) * panels_.nr()),
             .steps = steps_,
             .b_streams = !blocking_.packs_in_task},
            Range{panel, panel + panels_at_once_}.within(panels), task.region, sources, own);
      }
    }
    target_.finish(run, task.region, task.target, target, own + target_at_);
  }

  // Returns where the region's first target lies.
  std::byte* start_from_bias(const Run& run, const Task& task, std::byte* own) const {
    std::byte* target = target_.place(run, task.region, task.target, own + target_at_);
    channels_.pack_bias(run.input(2), task.group_block, task.panels, own + bias_at_);
    const int64_t channels = task.target.channels.size();
    Block pixels{{{runs_ ? channels : round_up(channels, gemm_.lanes), 1, 1}}};
    const Dims count = widened(task.region.count);
    for (size_t axis = 0; axis < kAxes; ++axis)
      pixels[1 + axis] = {count[axis], 0, target_.position_strides()[axis]};
    copier_(own + bias_at_, target, pixels);
    return target + gemm_.bytes(margin_ * channels);
  }

  // Runs `product`, whose right operand is the first of the panels, for each of their taps.
  void add_taps(Gemm product, Range panels, const Region& targets, const Region& sources,
                std::byte* own) const {
    auto* const rows = reinterpret_cast<Offsets*>(own + rows_at_);
    const Dims &source_strides = source_.position_strides(), &target_strides = target_.position_strides();
    const auto strides = walk_.position_strides(source_strides, target_strides);
    const std::byte* panel = product.b;
    walk_.for_each_tap(targets, sources, [&](const TapBox& box) {
      product.b = panel + gemm_.bytes(box.tap * panels_.rows() * panels_.nr());
      product.rows =
          list_positions(box.count, {dot(box.source, source_strides), dot(box.target, target_strides)},
                         strides.first, strides.second, rows);
      if (runs_) product.rows = interleaved(product.rows, rows + most_rows_);
      products_.multiply(product, panels, source_.neighbours(Neighbours::Axis::steps, panels_.rows()),
                         own + products_at_);
    });
  }

  static std::span<const Offsets> interleaved(std::span<const Offsets> rows, Offsets* room) {
    const int64_t count = std::ssize(rows), apart = ceil_div(count, kInterleavedRows);
    Offsets* next = room;
    for (int64_t first = 0; first < apart; ++first) {
      for (int64_t row = first; row < count; row += apart) *next++ = rows[row];
    }
    return {room, next};
  }

  GemmConfig gemm_;
  BlockCopier copier_;
  TapWalk walk_;
  bool runs_;
  int64_t margin_;  // pixels on either side of a box
  // The filter's panels, and those that say which channels a task has. They differ only for runs.
  WeightPanels panels_, channels_;
  Blocking blocking_;
  int64_t channel_panels_;
  PackedSource source_;
  PackedTarget target_;
  Tasks tasks_;
  ParallelLoop loop_;
  PackedWeights filter_;
  PanelProducts products_;
  int64_t panels_at_once_;
  std::vector<Offsets> steps_;
  int64_t most_rows_;
  Arena worker_;
  int64_t source_at_, target_at_, bias_at_, rows_at_, products_at_, panel_at_;
};

}  // namespace

TapwiseWork tapwise_work(const Layer& layer, Columns columns) {
  TapwiseWork work{static_cast<double>(layer.batch), 1, 1};
  const TapWalk walk(layer, columns == Columns::runs);
  for (const TapAxis& axis : walk.axes) {
    double rows = 0, products = 0;
    for (int64_t tap = 0; tap < axis.products(); ++tap) {
      const int64_t outputs = axis.outputs(tap, {0, axis.targets()}).size();
      rows += static_cast<double>(outputs);
      products += outputs > 0 ? 1 : 0;
    }
    work.row_lengths[&axis - walk.axes.data()] = rows / std::max(products, 1.0);
    work.rows *= rows;
    work.products *= products;
    // The sources of one target lie a whole number of these apart.
    const int64_t spacing = axis.dilation / (axis.transposed ? axis.common_factor() : 1);
    const int64_t sources = ceil_div(axis.transposed ? axis.most_sources(1) : axis.in, spacing);
    work.longest_sum *= static_cast<double>(std::min(axis.kernel, sources));
  }
  return work;
}

KernelPtr make_tapwise(const Layer& layer, Columns columns) {
  return std::make_unique<Tapwise>(layer, columns);
}

}  // namespace kernels::cpu::dense
