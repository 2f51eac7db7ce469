// The kernels that move data, as plugin.hpp takes them. None of their runs allocates or synchronises.
#pragma once

#include <kernels/passes.hpp>

#include "common/launch.hpp"

namespace kernels::gpu {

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

class PadCopy {
 public:
  explicit PadCopy(const Problem& problem);
  void run(const Run& run) const;

 private:
  plugin::Border border_;
  std::vector<plugin::PaddedAxis<>> axes_;  // see Padding::in_bytes
};

class PadFold {
 public:
  explicit PadFold(const Problem& problem) : padding_(problem) {}
  void run(const Run& run) const;

 private:
  plugin::Padding padding_;
};

}  // namespace kernels::gpu
