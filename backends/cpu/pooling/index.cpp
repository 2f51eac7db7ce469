// The passes that read a tensor of positions.
#include <optional>

#include "pooling/bands.hpp"
#include "pooling/kernels.hpp"
#include "pooling/sweeper.hpp"

namespace kernels::cpu {
namespace {

class MaskGrad : public Kernel {
 public:
  MaskGrad(const Problem& problem, const plugin::Pooling& pooling)
      : adder_(pooling.dtype, most_overlap(pooling)),
        plan_(problem, 0, 1, adder_.sum_size(), outer_stride(pooling)),
        scratch_bytes_(adder_.scratch_bytes(plan_.band_elements())),
        mask_(problem, 0, problem.output(0), false) {
    workspace_bytes = plan_.workspace_bytes(scratch_bytes_);
    detail = "scatter by bands";
    if (pooling.window != plugin::Window::sliding) return;
    const Sweep sweep(pooling, Reduction::mask_spread, problem.threads());
    if (!sweep.spreads()) return;
    spread_.emplace(sweep, problem.threads());
    workspace_bytes = std::max({workspace_bytes, spread_->workspace_bytes(), mask_.workspace_bytes()});
    detail = sweep.method();
  }

  void run(const Run& run) const override {
    // A mask from these windows is written out window by window. Any other is found out, and scattered.
    if (spread_) {
      mask_.check(run.input(0), run.workspace());
      std::atomic<bool> strayed = false;
      spread_->run(
          {.spread = run.output(0), .given = run.input(1), .given_mask = run.input(0), .strayed = &strayed},
          run.workspace());
      if (!strayed) return;
    }
    plan_.run(
        run, scratch_bytes_, false,
        [&](const Band& band, void* scratch) { return adder_.open(band, scratch); },
        [&](const Band& sums, const Entries& entries) { adder_.add(sums, entries); },
        [&](const Band& sums, const Band& band) { adder_.close(sums, band, band.positions.size()); });
  }

 private:
  static int64_t outer_stride(const plugin::Pooling& pooling) {
    if (pooling.window != plugin::Window::sliding) return 2;
    const auto& axes = pooling.axes;
    return std::max<int64_t>(2, (axes[0].in > 1 ? axes[0] : axes[1].in > 1 ? axes[1] : axes[2]).stride);
  }

  BandAdder adder_;
  BandPlan plan_;
  size_t scratch_bytes_;
  Positions mask_;
  std::optional<ParallelSweep> spread_;
};

// Values only move, so they are unsigned integers here.
template <class Value, class Position>
struct Moves {
  static void assign(const Band& shared, const Entries& entries) {
    const Band band = shared;
    const auto* positions = static_cast<const Position*>(entries.positions);
    const auto* values = static_cast<const Value*>(entries.values);
    const auto place = [&](int64_t entry, int64_t channel) {
      const uint64_t at = positions[entry] - band.positions.begin;
      if (at < static_cast<uint64_t>(band.positions.size())) {
        static_cast<Value*>(band.data)[at * band.pitch + channel] = values[entry];
      }
    };
    for_each_entry(entries.count, band.channels, band.pitch, place);
  }

  static void gather(const void* plane, const void* positions, void* out, int64_t pixels, int64_t channels) {
    for_each_entry(pixels, channels, channels, [&](int64_t entry, int64_t channel) {
      const int64_t at = static_cast<const Position*>(positions)[entry];
      static_cast<Value*>(out)[entry] =
          at < 0 ? 0 : static_cast<const Value*>(plane)[at * channels + channel];
    });
  }

  template <class Visit>
  static void for_each_entry(int64_t pixels, int64_t channels, int64_t pitch, const Visit& visit) {
    if (pitch == 1) {
#pragma GCC unroll 4
      for (int64_t pixel = 0; pixel < pixels; ++pixel) visit(pixel, 0);
      return;
    }
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
#pragma GCC unroll 4
      for (int64_t channel = 0; channel < channels; ++channel) visit(pixel * pitch + channel, channel);
    }
  }
};

struct MoveLoops {
  decltype(&Moves<uint16_t, int32_t>::assign) assign;
  decltype(&Moves<uint16_t, int32_t>::gather) gather;

  template <class Value>
  static MoveLoops of(const DLTensor& positions) {
    if (positions.dtype.bits == 32) return {Moves<Value, int32_t>::assign, Moves<Value, int32_t>::gather};
    return {Moves<Value, int64_t>::assign, Moves<Value, int64_t>::gather};
  }
  static MoveLoops of(const Problem& problem) {
    const size_t size = size_of(problem.dtype());
    return (size == 2 ? of<uint16_t> : size == 4 ? of<uint32_t> : of<uint64_t>)(problem.input(1));
  }
};

class IndexScatter : public Kernel {
 public:
  explicit IndexScatter(const Problem& problem)
      : size_(static_cast<int64_t>(size_of(problem.dtype()))),
        loops_(MoveLoops::of(problem)),
        plan_(problem, 1, 0, size_, 2) {
    workspace_bytes = plan_.workspace_bytes(0);
  }

  void run(const Run& run) const override {
    const auto open = [&](const Band& band, void* /*scratch*/) {
      zero_band(band, size_);
      return band;
    };
    plan_.run(run, 0, true, open, loops_.assign, [](const Band&, const Band&) {});
  }

 private:
  int64_t size_;
  MoveLoops loops_;
  BandPlan plan_;
};

class IndexGather : public Kernel {
 public:
  explicit IndexGather(const Problem& problem)
      : size_(static_cast<int64_t>(size_of(problem.dtype()))),
        loops_(MoveLoops::of(problem)),
        positions_(problem, 1, problem.input(0), false),
        loop_(problem.threads(), positions_.images * positions_.chunks.extent, 24.0 * positions_.channels) {
    workspace_bytes = positions_.workspace_bytes();
  }

  void run(const Run& run) const override {
    const auto* positions = run.input<std::byte>(1);
    positions_.check(positions, run.workspace());
    const int64_t pixels = positions_.chunks.extent;
    const int64_t channels = positions_.channels;
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t image = begin / pixels; image * pixels < end; ++image) {
        const Range part = Range{image * pixels, (image + 1) * pixels}.within({begin, end});
        loops_.gather(run.input<std::byte>(0) + image * positions_.plane * channels * size_,
                      positions + part.begin * channels * positions_.position_size,
                      run.output<std::byte>(0) + part.begin * channels * size_, part.size(), channels);
      }
    });
  }

 private:
  int64_t size_;
  MoveLoops loops_;
  Positions positions_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_pool_mask_grad(const Problem& problem) {
  if (problem.input(0).dtype.bits == 64) return with_wide_mask(problem, make_pool_mask_grad);
  return std::make_unique<MaskGrad>(problem, plugin::Pooling(problem));
}
KernelPtr make_index_scatter(const Problem& problem) { return std::make_unique<IndexScatter>(problem); }
KernelPtr make_index_gather(const Problem& problem) { return std::make_unique<IndexGather>(problem); }

}  // namespace kernels::cpu
