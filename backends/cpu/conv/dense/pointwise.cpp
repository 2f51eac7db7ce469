// A 1x1 convolution or its input gradient, channels first, as a matrix product that needs no transposition:
// its rows are the target's channels, and its vectors run along the plane.
#include <bit>
#include <limits>

#include "conv/dense/packed_filter.hpp"

namespace kernels::cpu::dense {
namespace {

constexpr int64_t kRowsAtOnce = 96;  // a multiple of every tile's rows

// A task is a strip of one image's plane, and some channels of one group.
struct Blocking {
  int64_t strips;
  int64_t channels;
  double task_cycles;
};

Blocking choose_blocking(const Layer& layer, const GemmConfig& gemm) {
  const int64_t vectors = layer.in_plane() / gemm.lanes,
                steps = ceil_div(layer.source_channels(), layer.paired ? 2 : 1);
  const double vector_bytes = gemm.bytes(gemm.lanes);
  const int64_t all_channels = layer.target_channels();
  Blocking best{};
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t strip : candidate_parts(vectors)) {
    if (strip > tuning::kLongestStripVectors) continue;
    const int64_t strips = ceil_div(vectors, strip);
    for (const int64_t channels : candidate_parts(all_channels, 24)) {
      // Each row of a strip starts a new stream from memory.
      const double cycles = tuning::kTaskCycles + (strip + 16.0) * (steps + channels) * tuning::kMoveCycles +
                            (strip + 0.5) * steps * (channels + 2) * tuning::kMultiplyAddCycles *
                                tuning::spill_factor(2.0 * strip * steps * vector_bytes) *
                                scratch_limit(strip * (steps + kRowsAtOnce) * vector_bytes);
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
  Pointwise(const Problem& problem, const Layer& layer)
      : gemm_(gemm_config(layer.dtype, layer.paired)),
        packer_(layer.dtype, layer.paired),
        bias_packer_(BlockCopier::copying(layer.dtype, gemm_.dtype)),
        epilogue_(layer.dtype, layer.post_ops),
        tensor_bytes_(size_of(layer.dtype)),
        writes_in_place_(layer.dtype == gemm_.dtype && !layer.post_ops.has_residual),
        has_bias_(layer.has_bias),
        plane_(layer.in_plane()),
        source_channels_(layer.source_channels()),
        channels_(layer.target_channels()),
        panels_(layer, Columns::channels, layer.direction == Direction::input_grad),
        blocking_(choose_blocking(layer, gemm_)),
        pitch_(skewed((ceil_div(plane_ / gemm_.lanes, blocking_.strips) + 1) * gemm_.lanes,
                      gemm_.element_bytes)),
        loop_(layer.threads,
              layer.batch * layer.groups * blocking_.strips * ceil_div(channels_, blocking_.channels),
              tuning::kCostPerCycle * blocking_.task_cycles),
        filter_(problem, layer, panels_) {
    // Rows a multiple of a way's size apart share one set of the first-level cache. The first tile brings
    // them in, so they may overfill it by half.
    const Caches& caches = machine().caches;
    const int64_t way = std::bit_floor<uint64_t>(caches.l1 / caches.l1_ways);
    const int64_t sets = way >> std::countr_zero<uint64_t>(gemm_.bytes(plane_) | way);
    reads_in_place_ = layer.dtype == gemm_.dtype && 2 * panels_.rows() <= 3 * caches.l1_ways * sets;
    for (int64_t row = 0; row < panels_.rows(); ++row) {
      steps_.push_back({row * panels_.width(), row * (reads_in_place_ ? plane_ : pitch_)});
    }
    source_at_ = worker_.reserve(reads_in_place_ ? 0 : gemm_.bytes(panels_.rows() * pitch_));
    target_at_ = worker_.reserve(writes_in_place_ ? 0 : gemm_.bytes(kRowsAtOnce * pitch_));
    workspace_bytes = loop_.workers() * worker_.bytes() + filter_.workspace_bytes();
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets);
    keeps_filter = filter_.is_kept();
    detail =
        std::to_string(blocking_.strips) + " strips by " + std::to_string(blocking_.channels) + " channels";
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes());
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        run_task(run, task, packed, workspace + worker * worker_.bytes());
      }
    });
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
    const std::byte* source =
        run.input<std::byte>(0) + (image * source_channels_ * plane_ + start) * tensor_bytes_;
    if (!reads_in_place_) {
      packer_(source, own + source_at_, {{{source_channels_, plane_, pitch_}, {length, 1, 1}}});
    }

    const int64_t pitch = writes_in_place_ ? plane_ : pitch_;
    std::array<Offsets, kRowsAtOnce> rows;
    for (int64_t first = channels.begin; first < channels.end; first += kRowsAtOnce) {
      const int64_t count = std::min(kRowsAtOnce, channels.end - first);
      for (int64_t row = 0; row < count; ++row) rows[row] = {panels_.column_offset(first + row), row * pitch};
      const Destination result =
          Destination::of(run).moved(((image * channels_ + first) * plane_ + start) * tensor_bytes_);
      std::byte* target = writes_in_place_ ? result.out : own + target_at_;
      const auto multiply = [&](int64_t column, int64_t vectors) {
        if (has_bias_) {
          bias_packer_(run.input<std::byte>(2) + (group * channels_ + first) * tensor_bytes_,
                       target + gemm_.bytes(column), {{{vectors * gemm_.lanes, 0, 1}, {count, 1, pitch}}});
        }
        for (int64_t step; vectors > 0; vectors -= step, column += step * gemm_.lanes) {
          step = gemm_.next_vectors(vectors);
          gemm_.multiply({.left = filter_.panel(packed, group, 0),
                          .right = (reads_in_place_ ? source : own + source_at_) + gemm_.bytes(column),
                          .out = target + gemm_.bytes(column),
                          .start = has_bias_ ? nullptr : kZeros.data(),
                          .rows = std::span(rows).first(count),
                          .steps = steps_,
                          .vectors = step});
        }
      };
      multiply(0, length / gemm_.lanes);
      // The last vector overlaps the one before it.
      if (length % gemm_.lanes != 0) multiply(length - gemm_.lanes, 1);
      epilogue_.finish(target, result, {{{length, 1, 1}, {count, pitch, plane_}}});
    }
  }

  GemmConfig gemm_;
  Packer packer_;
  BlockCopier bias_packer_;
  Epilogue epilogue_;
  int64_t tensor_bytes_;
  bool writes_in_place_, has_bias_, reads_in_place_;
  int64_t plane_, source_channels_, channels_;
  WeightPanels panels_;
  Blocking blocking_;
  int64_t pitch_;  // of packed rows
  ParallelLoop loop_;
  PackedFilter filter_;
  std::vector<Offsets> steps_;
  Arena worker_;
  int64_t source_at_, target_at_;
};

}  // namespace

KernelPtr make_pointwise(const Problem& problem, const Layer& layer) {
  return std::make_unique<Pointwise>(problem, layer);
}

}  // namespace kernels::cpu::dense
