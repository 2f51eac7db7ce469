#include "conv/bias.hpp"

#define HWY_TARGET_INCLUDE "conv/bias.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"
#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// A pixel of at most kFewChannels is too short for vectors, so kRepeats of them make one line.
constexpr int64_t kFewChannels = 64;
constexpr int64_t kRepeats = 16;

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
    length = planar ? plane : channels * (channels <= kFewChannels ? kRepeats : 1);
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
    std::array<T, kFewChannels * kRepeats> repeated;
    if (!lines_.planar && lines_.length > lines_.channels) {
      for (int64_t i = 0; i < kRepeats; ++i) {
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

// Each worker sums its part of the image into totals of its own: one per channel, or per position in a line.
template <class T>
class BiasGrad : public Kernel {
  using Real = Compute<T>;

 public:
  explicit BiasGrad(const Problem& problem)
      : lines_(problem),
        totals_(lines_.planar ? lines_.channels : lines_.length),
        capacity_(round_up(totals_, kLanes<T>)),
        item_(lines_.planar ? 1 : lines_.length),
        loop_(problem.threads(), ceil_div(lines_.elements, item_), static_cast<double>(item_) * sizeof(T)) {
    workspace_bytes = loop_.workspace_bytes(worker_bytes());
  }

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      Real* totals = totals_of(run, worker);
      std::fill_n(totals, 2 * capacity_, Real{0});
      if (lines_.planar) {
        sum_planes(run.input<T>(0), begin, end, totals);
      } else {
        sum_lines(run.input<T>(0), begin * item_, std::min(end * item_, lines_.elements), totals);
      }
    });
    for (int64_t channel = 0; channel < lines_.channels; ++channel) {
      double sum = 0;
      for (int worker = 0; worker < loop_.workers(); ++worker) {
        for (int64_t i = channel; i < totals_; i += lines_.channels) sum += totals_of(run, worker)[i];
      }
      store_one(static_cast<Real>(sum), run.output<T>(0) + channel);
    }
  }

 private:
  // The totals are followed by their carries.
  size_t worker_bytes() const { return 2 * capacity_ * sizeof(Real); }
  Real* totals_of(const Run& run, int worker) const {
    return ParallelLoop::workspace_of<Real>(worker, run.workspace(), worker_bytes());
  }

  void sum_planes(const T* x, int64_t begin, int64_t end, Real* totals) const {
    const Tag<T> d;
    const hn::CappedTag<Real, 1> one;
    constexpr int64_t kBlock = kPlainSumVectors * kLanes<T>;
    lines_.for_each_piece(begin, end, [&](int64_t first, int64_t count, int64_t channel) HWY_ATTR {
      for (const T* from = x + first; count > 0; count -= kBlock) {
        const int64_t block = std::min(count, kBlock);
        const int64_t rest = block % kLanes<T>;
        auto sum = sum_vectors(d, from, kLanes<T>, block / kLanes<T>);
        from += block;
        if (rest > 0) sum = hn::Add(sum, load_n(d, from - rest, rest));
        add_compensated(one, hn::Set(one, hn::ReduceSum(d, sum)), totals + channel,
                        totals + capacity_ + channel);
      }
    });
  }

  // Only the image's last line may be short.
  void sum_lines(const T* x, int64_t begin, int64_t end, Real* totals) const {
    const Tag<T> d;
    constexpr int64_t kLinesAtOnce = 8;
    while (begin < end) {
      const int64_t length = std::min(lines_.length, end - begin);
      const int64_t lines = std::min(kLinesAtOnce, (end - begin) / length);
      for (int64_t i = 0; i < length; i += kLanes<T>) {
        auto sum = hn::Zero(d);
        if (i + kLanes<T> <= length) {
          sum = sum_vectors(d, x + begin + i, length, lines);
        } else {
          for (int64_t line = 0; line < lines; ++line) {
            sum = hn::Add(sum, load_n(d, x + begin + line * length + i, length - i));
          }
        }
        add_compensated(d, sum, totals + i, totals + capacity_ + i);
      }
      begin += lines * length;
    }
  }

  Lines lines_;
  int64_t totals_;
  int64_t capacity_;
  int64_t item_;  // elements in an item of the loop
  ParallelLoop loop_;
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
