#include "conv/dense/unfolded_image.hpp"

#include <cstring>

#include "platform/arena.hpp"

namespace kernels::cpu::dense {

int64_t UnfoldedImage::blocks_of(const Layer& layer) {
  int64_t blocks = 1;
  for (const plugin::Axis& axis : layer.axes) blocks *= std::min(axis.out, axis.kernel);
  return blocks;
}

UnfoldedImage::UnfoldedImage(const Layer& layer)
    : axes_{WindowAxis(layer.axes[0]), WindowAxis(layer.axes[1]), WindowAxis(layer.axes[2])},
      positions_(layer.out_image.extents),
      real_(compute_type(layer.dtype)),
      group_in_(layer.group_in()),
      in_stride_(layer.in_stride()),
      tap_stride_(layer.tap_stride()),
      group_columns_(layer.out_stride()),
      pitch_(skewed(layer.groups * group_columns_, static_cast<int64_t>(size_of(real_)))),
      blocks_(blocks_of(layer)),
      has_padding_(std::ranges::any_of(axes_, &WindowAxis::reads_padding)),
      channels_{group_in_, round_up(ceil_div(group_in_, layer.threads), gemm_config(real_).lanes)},
      loop_(layer.threads, layer.groups * channels_.count(),
            tuning::kCostPerCycle * tuning::kUnfoldedElementCycles * rows() * layer.taps() * channels_.size) {
}

// Calls visit(block, bytes before it in the matrix) for blocks that hold every element but padding. Along
// each axis a block has one tap of all outputs, or where the outputs are fewer, all taps of one output.
template <class Visit>
void UnfoldedImage::for_each_block(const Visit& visit) const {
  const Dims strides = dense_strides(positions_, pitch_);
  const Dims tap_strides = dense_strides({1, axes_[0].kernel, axes_[1].kernel, axes_[2].kernel}, tap_stride_);
  loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
    for (int64_t item = begin; item < end; ++item) {
      int64_t group = item;
      const Range channels = channels_.take(group);
      ImageBlock block{{}, group * group_in_ + channels.begin};
      block.axes[kBatch] = {positions_[kBatch], kBatch, 1, strides[kBatch]};
      block.axes[kChannel] = {channels.size(), kChannel, 1, in_stride_};
      for (int64_t index = 0; index < blocks_; ++index) {
        int64_t offset = group * group_columns_ + channels.begin * in_stride_;
        size_t axis = kWidth;
        for (int64_t rest = index; axis > kBatch; --axis) {
          const WindowAxis& window = axes_[axis - kDepth];
          const bool has_taps = window.out < window.kernel;
          const int64_t own = Tiling{std::min(window.out, window.kernel), 1}.take(rest).begin;
          const Range run =
              has_taps ? window.taps_on({0, window.in}, own) : window.outputs_on({0, window.in}, own);
          if (run.empty()) break;
          const int64_t output = has_taps ? own : run.begin, tap = has_taps ? run.begin : own;
          block.origin[axis] = window.input(output, tap);
          block.axes[axis] = {run.size(), axis,
                              run.size() == 1 ? 0
                              : has_taps      ? window.dilation
                                              : window.stride,
                              (has_taps ? tap_strides : strides)[axis]};
          offset += output * strides[axis] + tap * tap_strides[axis];
        }
        if (axis == kBatch) visit(block, offset * size_of(real_));
      }
    }
  });
}

void UnfoldedImage::unfold(const Run& run, const Prologue& image, std::byte* matrix) const {
  if (has_padding_) std::memset(matrix, 0, size() * size_of(real_));
  for_each_block([&](const ImageBlock& block, int64_t bytes) { image.pack(run, block, matrix + bytes); });
}

void UnfoldedImage::fold(const std::byte* matrix, std::byte* sums, const ImageView& view) const {
  const BlockCopier add = BlockCopier::adding(real_);
  for_each_block([&](const ImageBlock& block, int64_t bytes) {
    add(matrix + bytes, sums + block.offset_in(view) * size_of(real_), reversed(block.from(view)));
  });
}

}  // namespace kernels::cpu::dense
