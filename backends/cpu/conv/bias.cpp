#include "conv/bias.hpp"

#include "tile/summing_loop.hpp"

#define HWY_TARGET_INCLUDE "conv/bias.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// An image as a sequence of equal lines. A line is one channel's plane, or else it runs across the channels.
struct Lines {
  int64_t elements;
  int64_t channels;
  bool planar;
  int64_t length;

  explicit Lines(const Problem& problem)
      : elements(plugin::element_count(problem.input(0))), channels(problem.input(0).shape[1]) {
    const int64_t plane = elements / problem.input(0).shape[0] / channels;
    planar = problem.layout() == Layout::NCHW && plane > 1 && channels > 1;
    length =
        planar ? plane : channels * (channels <= tuning::kMostRepeatedChannels ? tuning::kRepeatedPixels : 1);
  }

  // Cuts the elements [begin, end) at the ends of lines, and calls visit(first, count, place) on each piece.
  // `place` is a plane's channel, or else the position of `first` in its line.
  template <class Visit>
  HWY_INLINE void for_each_piece(int64_t begin, int64_t end, const Visit& visit) const {
    int64_t channel = begin / length % channels;
    for (int64_t position = begin % length; begin < end; position = 0) {
      const int64_t count = std::min(length - position, end - begin);
      visit(begin, count, planar ? channel : position);
      begin += count;
      if (++channel == channels) channel = 0;
    }
  }
};

// `out` may be `a`, so the last vector cannot overlap the one before it.
template <class T>
HWY_NOINLINE void add_rows(const T* a, const T* b, T* out, int64_t count) {
  const Tag<T> d;
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(hn::Add(load(d, a + i), load(d, b + i)), d, out + i);
  const int64_t rest = count - i;
  if (rest > 0) store_n(hn::Add(load_n(d, a + i, rest), load_n(d, b + i, rest)), d, out + i, rest);
}

template <class T>
HWY_INLINE void add_to_row(const T* a, Compute<T> value, T* out, int64_t count) {
  const Tag<T> d;
  const auto b = hn::Set(d, value);
  int64_t i = 0;
  for (; i + kLanes<T> <= count; i += kLanes<T>) store(hn::Add(load(d, a + i), b), d, out + i);
  if (i < count) store_n(hn::Add(load_n(d, a + i, count - i), b), d, out + i, count - i);
}

template <class T>
class Add : public Kernel {
 public:
  explicit Add(const Problem& problem)
      : loop_(problem.threads(), plugin::element_count(problem.input(0)), 3 * sizeof(T)) {}

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
      add_rows(run.input<T>(0) + begin, run.input<T>(1) + begin, run.output<T>(0) + begin, end - begin);
    });
  }

 private:
  ParallelLoop loop_;
};

template <class T>
class BiasAdd : public Kernel {
 public:
  explicit BiasAdd(const Problem& problem)
      : lines_(problem), loop_(problem.threads(), lines_.elements, 2 * sizeof(T)) {}

  void run(const Run& run) const override {
    const T* x = run.input<T>(0);
    const T* bias = run.input<T>(1);
    T* out = run.output<T>(0);
    std::array<T, tuning::kMostRepeatedChannels * tuning::kRepeatedPixels> repeated;
    if (!lines_.planar && lines_.length > lines_.channels) {
      for (int64_t i = 0; i < tuning::kRepeatedPixels; ++i) {
        std::copy_n(bias, lines_.channels, &repeated[i * lines_.channels]);
      }
      bias = repeated.data();
    }
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
      lines_.for_each_piece(begin, end, [&](int64_t first, int64_t count, int64_t place) HWY_ATTR {
        if (lines_.planar) {
          add_to_row(x + first, load_one(bias + place), out + first, count);
        } else {
          add_rows(x + first, bias + place, out + first, count);
        }
      });
    });
  }

 private:
  Lines lines_;
  ParallelLoop loop_;
};

// The image is read as rows of equal planes: a sample's channels, or where channels come last, the single
// elements of a line. A chunk is some neighbouring planes, and a step is a piece of each, in one row.
template <class T>
class BiasGrad : public Kernel {
  using Real = Compute<T>;
  static constexpr int64_t kRun = tuning::kBiasRunBytes / sizeof(T);
  static_assert(kRun >= tuning::kMostRepeatedChannels * tuning::kRepeatedPixels,
                "repeated pixels are one chunk");

 public:
  explicit BiasGrad(const Problem& problem)
      : lines_(problem),
        pieces_(Tiling::even(lines_.planar ? lines_.length : 1, kRun)),
        chunks_(Tiling::even(lines_.planar ? lines_.channels : lines_.length, kRun / pieces_.size)),
        row_(chunks_.extent * pieces_.extent),
        capacity_(round_up(chunks_.size, kLanes<T>)),
        loop_(problem.threads(), {.chunks = chunks_.count(),
                                  .chunk_steps = ceil_div(lines_.elements, row_) * pieces_.count(),
                                  .cost = static_cast<double>(lines_.elements) * sizeof(T),
                                  .sums = std::min(chunks_.size, lines_.channels),
                                  .scratch_bytes = 2 * capacity_ * int64_t{sizeof(Real)}}) {
    workspace_bytes = loop_.workspace_bytes();
  }

  void run(const Run& run) const override {
    const auto start = [&](Arena arena) {
      return [&, totals = arena.take<Real>(2 * capacity_)](int64_t chunk, Range steps, Real* sums) {
        sum_chunk(run.input<T>(0), chunks_[chunk], steps, totals, sums);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t chunk, Range part, const Real* sums) HWY_ATTR {
      const Range channels = part.moved(chunks_[chunk].begin).within(chunks_[chunk]);
      if (!channels.empty())
        convert_row(sums + part.begin, run.output<T>(0) + channels.begin, channels.size());
    });
  }

 private:
  // The totals are followed by their carries.
  HWY_NOINLINE void sum_chunk(const T* x, Range planes, Range steps, Real* totals, Real* sums) const {
    std::fill_n(totals, 2 * capacity_, Real{0});
    if (lines_.planar) {
      sum_planes(x, planes, steps, totals);
    } else {
      sum_lines(x, planes, steps, totals);
    }
    const int64_t channels = std::min(chunks_.size, lines_.channels);
    std::copy_n(totals, channels, sums);
    for (int64_t i = channels; i < chunks_.size; ++i) sums[i % channels] += totals[i];
  }

  void sum_planes(const T* x, Range planes, Range steps, Real* totals) const {
    const Tag<T> d;
    const hn::CappedTag<Real, 1> one;
    constexpr int64_t kBlock = kPlainSumVectors * kLanes<T>;
    for (int64_t step = steps.begin; step < steps.end; ++step) {
      int64_t row = step;
      const Range piece = pieces_.take(row);
      for (int64_t i = 0; i < planes.size(); ++i) {
        const T* from = x + row * row_ + (planes.begin + i) * pieces_.extent + piece.begin;
        for (int64_t count = piece.size(); count > 0; count -= kBlock) {
          const int64_t block = std::min(count, kBlock);
          const int64_t rest = block % kLanes<T>;
          auto sum = sum_vectors(d, from, kLanes<T>, block / kLanes<T>);
          from += block;
          if (rest > 0) sum = hn::Add(sum, load_n(d, from - rest, rest));
          add_compensated(one, hn::Set(one, hn::ReduceSum(d, sum)), totals + i, totals + capacity_ + i);
        }
      }
    }
  }

  // Only the image's last line may be short, where it has repeated pixels.
  void sum_lines(const T* x, Range part, Range lines, Real* totals) const {
    const Tag<T> d;
    const int64_t end = std::min(lines.end * row_, lines_.elements);
    for (int64_t begin = lines.begin * row_; begin < end;) {
      const int64_t length = std::min(part.size(), end - begin);
      const int64_t count = std::clamp<int64_t>((end - begin) / row_, 1, tuning::kBiasLinesAtOnce);
      const T* from = x + begin + part.begin;
      for (int64_t i = 0; i < length; i += kLanes<T>) {
        auto sum = hn::Zero(d);
        if (i + kLanes<T> <= length) {
          sum = sum_vectors(d, from + i, row_, count);
        } else {
          for (int64_t line = 0; line < count; ++line)
            sum = hn::Add(sum, load_n(d, from + line * row_ + i, length - i));
        }
        add_compensated(d, sum, totals + i, totals + capacity_ + i);
      }
      begin += count * row_;
    }
  }

  Lines lines_;
  Tiling pieces_;  // of a plane
  Tiling chunks_;
  int64_t row_;
  int64_t capacity_;
  SummingLoop<Real> loop_;
};

}  // namespace

KernelPtr make_add(const Problem& problem) { return make_for_dtype<Add>(problem.dtype(), problem); }
KernelPtr make_bias_add(const Problem& problem) { return make_for_dtype<BiasAdd>(problem.dtype(), problem); }
KernelPtr make_bias_grad(const Problem& problem) {
  return make_for_dtype<BiasGrad>(problem.dtype(), problem);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_add)
KERNELS_EXPORT_FACTORY(make_bias_add)
KERNELS_EXPORT_FACTORY(make_bias_grad)
