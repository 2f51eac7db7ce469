// The problems of the built-in passes as plain structs, for kernels to read. docs/passes.md defines the
// passes. Every problem has three spatial axes, D, H and W; in two dimensions D has extent 1.
#pragma once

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

}  // namespace kernels::plugin
