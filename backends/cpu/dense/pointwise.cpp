// A 1x1 convolution or its input gradient, channels first, as a matrix product that needs no transposition:
// its rows are the target's channels, and its vectors run along the plane.
#include <bit>
#include <limits>

#include "dense/packed_filter.hpp"

namespace kernels::cpu::dense {
namespace {

constexpr int64_t kLongestStrip = 256;  // in vectors
constexpr int64_t kRowsAtOnce = 96;     // a multiple of every tile's rows

// A task is a strip of one image's plane, and some channels of one group.
struct Tiling {
  int64_t strips;
  int64_t channels;
  double task_cycles;
};

Tiling choose_tiling(const Layer& layer, const Arithmetic& arithmetic) {
  const int64_t vectors = layer.in_plane() / arithmetic.lanes,
                steps = ceil_div(layer.source().group_channels, layer.paired ? 2 : 1);
  const int64_t all_channels = layer.target().group_channels;
  Tiling best{};
  double least = std::numeric_limits<double>::infinity();
  for (const int64_t strip : candidate_parts(vectors)) {
    if (strip > kLongestStrip) continue;
    const int64_t strips = ceil_div(vectors, strip);
    for (const int64_t channels : candidate_parts(all_channels, 24)) {
      // Each row of a strip starts a new stream from memory.
      const double cycles = kTaskCycles + (strip + 16.0) * (steps + channels) * kMoveCycles +
                            (strip + 0.5) * steps * (channels + 2) * kMultiplyAddCycles *
                                spill_factor(2.0 * strip * steps * arithmetic.bytes(arithmetic.lanes));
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
      : arithmetic_(arithmetic_for(layer.dtype, layer.paired)),
        loader_(layer.dtype, layer.paired),
        bias_loader_(Mover::copying(layer.dtype, arithmetic_.dtype)),
        storer_(Mover::copying(arithmetic_.dtype, layer.dtype)),
        tensor_bytes_(size_of(layer.dtype)),
        writes_in_place_(layer.dtype == arithmetic_.dtype),
        has_bias_(layer.has_bias),
        plane_(layer.in_plane()),
        source_channels_(layer.source().group_channels),
        channels_(layer.target().group_channels),
        panels_(layer, Columns::channels, layer.direction == Direction::input_grad),
        tiling_(choose_tiling(layer, arithmetic_)),
        pitch_(spread((ceil_div(plane_ / arithmetic_.lanes, tiling_.strips) + 1) * arithmetic_.lanes,
                      arithmetic_)),
        loop_(layer.threads,
              layer.batch * layer.groups * tiling_.strips * ceil_div(channels_, tiling_.channels),
              loop_cost(tiling_.task_cycles)),
        filter_(problem, layer, panels_) {
    // Rows a multiple of 4 KiB apart share one of the first-level cache's sets, which holds eight lines.
    const int64_t sets = 4096 >> std::countr_zero<uint64_t>(arithmetic_.bytes(plane_) | 4096);
    reads_in_place_ = writes_in_place_ && panels_.rows() <= 12 * sets;
    for (int64_t row = 0; row < panels_.rows(); ++row) {
      steps_.push_back({row * panels_.width(), row * (reads_in_place_ ? plane_ : pitch_)});
    }
    source_at_ = worker_.take(reads_in_place_ ? 0 : arithmetic_.bytes(panels_.rows() * pitch_));
    target_at_ = worker_.take(writes_in_place_ ? 0 : arithmetic_.bytes(kRowsAtOnce * pitch_));
    workspace_bytes = loop_.workers() * worker_.bytes + filter_.workspace_bytes();
    state_bytes = sizeof *this + steps_.capacity() * sizeof(Offsets);
    keeps_filter = filter_.is_kept();
    detail = std::to_string(tiling_.strips) + " strips by " + std::to_string(tiling_.channels) + " channels";
  }

  void run(const Run& run) const override {
    auto* workspace = run.workspace<std::byte>();
    const std::byte* packed = filter_.get(run.input(1), workspace + loop_.workers() * worker_.bytes);
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      for (int64_t task = begin; task < end; ++task) {
        run_task(run, task, packed, workspace + worker * worker_.bytes);
      }
    });
  }

 private:
  // Strips start at whole vectors, and the last takes what is left.
  int64_t strip_start(int64_t strip) const {
    const int64_t vectors = plane_ / arithmetic_.lanes;
    return strip == tiling_.strips
               ? plane_
               : (vectors / tiling_.strips * strip + std::min(strip, vectors % tiling_.strips)) *
                     arithmetic_.lanes;
  }

  void run_task(const Run& run, int64_t task, const std::byte* packed, std::byte* own) const {
    const int64_t parts = ceil_div(channels_, tiling_.channels), strip = task / parts % tiling_.strips;
    const int64_t image = task / parts / tiling_.strips,
                  group = image % panels_.bundles();  // each group is an image
    const Range channels = part(task % parts, tiling_.channels, channels_);
    const int64_t start = strip_start(strip), length = strip_start(strip + 1) - start;
    const std::byte* source =
        run.input<std::byte>(0) + (image * source_channels_ * plane_ + start) * tensor_bytes_;
    if (!reads_in_place_) {
      loader_(source, own + source_at_, {{{source_channels_, plane_, pitch_}, {length, 1, 1}}});
    }

    const int64_t pitch = writes_in_place_ ? plane_ : pitch_;
    std::array<Offsets, kRowsAtOnce> rows;
    for (int64_t i = 0; i < ceil_div(channels.count, kRowsAtOnce); ++i) {
      const int64_t first = channels.first + i * kRowsAtOnce,
                    count = part(i, kRowsAtOnce, channels.count).count;
      for (int64_t row = 0; row < count; ++row) rows[row] = {panels_.column_offset(first + row), row * pitch};
      std::byte* result =
          run.output<std::byte>(0) + ((image * channels_ + first) * plane_ + start) * tensor_bytes_;
      std::byte* target = writes_in_place_ ? result : own + target_at_;
      const auto multiply = [&](int64_t column, int64_t vectors) {
        if (has_bias_) {
          bias_loader_(run.input<std::byte>(2) + (group * channels_ + first) * tensor_bytes_,
                       target + arithmetic_.bytes(column),
                       {{{vectors * arithmetic_.lanes, 0, 1}, {count, 1, pitch}}});
        }
        for (int64_t step; vectors > 0; vectors -= step, column += step * arithmetic_.lanes) {
          step = arithmetic_.next_vectors(vectors);
          arithmetic_.multiply(
              {.left = filter_.panel(packed, group, 0),
               .right = (reads_in_place_ ? source : own + source_at_) + arithmetic_.bytes(column),
               .out = target + arithmetic_.bytes(column),
               .start = has_bias_ ? nullptr : kZeros.data(),
               .rows = std::span(rows).first(count),
               .steps = steps_,
               .vectors = step});
        }
      };
      multiply(0, length / arithmetic_.lanes);
      // The last vector overlaps the one before it.
      if (length % arithmetic_.lanes != 0) multiply(length - arithmetic_.lanes, 1);
      if (!writes_in_place_) storer_(target, result, {{{length, 1, 1}, {count, pitch_, plane_}}});
    }
  }

  Arithmetic arithmetic_;
  Packer loader_;
  Mover bias_loader_, storer_;
  int64_t tensor_bytes_;
  bool writes_in_place_, has_bias_, reads_in_place_;
  int64_t plane_, source_channels_, channels_;
  Panels panels_;
  Tiling tiling_;
  int64_t pitch_;  // of staged rows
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
