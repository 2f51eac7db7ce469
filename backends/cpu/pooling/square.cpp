#include "pooling/square.hpp"

#include <cstring>

#include "pooling/kernels.hpp"

namespace kernels::cpu {
namespace {

constexpr int64_t kMostRowBytes = 256 << 10;

SquareRule rule_of(const Problem& problem) {
  const bool gradient = problem.direction() == plugin::Direction::input_grad;
  if (problem.reducer() == plugin::Reducer::average)
    return gradient ? SquareRule::average_grad : SquareRule::average;
  if (problem.reducer() == plugin::Reducer::lp) {
    require(problem.real("norm_type") == 2, "needs the 2-norm");
    return gradient ? SquareRule::euclid_grad : SquareRule::euclid;
  }
  require(gradient || !problem.has_output(1), "finds no mask");
  return gradient ? SquareRule::max_grad : SquareRule::max;
}

Side side_of(const plugin::Axis& axis, const Square& square, bool counts_padding) {
  require(axis.kernel == 3 && axis.stride == square.stride && axis.dilation == 1,
          "needs the same window and stride along both axes, and no dilation");
  const AxisWindows windows(axis, plugin::Window::sliding, false, counts_padding);
  require(std::min(windows.at(0).count, windows.at(axis.out - 1).count) >= 2,
          "needs two taps of each window along each axis");
  const bool lacks_last = (axis.out - 1) * axis.stride - axis.pad_before + 3 > axis.in;
  return {axis.in, axis.out, axis.pad_before, lacks_last, windows.divisor(0), windows.divisor(axis.out - 1)};
}

bool spreads(const Square& square) { return square.rule >= SquareRule::max_grad && square.stride == 2; }

Square square_of(const Problem& problem) {
  const plugin::Pooling pooling(problem);
  const auto& [deep, down, across] = pooling.axes;
  const int64_t channels = pooling.layout == Layout::NHWC ? pooling.channels : 1;
  Square square{.rule = rule_of(problem),
                .dtype = pooling.dtype,
                .stride = across.stride,
                .images = pooling.batch * pooling.channels / channels * deep.in,
                .channels = channels};
  require(pooling.window == plugin::Window::sliding && deep.kernel == 1 && deep.stride == 1 &&
              across.kernel == 3 && square.stride <= 2,
          "needs a 2-D window of 3x3, at stride 1 or 2");
  const bool counts_padding = problem.reducer() == plugin::Reducer::average && !problem.flag("exclusive");
  square.down = side_of(down, square, counts_padding);
  square.across = side_of(across, square, counts_padding);
  if (square.rule >= SquareRule::max_grad && square.stride == 1) {
    // Then the reversed windows are the same windows.
    const auto keeps = [](const Side& side) { return side.pad == 1 && side.out == side.in; };
    require(square.rule == SquareRule::average_grad && keeps(square.down) && keeps(square.across),
            "has only the average's gradient at stride 1, with a padding of 1");
  }
  square.steps = ceil_div(spreads(square) ? down.in + down.pad_before : down.out, 2);
  return square;
}

class SquarePool : public Kernel {
 public:
  explicit SquarePool(const Problem& problem)
      : square_(square_of(problem)),
        steps_(spreads(square_) ? square_spreader(square_) : square_reducer(square_)) {
    require(steps_.run != nullptr, "the sweep is as fast for this norm on channels last");
    const auto size = static_cast<int64_t>(size_of(square_.dtype));
    const int64_t row = square_.across.in * square_.channels;
    require(row <= kMostRowBytes / size, "a row is too long to cache");
    const bool along_rows = square_.channels == 1;
    require(along_rows ? square_.across.out >= 4 : square_.channels >= steps_.width,
            "needs four windows in a row, or channels last and a vector of them");
    const int64_t items = square_.images * square_.steps;
    require(items >= problem.threads() || items * row * size <= kMostRowBytes,
            "has too few rows for the threads");
    loop_ = ParallelLoop(problem.threads(), items, 8.0 * row * size);

    const int64_t number = std::max<int64_t>(size, sizeof(float));
    const int64_t pixel = along_rows ? 1 : round_up(square_.channels, steps_.width);
    const auto take = [&](int64_t count, int64_t element) {
      const int64_t offset = scratch_bytes_ + kSquareSlack * element;
      scratch_bytes_ = round_up(offset + (count + kSquareSlack) * element, 64);
      return offset;
    };
    zeros_ = take(row, size);
    columns_ = take(square_.across.out, number);
    above_ = take(spreads(square_) ? square_.across.out * pixel : 0, number);
    left_ = take(2 * pixel, number);
    for (int64_t& line : lines_) line = along_rows ? take(row, size) : 0;
    for (int64_t& result : results_) result = along_rows ? take(row, size) : 0;

    workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    detail = along_rows ? "vectors along rows" : "vectors across channels";
  }

  void run(const Run& run) const override {
    const bool has_three = square_.rule == SquareRule::max_grad || square_.rule == SquareRule::euclid_grad;
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      auto* scratch = ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), scratch_bytes_);
      std::memset(scratch, 0, scratch_bytes_);
      SquareWork work{.square = square_,
                      .steps = {begin, end},
                      .x = run.input(0),
                      .out = has_three ? run.input(1) : nullptr,
                      .out_grad = run.input(has_three ? 2 : 0),
                      .result = run.output(0),
                      .zeros = scratch + zeros_,
                      .columns = scratch + columns_,
                      .above = scratch + above_,
                      .left = scratch + left_};
      for (size_t i = 0; i < lines_.size(); ++i) work.lines[i] = scratch + lines_[i];
      work.results = {scratch + results_[0], scratch + results_[1]};
      if (steps_.run(work)) return;
      std::memset(scratch, 0, scratch_bytes_);
      steps_.fallback(work);
    });
  }

 private:
  Square square_;
  SquareLoop steps_;
  ParallelLoop loop_;
  int64_t scratch_bytes_ = 0;
  int64_t zeros_;  // offsets in the scratch
  int64_t columns_;
  int64_t above_;
  int64_t left_;
  std::array<int64_t, kMostSquareLines> lines_;
  std::array<int64_t, 2> results_;
};

}  // namespace

KernelPtr make_pool_square(const Problem& problem) { return std::make_unique<SquarePool>(problem); }

}  // namespace kernels::cpu
