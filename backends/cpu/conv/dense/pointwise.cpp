// A 1x1 convolution or its input gradient, channels first, as a matrix product that needs no transposition:
// its rows are the target's channels, and its vectors run along the plane.
#include <bit>
#include <limits>

#include "conv/dense/algorithms.hpp"
#include "gemm/grid.hpp"
#include "gemm/packed_weights.hpp"
#include "program/epilogue.hpp"
#include "program/prologue.hpp"

namespace kernels::cpu::dense {
namespace {

constexpr int64_t kRowGranule = 24;  // a multiple of every MR
constexpr int64_t kRowsAtOnce = 4 * kRowGranule;

// A task is a strip of one image's plane, and some channels of one group.
struct StripBlocking {
  int64_t strips;
  int64_t channels;
  double task_cycles;
};

StripBlocking choose_strips(const Layer& layer, const GemmConfig& gemm) {
  const int64_t vectors = layer.in_plane() / gemm.lanes,
                steps = ceil_div(layer.source_channels(), layer.paired ? 2 : 1);
  const double vector_bytes = gemm.bytes(gemm.lanes);
  const int64_t all_channels = layer.target_channels();
  StripBlocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t strip : candidate_parts(vectors)) {
    if (strip > tuning::kLongestStripVectors) continue;
    const int64_t strips = ceil_div(vectors, strip);
    for (const int64_t channels : candidate_parts(all_channels, kRowGranule)) {
      const double cycles =
          tuning::kTaskCycles +
          (strip + tuning::kStripStartVectors) * (steps + channels) * tuning::kMoveCycles +
          (strip + tuning::kStripTailVectors) * steps * (channels + tuning::kStripStartingRows) *
              tuning::kMultiplyAddCycles *
              tuning::spill_factor(strip * steps * vector_bytes / tuning::kStripCacheShare) *
              tuning::scratch_penalty(strip * (steps + kRowsAtOnce) * vector_bytes);
      const double total =
          cycles *
          ceil_div(layer.batch * layer.groups * strips * ceil_div(all_channels, channels), layer.threads);
      if (total < least) {
        least = total;
        best = {strips, channels, cycles};
      }
    }
  }
  return best;
}

class Pointwise final : public Kernel {
 public:
  Pointwise(const Layer& layer)
      : gemm_(gemm_config(layer.dtype, layer.paired)),
        prologue_(layer.problem, 0, layer.prologues[0], layer.source(), layer.paired, &ImageView::flattened),
        bias_packer_(BlockCopier::copying(layer.dtype, gemm_.dtype)),
        epilogue_(layer.problem, layer.epilogue, layer.target(), layer.dtype, &ImageView::flattened),
        tensor_bytes_(size_of(layer.dtype)),
        writes_in_place_(layer.dtype == gemm_.dtype && epilogue_.allows_tile_in_place()),
        has_bias_(layer.has_bias),
        plane_(layer.in_plane()),
        source_channels_(layer.source_channels()),
        channels_(layer.target_channels()),
        panels_(layer.weights(), Columns::channels),
        blocking_(choose_strips(layer, gemm_)),
        pitch_(skewed((ceil_div(plane_ / gemm_.lanes, blocking_.strips) + 1) * gemm_.lanes,
                      gemm_.element_bytes)),
        loop_(layer.threads,
              layer.batch * layer.groups * blocking_.strips * ceil_div(channels_, blocking_.channels),
              tuning::kCostPerCycle * blocking_.task_cycles),
        filter_(layer.problem, panels_, layer.threads) {
    // Rows a multiple of a way's size apart share one set of the first-level cache. The first tile brings
    // them in, so they may overfill it by half.
    const Caches& caches = machine().caches;
    const int64_t way = std::bit_floor<uint64_t>(caches.l1 / caches.l1_ways);
    const int64_t source_pitch = prologue_.image().channel_stride;
    const int64_t sets = way >> std::countr_zero<uint64_t>(gemm_.bytes(source_pitch) | way);
    reads_in_place_ =
        layer.dtype == gemm_.dtype && prologue_.is_plain() && 2 * panels_.rows() <= 3 * caches.l1_ways * sets;
    for (int64_t row = 0; row < panels_.rows(); ++row) {
      steps_.push_back({row * panels_.nr(), row * (reads_in_place_ ? source_pitch : pitch_)});
    }
    source_at_ = worker_.reserve(reads_in_place_ ? 0 : gemm_.bytes(panels_.rows() * pitch_));
    target_at_ = worker_.reserve(writes_in_place_ ? 0 : gemm_.bytes(kRowsAtOnce * pitch_));
    sums_at_ = worker_.reserve(epilogue_.sums_bytes());
    workspace_bytes = loop_.workers() * worker_.bytes() + filter_.workspace_bytes();
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets) + prologue_.state_bytes() +
                  epilogue_.state_bytes();
    keeps_filter = layer.keeps_filter(Columns::channels);
    detail =
        std::to_string(blocking_.strips) + " strips by " + std::to_string(blocking_.channels) + " channels";
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      std::byte* own = workspace + worker * worker_.bytes();
      epilogue_.open(own + sums_at_);
      for (int64_t task = begin; task < end; ++task) run_task(run, task, packed, own);
    });
    epilogue_.close(run, workspace + sums_at_, worker_.bytes(), loop_.workers());
  }

 private:
  // Strips start at whole vectors, and the last takes what is left.
  int64_t strip_start(int64_t strip) const {
    return strip == blocking_.strips
               ? plane_
               : share_begin(plane_ / gemm_.lanes, blocking_.strips, strip) * gemm_.lanes;
  }

  void run_task(const Run& run, int64_t task, const std::byte* packed, std::byte* own) const {
    const int64_t parts = ceil_div(channels_, blocking_.channels), strip = task / parts % blocking_.strips;
    const int64_t image = task / parts / blocking_.strips,
                  group = image % panels_.group_blocks();  // each group is an image
    const Range channels = Tiling{channels_, blocking_.channels}[task % parts];
    const int64_t start = strip_start(strip), length = strip_start(strip + 1) - start;
    const auto strip_of = [&](int64_t first_channel, int64_t count) {
      return ImageBlock{{image / panels_.group_blocks(), 0, 0, start},
                        first_channel,
                        {{{count, kChannel, 1, pitch_}, {length, kWidth, 1, 1}}}};
    };
    const ImageBlock sources = strip_of(group * source_channels_, source_channels_);
    const std::byte* source =
        reads_in_place_ ? prologue_.address(run, sources.offset_in(prologue_.image())) : own + source_at_;
    if (!reads_in_place_) prologue_.pack(run, sources, own + source_at_);

    const int64_t pitch = writes_in_place_ ? epilogue_.image().channel_stride : pitch_;
    std::array<Offsets, kRowsAtOnce> rows;
    for (int64_t first = channels.begin; first < channels.end; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, channels.end - first);
      for (int64_t row = 0; row < count; ++row) rows[row] = {panels_.column_offset(first + row), row * pitch};
      const ImageBlock results = strip_of(group * channels_ + first, count);
      std::byte* target =
          writes_in_place_ ? epilogue_.address(run, results.offset_in(epilogue_.image())) : own + target_at_;
      const auto multiply = [&](int64_t column, int64_t vectors) {
        if (has_bias_) {
          bias_packer_(run.input<std::byte>(2) + (group * channels_ + first) * tensor_bytes_,
                       target + gemm_.bytes(column), {{{vectors * gemm_.lanes, 0, 1}, {count, 1, pitch}}});
        }
        for (int64_t step; vectors > 0; vectors -= step, column += step * gemm_.lanes) {
          step = gemm_.next_vectors(vectors);
          gemm_.multiply({.a = filter_.panel(packed, group, 0),
                          .b = source + gemm_.bytes(column),
                          .c = target + gemm_.bytes(column),
                          .start = has_bias_ ? nullptr : kZeros.data(),
                          .rows = std::span(rows).first(count),
                          .steps = steps_,
                          .vectors = step});
        }
      };
      multiply(0, length / gemm_.lanes);
      // The last vector overlaps the one before it.
      if (length % gemm_.lanes != 0) multiply(length - gemm_.lanes, 1);
      epilogue_.finish(run, target, results, own + sums_at_);
    }
  }

  GemmConfig gemm_;
  Prologue prologue_;
  BlockCopier bias_packer_;
  Epilogue epilogue_;
  int64_t tensor_bytes_;
  bool writes_in_place_, has_bias_, reads_in_place_;
  int64_t plane_, source_channels_, channels_;
  WeightPanels panels_;
  StripBlocking blocking_;
  int64_t pitch_;  // of packed rows
  ParallelLoop loop_;
  PackedWeights filter_;
  std::vector<Offsets> steps_;
  Arena worker_;
  int64_t source_at_, target_at_, sums_at_;
};

}  // namespace

KernelPtr make_pointwise(const Layer& layer) { return std::make_unique<Pointwise>(layer); }

}  // namespace kernels::cpu::dense
