// The kernels of this backend, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <kernels/passes.hpp>
#include <optional>

#include "launch.hpp"

namespace kernels::gpu {

// The planes of an image.
struct Planes {
  int64_t batch;
  int64_t channels;
  bool channels_last;

  // For work that treats all channels alike: where channels are first, samples are just more of them.
  static Planes merged(int64_t batch, int64_t channels, Layout layout) {
    if (layout == Layout::NHWC && channels > 1) return {batch, channels, true};
    return {1, batch * channels, false};
  }
};

// ---- Pooling ----

enum class Reduction { max, mean, euclidean, power };

// What all pool_* passes read from their problem.
struct PoolingPass {
  explicit PoolingPass(const Problem& problem);

  plugin::Pooling pooling;
  Planes planes;
  Reduction reduction = Reduction::max;
  bool exclusive = true;
  double power = 0;
  bool long_mask = false;  // there is a mask, and it is int64
  bool narrow;
};

// pool_max, pool_avg and pool_lp.
class Pool : PoolingPass {
 public:
  explicit Pool(const Problem& problem);
  size_t workspace_bytes() const { return starts_bytes_ + partials_bytes(); }
  void run(const Run& run) const;

 private:
  template <class F, Reduction kind>
  void run_as(const Run& run) const;
  int64_t parts() const { return parts_[0] * parts_[1] * parts_[2]; }
  int64_t outputs() const { return planes.batch * planes.channels * pooling.out_plane(); }
  size_t partials_bytes() const;

  std::array<int64_t, 3> parts_{1, 1, 1};  // threads that share one window, along each axis
  size_t starts_bytes_ = 0;
};

// Writes the starts of a run's fractional windows: for each axis in turn, one per output and then its extent.
void place_fractional_windows(const Queue& queue, const plugin::Pooling& pooling, float u, int64_t* starts);

// These run the pass with 16-byte accesses along rows and return true, if its problem and pointers allow.
bool try_pool_rows(const PoolingPass& pass, const Run& run);
bool try_pool_grad_rows(const PoolingPass& pass, const Run& run);

// pool_mask_grad, pool_avg_grad and pool_lp_grad.
class PoolGrad : PoolingPass {
 public:
  explicit PoolGrad(const Problem& problem);
  void run(const Run& run) const;
};

// What index_scatter and index_gather read from their problem.
struct IndexingPass {
  IndexingPass(const Problem& problem, const DLTensor& indexed);

  Planes planes;
  int64_t indices_plane;
  int64_t indexed_plane;
  bool long_indices;
  bool narrow;
};

class IndexScatter : IndexingPass {
 public:
  explicit IndexScatter(const Problem& problem) : IndexingPass(problem, problem.output(0)) {}
  size_t workspace_bytes() const;
  void run(const Run& run) const;
};

class IndexGather : IndexingPass {
 public:
  explicit IndexGather(const Problem& problem) : IndexingPass(problem, problem.input(0)) {}
  void run(const Run& run) const;
};

// ---- Patches ----

class ImageToColumns {
 public:
  explicit ImageToColumns(const Problem& problem) : patches_(problem) {}
  void run(const Run& run) const;

 private:
  plugin::Patches patches_;
};

class ColumnsToImage {
 public:
  explicit ColumnsToImage(const Problem& problem) : patches_(problem) {}
  void run(const Run& run) const;

 private:
  plugin::Patches patches_;
};

// ---- Copies ----

class StridedCopy {
 public:
  explicit StridedCopy(const Problem& problem);
  // Strides count elements of `element_bytes`.
  StridedCopy(std::span<const int64_t> shape, std::span<const int64_t> from, std::span<const int64_t> to,
              size_t element_bytes);
  // Turns a dense matrix into its transpose, `count` times over.
  static StridedCopy transposition(int64_t count, int64_t rows, int64_t columns, size_t element_bytes);

  void run(const Run& run) const { (*this)(Queue::of(run), run.input(0), run.output(0)); }
  void operator()(const Queue& queue, const void* from, void* to) const;

  struct Axis {
    int64_t extent;
    int64_t from;
    int64_t to;
  };

 private:
  std::vector<Axis> axes_;  // innermost first, in bytes; the first is contiguous on both sides
  int64_t from_offset_ = 0;
  int64_t to_offset_ = 0;
};

class StridedScatter {
 public:
  explicit StridedScatter(const Problem& problem);
  void run(const Run& run) const;

  // Of `extent` outputs, first + i * step takes value i, for i < count.
  struct Axis {
    int64_t extent;
    int64_t first;
    int64_t step;
    int64_t count;
    int64_t value_stride;
  };

 private:
  std::vector<Axis> axes_;  // innermost first, in bytes; the first has a step and a stride of 1
  int64_t value_offset_ = 0;
};

// ---- Convolution ----

// bias_add and add.
class Add {
 public:
  explicit Add(const Problem& problem);
  void run(const Run& run) const;

 private:
  int64_t count_;
  int64_t addends_;
  int64_t repeat_;  // neighbouring elements that take the same addend
};

// The second stage of a reduction. The first leaves `parts` rows of [per_channel, channels] sums in the
// workspace, in float32 or, for float64, in that; this adds them into a [channels, per_channel] output. With
// one part, the first stage writes the output itself.
class PartialSums {
 public:
  // Each part is shared by `threads_per_part` threads, and each sum has `terms` terms in all.
  PartialSums(const Problem& problem, int64_t channels, int64_t per_channel, int64_t threads_per_part,
              int64_t terms);
  int64_t parts() const { return parts_; }
  size_t workspace_bytes() const { return parts_ > 1 ? parts_ * row_bytes_ : 0; }
  void finish(const Queue& queue, void* partials, void* out) const;

 private:
  DType dtype_;
  int64_t channels_;
  int64_t per_channel_;
  size_t row_bytes_;
  int64_t parts_;
};

class BiasGrad {
 public:
  explicit BiasGrad(const Problem& problem);
  size_t workspace_bytes() const { return sums_.workspace_bytes(); }
  void run(const Run& run) const;

 private:
  int64_t channels_;
  int64_t terms_;
  int64_t repeat_;  // neighbouring elements that belong to one channel
  PartialSums sums_;
};

// A filter or its gradient, which is dense in one of two orders.
struct FilterOrder {
  FilterOrder(const plugin::Convolution& convolution, const DLTensor& filter)
      : channels_last(convolution.group_in() > 1 && convolution.taps() > 1 && filter.strides[1] == 1),
        per_output(convolution.group_in() * convolution.taps()),
        input_step(channels_last ? 1 : convolution.taps()),
        tap_step(channels_last ? convolution.group_in() : 1) {}

  bool channels_last;
  int64_t per_output;
  int64_t input_step;
  int64_t tap_step;
};

// conv_forward and conv_input_grad, with or without bias, for any problem. It reuses inputs along a column
// but not across channels, so it suits depthwise problems, and is the last resort for the others.
class DirectConvolution {
 public:
  explicit DirectConvolution(const Problem& problem);
  size_t workspace_bytes() const;
  void run(const Run& run) const;

 private:
  plugin::Convolution convolution_;
  FilterOrder order_;
  bool backward_;
  bool narrow_;
  std::optional<StridedCopy> reorder_;  // to [taps, channels], where lanes are channels
};

// conv_filter_grad, likewise.
class DirectFilterGrad {
 public:
  explicit DirectFilterGrad(const Problem& problem);
  size_t workspace_bytes() const { return sums_.workspace_bytes(); }
  void run(const Run& run) const;

 private:
  plugin::Convolution convolution_;
  FilterOrder order_;
  PartialSums sums_;
};

// One of the two above, for depthwise problems only.
template <class Direct>
struct Depthwise : Direct {
  explicit Depthwise(const Problem& problem) : Direct(problem) {
    const plugin::Convolution convolution(problem);
    require(convolution.group_in() == 1, "needs one input channel per group");
    require(convolution.groups > 1 || convolution.out_channels == 1, "needs several groups, or one channel");
  }
};

}  // namespace kernels::gpu
