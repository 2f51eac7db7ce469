// The pooling microkernels, as the operators see them. Each reduces the windows of one tile. A target is an
// element that it writes, and the target's window holds its sources: inputs in a forward pass, and in a
// gradient the outputs whose windows hold that input.
#pragma once

#include <array>
#include <atomic>
#include <kernels/types.hpp>
#include <span>

#include "tile/range.hpp"

namespace kernels::cpu {

enum class PoolReducer {
  max,
  argmax,
  wide_argmax,  // for planes whose positions need more than 32 bits
  mask_check,   // finds masks that point outside their own windows
  average,
  l2,
  lp,
  max_grad,
  average_grad,
  l2_grad,
  lp_grad,
};

constexpr bool is_gradient(PoolReducer reducer) { return reducer >= PoolReducer::max_grad; }

// A sum of more terms is added in blocks of this many, which bounds its error.
inline constexpr int64_t kMostPlainTerms = 128;

// Where the images of a tensor lie, in elements. Channels first, each plane is an image of one channel.
struct PoolStrides {
  int64_t pixel = 1;
  int64_t image = 0;
  int64_t sample_gap = 0;  // channels first, what lies between the images of one sample and those of the next

  static PoolStrides dense(int64_t channels, int64_t plane) { return {channels, channels * plane}; }
};

// A tensor. Its address is a number, because element 0 need not exist where only a band is kept.
struct PoolOperand {
  uintptr_t address = 0;
  DType dtype = DType::any;
  PoolStrides strides = {};

  static PoolOperand of(const void* data, DType dtype, PoolStrides strides) {
    return {reinterpret_cast<uintptr_t>(data), dtype, strides};
  }
  void* data() const { return reinterpret_cast<void*>(address); }
  PoolOperand moved(int64_t elements) const {
    return address == 0 ? *this : PoolOperand{address + elements * size_of(dtype), dtype, strides};
  }
  // The microkernels know no samples, so they get an operand that is moved past the gaps.
  int64_t offset(int64_t image, int64_t pixel) const { return image * strides.image + pixel * strides.pixel; }
};

struct PoolOperands {
  PoolOperand source;  // x, or in a gradient out_grad
  PoolOperand result;
  PoolOperand mask;
  PoolOperand x;  // these two are the forward pass's, for the gradient of a norm
  PoolOperand out;
  std::atomic<bool>* strayed = nullptr;  // set by mask_check

  template <class Change>
  PoolOperands each(const Change& change) const {
    return {change(source), change(result), change(mask), change(x), change(out), strayed};
  }
  bool have_sample_gaps() const {
    return (source.strides.sample_gap | result.strides.sample_gap | x.strides.sample_gap |
            out.strides.sample_gap) != 0;
  }
};

// The window of one target along one axis.
struct PoolWindow {
  int64_t first;  // as a distance in pixels
  int64_t count;
  int64_t copies;       // this many targets from this one on have the same window
  double divisor;       // of an average
  const void* weights;  // of an average's gradient, from the first source on
};

struct PoolAxis {
  Range targets;
  const PoolWindow* windows;  // one for each of them
  int64_t step;               // between taps, in sources
  int64_t tap_pixels;         // the same in pixels
  int64_t target_pixels;      // between neighbouring targets
};

// The most taps along a row for which a microkernel is unrolled.
inline constexpr int64_t kMostUnrolledTaps = 3;

// Neighbouring targets of a row that make one vector. Their taps are shuffled out of the one or two vectors
// that start at `source`.
struct ColumnGroup {
  // The vectors that describe a group's lanes: where each unrolled tap lies, the count of taps, and the
  // divisor. A lane that has fewer taps repeats its last.
  static constexpr int64_t kCounts = kMostUnrolledTaps;
  static constexpr int64_t kDivisors = kCounts + 1;
  static constexpr int64_t kVectors = kDivisors + 1;

  int64_t source;
  int64_t target;
  int64_t lanes;
  int64_t most_taps;
  const void* weights;  // from `source` on
};

// The targets that one call of a microkernel writes.
struct PoolTile {
  PoolOperands operands;
  Range images;
  Range channels;
  int64_t source_plane;  // these two count the pixels of an image
  int64_t target_plane;
  int64_t last_image;  // of the tensors, whose end no load may pass
  std::array<PoolAxis, 3> axes;
  std::span<const ColumnGroup> groups;
  const void* group_vectors;
  int64_t ahead;        // how many bytes ahead the sources of a large window are prefetched
  double tap_exponent;  // Lp raises each tap to this power, and their sum to the other
  double sum_exponent;
};

using PoolFunction = void (*)(const PoolTile&);

// The images that a microkernel reduces side by side where its vectors do not hold channels.
inline constexpr int kPlanesAtOnce = 2;

// The microkernels of one reducer and dtype, by vectorised axis. Those at index 0 take any tile. Any other
// may be null, and sums at most kMostPlainTerms terms.
struct PoolConfig {
  int64_t lanes;
  int64_t lane_bytes;
  // Channels in the lanes. Index 1 needs two vectors of them.
  std::array<PoolFunction, 2> across_channels{};
  // A column group in the lanes. Index i takes at most i taps along the row, and reads whole vectors.
  std::array<PoolFunction, kMostUnrolledTaps + 1> along_row{};
  // The taps of one window in the lanes, which must not be dilated along the row. Null for gradients.
  PoolFunction along_window = nullptr;
};

// The vectors of sources that along_row[index] shuffles. A gradient's windows advance by at most one source.
constexpr int loaded_vectors(bool gradient, int64_t index) { return gradient || index == 1 ? 1 : 2; }

PoolConfig max_config(PoolReducer reducer, DType dtype);
PoolConfig max_grad_config(PoolReducer reducer, DType dtype, DType mask);
// The two dtypes are equal, or one is the other's compute type.
PoolConfig average_config(PoolReducer reducer, DType source, DType result);
// Lp and its gradient take any dtypes.
PoolConfig norm_config(PoolReducer reducer, DType dtype);

}  // namespace kernels::cpu
