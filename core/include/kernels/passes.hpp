// The problems of the built-in passes as plain structs, for kernels. docs/extend/passes.md defines the
// passes. Every image has three spatial axes, D, H and W; in two dimensions D has extent 1.
#pragma once

#include <algorithm>
#include <kernels/plugin.hpp>

namespace kernels::plugin {

// One spatial axis. Output o reads the inputs o * stride - pad_before + t * dilation, for t < kernel.
struct Axis {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;

  constexpr int64_t span() const { return dilation * (kernel - 1) + 1; }
};

// What convolution, pooling and patches share: a window that moves over an image.
struct Geometry {
  DType dtype;
  Layout layout;
  size_t spatial_rank;
  int64_t batch;
  std::array<Axis, 3> axes;

  int64_t in_plane() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t out_plane() const { return axes[0].out * axes[1].out * axes[2].out; }
  int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }

 protected:
  explicit Geometry(const Problem& problem)
      : dtype(problem.dtype()),
        layout(problem.layout()),
        spatial_rank(problem.ints("strides").size()),
        batch(problem.input(0).shape[0]) {
    for (size_t i = 0; i < spatial_rank; ++i) {
      axes[3 - spatial_rank + i] = {problem.ints("input_size")[i],      problem.ints("output_size")[i],
                                    problem.ints("kernel_size")[i],     problem.ints("strides")[i],
                                    problem.ints("dilations")[i],       problem.ints("paddings")[2 * i],
                                    problem.ints("paddings")[2 * i + 1]};
    }
  }
};

// Any conv_* pass, in the terms of the forward convolution: `in` is its input's side, `out` its output's.
// out = (in + pad_before + pad_after - span) / stride + 1 holds; pad_after is negative where a transposed
// convolution's output_padding adds inputs that no window reaches.
struct Convolution : Geometry {
  int64_t groups;
  int64_t in_channels;
  int64_t out_channels;

  explicit Convolution(const Problem& problem)
      : Geometry(problem),
        groups(problem.integer("groups")),
        in_channels(problem.integer("in_channels")),
        out_channels(problem.integer("out_channels")) {}

  int64_t group_in() const { return in_channels / groups; }
  int64_t group_out() const { return out_channels / groups; }
};

// In the order of the attribute's choices.
enum class Activation { identity, relu, relu6, sigmoid, tanh, leaky_relu, swish, hardswish, gelu };
inline constexpr std::array kActivationNames{"identity",   "relu",  "relu6",     "sigmoid", "tanh",
                                             "leaky_relu", "swish", "hardswish", "gelu"};

// What follows the sums of a conv_*_add_act pass, or what the pass `activation` does. For any other pass it
// is nothing. It serves on a host of any version; Problem::program() says the same in a form that can grow.
struct PostOps {
  bool has_residual = false;  // input 3
  Activation activation = Activation::identity;
  double alpha = 0;  // leaky_relu's slope

  PostOps() = default;
  explicit PostOps(const Problem& problem) {
    if (kernels_find_attr(&problem.raw(), "activation") == nullptr) return;
    has_residual = problem.has_input(3);
    alpha = problem.real("fuse_alpha");
    for (size_t i = 0; i < kActivationNames.size(); ++i) {
      if (problem.text("activation") == kActivationNames[i]) activation = static_cast<Activation>(i);
    }
  }

  bool empty() const { return !has_residual && activation == Activation::identity; }
};

// normalize and normalize_grad. x has rank 2 to 5. A set is one group of channels, in one sample or in all.
// Statistics are [samples(), groups].
struct Normalization {
  DType dtype;
  Layout layout;
  int64_t batch;
  int64_t channels;
  int64_t plane;
  int64_t groups;
  bool across_batch;
  bool use_global_stats;   // the inputs `mean` and `variance` stand for the sets' own
  bool inverse_deviation;  // `saved_variance` holds 1 / sqrt(v + epsilon), and not v
  double epsilon;

  explicit Normalization(const Problem& problem)
      : dtype(problem.dtype()),
        layout(problem.layout()),
        batch(problem.input(0).shape[0]),
        channels(problem.input(0).shape[1]),
        plane(element_count(problem.input(0)) / batch / channels),
        groups(problem.integer("groups")),
        across_batch(problem.flag("across_batch")),
        use_global_stats(problem.flag("use_global_stats")),
        inverse_deviation(problem.flag("inverse_deviation")),
        epsilon(problem.real("epsilon")) {}

  int64_t samples() const { return across_batch ? 1 : batch; }
  int64_t group_channels() const { return channels / groups; }
  int64_t set_size() const { return batch / samples() * group_channels() * plane; }
};

enum class Window { sliding, adaptive, fractional };

// Any pool_* pass. Adaptive windows use only `in` and `out`; fractional ones also `kernel`, where 0 asks for
// disjoint windows. Global pooling, and adaptive pooling that divides evenly, arrive as sliding windows.
struct Pooling : Geometry {
  int64_t channels;
  Window window;

  explicit Pooling(const Problem& problem)
      : Geometry(problem),
        channels(problem.input(0).shape[1]),
        window(problem.text("window") == "sliding"    ? Window::sliding
               : problem.text("window") == "adaptive" ? Window::adaptive
                                                      : Window::fractional) {}
};

// image_to_columns and columns_to_image: `in` is the image, and `out` counts the patches.
struct Patches : Geometry {
  int64_t channels;

  explicit Patches(const Problem& problem)
      : Geometry(problem),
        channels((problem.input(0).ndim == 4 ? problem.input(0) : problem.output(0)).shape[1]) {}
};

// The position of an attribute's text among its choices, as an enumerator.
template <class Choice>
Choice choice_of(const Problem& problem, std::string_view name,
                 std::initializer_list<std::string_view> choices) {
  return static_cast<Choice>(std::find(choices.begin(), choices.end(), problem.text(name)) - choices.begin());
}

// softmax_forward and softmax_backward. In memory, each tensor is a row-major [outer, extent, inner].
struct Softmax {
  int64_t extent;
  int64_t inner;
  int64_t outer;

  explicit Softmax(const Problem& problem)
      : extent(problem.input(0).shape[problem.integer("axis")]),
        inner(extent == 1 ? 1 : problem.input(0).strides[problem.integer("axis")]),
        outer(element_count(problem.input(0)) / extent / inner) {}
};

// matrix_product: `batch` products of an [m, k] and a [k, n] matrix. All tensors are row-major.
struct MatrixProduct {
  // Element (i, row, column) of an operand lies at i * batch + row * by_row + column * by_column.
  struct Strides {
    int64_t batch;  // 0 if all products share the matrix
    int64_t by_row;
    int64_t by_column;
  };

  int64_t batch, m, n, k;
  bool transpose_a, transpose_b;
  Strides a, b;

  explicit MatrixProduct(const Problem& problem)
      : batch(problem.output(0).shape[0]),
        m(problem.output(0).shape[1]),
        n(problem.output(0).shape[2]),
        k(problem.input(0).shape[problem.flag("transpose_a") ? 1 : 2]),
        transpose_a(problem.flag("transpose_a")),
        transpose_b(problem.flag("transpose_b")),
        a{problem.input(0).shape[0] > 1 ? m * k : 0, transpose_a ? 1 : k, transpose_a ? m : 1},
        b{problem.input(1).shape[0] > 1 ? k * n : 0, transpose_b ? 1 : n, transpose_b ? k : 1} {}
};

// How a coordinate chooses its inputs: the two around it, or the one that it rounds to.
enum class Sampling { linear, floor, ceil, half_up, half_down };

// One axis of a resampling. Real is double for float64 data, and otherwise float.
template <class Real, class Index = int64_t>
struct ResampledAxis {
  // An output is (1 - weight) times the input `first`, plus weight times the next, which is not read if the
  // weight is 0. `first` never falls as the output's position rises.
  struct Taps {
    Index first;
    Real weight;
  };

  Index in = 1;
  Index out = 1;
  Real shift = 0;
  Real multiplier = 1;
  Real divisor = 1;
  Real offset = 0;
  Sampling sampling = Sampling::floor;

  constexpr Taps taps(Index position) const {
    const Real scaled = (static_cast<Real>(position) + shift) * multiplier;
    const Real coordinate = (divisor == 1 ? scaled : scaled / divisor) + offset;
    if (!(coordinate > 0)) return {0, 0};
    if (coordinate >= static_cast<Real>(in - 1)) return {in - 1, 0};
    const auto below = static_cast<Index>(coordinate);
    const Real fraction = coordinate - static_cast<Real>(below);
    if (sampling == Sampling::linear) return {below, fraction};
    const bool rises = sampling == Sampling::ceil      ? fraction > 0
                       : sampling == Sampling::half_up ? 2 * fraction >= 1
                                                       : sampling == Sampling::half_down && 2 * fraction > 1;
    return {below + (rises ? 1 : 0), 0};
  }
};

// resample and resample_grad. `in` and `out` are those of the forward direction.
struct Resampling {
  DType dtype;
  Layout layout;
  int64_t batch;
  int64_t channels;
  Sampling sampling;
  std::array<ResampledAxis<double>, 3> axes;

  explicit Resampling(const Problem& problem)
      : dtype(problem.dtype()),
        layout(problem.layout()),
        batch(problem.input(0).shape[0]),
        channels(problem.input(0).shape[1]),
        sampling(
            choice_of<Sampling>(problem, "sampling", {"linear", "floor", "ceil", "half_up", "half_down"})) {
    const size_t rank = problem.ints("input_size").size();
    for (size_t i = 0; i < rank; ++i) {
      axes[3 - rank + i] = {problem.ints("input_size")[i],
                            problem.ints("output_size")[i],
                            problem.reals("shifts")[i],
                            problem.reals("multipliers")[i],
                            problem.reals("divisors")[i],
                            problem.reals("offsets")[i],
                            sampling};
    }
  }

  // An axis in the types that a kernel computes with.
  template <class Real, class Index = int64_t>
  ResampledAxis<Real, Index> axis(size_t i) const {
    const ResampledAxis<double>& own = axes[i];
    return {static_cast<Index>(own.in),
            static_cast<Index>(own.out),
            static_cast<Real>(own.shift),
            static_cast<Real>(own.multiplier),
            static_cast<Real>(own.divisor),
            static_cast<Real>(own.offset),
            own.sampling};
  }
  int64_t in_plane() const { return axes[0].in * axes[1].in * axes[2].in; }
  int64_t out_plane() const { return axes[0].out * axes[1].out * axes[2].out; }
};

enum class Border { constant, reflect, replicate, circular };

// One axis of pad_copy or pad_fold.
template <class Index = int64_t>
struct PaddedAxis {
  // The positions start + i * step of the padded tensor, for i < count.
  struct Positions {
    Index start;
    Index step;
    Index count;
  };

  Index in = 1;
  Index before = 0;
  Index after = 0;

  constexpr Index out() const { return before + in + after; }

  // The input that a position of the padded tensor holds, or -1 for the constant.
  constexpr Index source(Index position, Border border) const {
    const Index at = position - before;
    if (at >= 0 && at < in) return at;
    if (border == Border::constant) return -1;
    if (border == Border::replicate) return at < 0 ? 0 : in - 1;
    if (border == Border::reflect) return at < 0 ? -at : 2 * (in - 1) - at;
    return (at % in + in) % in;
  }

  // The positions in the padding before the input, or after it, that hold a copy of the input `at`.
  constexpr Positions copies(Index at, Border border, bool is_after) const {
    const Index padding = is_after ? after : before, edge = is_after ? before + in - 1 : before;
    const Index outward = is_after ? 1 : -1, depth = is_after ? in - 1 - at : at;
    if (border == Border::replicate) return {edge + outward, outward, depth == 0 ? padding : 0};
    if (border == Border::reflect) return {edge + outward * depth, 0, depth > 0 && depth <= padding ? 1 : 0};
    const Index reach = padding + depth;
    return {before + at + outward * in, outward * in, reach < in ? 0 : reach / in};
  }
};

// pad_copy, which has an entry for each of its axes, and pad_fold, which has one for each spatial axis.
struct Padding {
  Border border;
  std::vector<PaddedAxis<>> axes;

  explicit Padding(const Problem& problem)
      : border(choice_of<Border>(problem, "mode", {"constant", "reflect", "replicate", "circular"})) {
    const std::span paddings = problem.ints("paddings");
    const DLTensor& plain = problem.direction() == Direction::forward ? problem.input(0) : problem.output(0);
    for (const int64_t extent : shape_of(plain).last(paddings.size() / 2))
      axes.push_back({extent, paddings[2 * axes.size()], paddings[2 * axes.size() + 1]});
  }

  // The axes innermost first, with neighbours that have no padding joined. The first counts bytes, and has
  // none.
  std::vector<PaddedAxis<>> in_bytes(int64_t element_bytes) const {
    std::vector<PaddedAxis<>> joined{{element_bytes}};
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      if (axis->out() == axis->in && joined.back().out() == joined.back().in) {
        joined.back().in *= axis->in;
      } else {
        joined.push_back(*axis);
      }
    }
    return joined;
  }
};

}  // namespace kernels::plugin
