#include "conv/depthwise/job.hpp"

#include <algorithm>
#include <bit>

#include "microkernels/gemm.hpp"

namespace kernels::cpu::depthwise {
namespace {

using plugin::Direction;

// Bounds the weights and the tables that a worker holds.
constexpr int64_t kMostFilterTaps = 4096;
// Keeps every offset far from overflow.
constexpr int64_t kMostSpacing = 1 << 16;

Roles roles_of(Direction direction) {
  if (direction == Direction::filter_grad) return {.source = 0, .partner = 1, .filter_grad = 0};
  const bool adjoint = direction == Direction::input_grad || direction == Direction::backward;
  if (direction == Direction::forward || direction == Direction::input_grad) {
    return {.adjoint = adjoint, .source = 0, .filter = 1, .bias = 2, .result = 0};
  }
  return {.adjoint = adjoint,
          .source = adjoint ? 2U : 0U,
          .filter = 1,
          .partner = adjoint ? 0U : 2U,
          .result = 0,
          .filter_grad = 1,
          .bias_grad = 2};
}

// An image as the job sees it. With a multiplier, its slices are the tensor's channels within a group.
Reshape reshape_for(bool swaps_axes, int64_t multiplier) {
  return [=](ImageView image) {
    if (swaps_axes) {
      std::swap(image.extents[kHeight], image.extents[kWidth]);
      std::swap(image.strides[kHeight], image.strides[kWidth]);
    }
    if (multiplier == 1) return image;
    std::tie(image.extents[kDepth], image.strides[kDepth]) = std::pair(multiplier, image.channel_stride);
    return ImageView{image.extents, image.strides, image.channels / multiplier,
                     image.channel_stride * multiplier};
  };
}

Layout order_of(const DLTensor& filter) { return filter.strides[1] == 1 ? Layout::NHWC : Layout::NCHW; }

}  // namespace

Job::Job(const Problem& problem, Objection& objection)
    : roles(roles_of(problem.direction())),
      convolves(problem.has_output(roles.result)),
      sums_taps(problem.has_output(roles.filter_grad)),
      sums_source(problem.has_output(roles.bias_grad)),
      dtype(problem.dtype()),
      layout(problem.layout()),
      threads(problem.threads()),
      workspace_limit(problem.raw().workspace_limit),
      element_bytes(size_of(problem.dtype())),
      real_bytes(size_of(compute_type(problem.dtype()))),
      lanes(real_bytes == sizeof(float) ? config<float>().lanes : config<double>().lanes),
      pack_(BlockCopier::copying(problem.dtype(), compute_type(problem.dtype()))),
      unpack_(BlockCopier::copying(compute_type(problem.dtype()), problem.dtype())),
      filter_order_(problem.has_input(roles.filter) ? order_of(problem.input(roles.filter)) : Layout::NCHW),
      filter_grad_order_(sums_taps ? order_of(problem.output(roles.filter_grad)) : Layout::NCHW) {
  const plugin::Convolution convolution(problem);
  batch = convolution.batch;
  channels = convolution.in_channels;
  group = convolution.group_in();
  multiplier = group == 1 ? convolution.group_out() : 1;
  objection.require(
      group == 1 ||
          (group == convolution.group_out() && group <= lanes && std::has_single_bit<uint64_t>(group)),
      "needs one input channel per group, or groups of equally many inputs and outputs that divide a vector");
  objection.require(convolution.taps() <= kMostFilterTaps / (group * multiplier),
                    "needs at most 4096 taps in a group");
  for (const plugin::Axis& axis : convolution.axes) {
    objection.require(std::max({axis.stride, axis.dilation, axis.pad_before, axis.pad_after}) <= kMostSpacing,
                      "needs strides, dilations and paddings of at most 65536");
  }
  if (objection) return;
  depth = {convolution.axes[0], roles.adjoint};
  height = {convolution.axes[1], roles.adjoint};
  width = {convolution.axes[2], roles.adjoint};
  // A single column lies in memory as a single row does, and the microkernels run along rows.
  const bool swaps_axes = width.is_point();
  if (swaps_axes) std::swap(height, width);
  // Beyond that stride, each tap along the width is a pass of its own over the targets.
  objection.prefer(width.stride <= kMostStride || roles.adjoint || width.taps() == 1 ||
                       (2 * width.targets() >= kStrip && 4 * channels >= lanes),
                   "its strips would be almost empty at this stride");
  if (group > 1) {
    objection.require(width.taps() <= kMostGroupedTaps,
                      "needs at most 3 taps along the width, with such groups");
    objection.prefer(group < lanes && channels >= lanes, "needs several groups to a vector");
    // The dense kernels multiply two channels of a group at once.
    const bool strided = std::max(height.stride, width.stride) > 1;
    objection.prefer(
        dtype != DType::bfloat16 || !has_paired_gemm() || strided || group <= tuning::kMostUnpairedGroup,
        "bfloat16 dot products are faster");
  }
  if (multiplier > 1) {
    objection.require(depth.is_point(), "needs one output channel per group in three dimensions");
    objection.prefer(channels >= tuning::kLeastMultiplierGroups &&
                         multiplier <= std::min(channels, tuning::kMostMultiplier),
                     "needs many groups of few output channels");
    depth = {
        {.out = multiplier, .kernel = multiplier, .pad_before = multiplier - 1, .pad_after = multiplier - 1},
        roles.adjoint};
  }
  if (objection) return;
  const auto reader = [&](size_t input, int64_t slices) {
    return Prologue(problem, input, problem.prologue(input == 0 ? 0 : 1), ImageView::of(problem.input(input)),
                    false, reshape_for(swaps_axes, slices));
  };
  source = reader(roles.source, source_multiplier());
  if (sums_taps) partner = reader(roles.partner, target_multiplier());
  if (convolves) {
    result.emplace(problem, epilogue_of(problem), ImageView::of(problem.output(roles.result)), dtype,
                   reshape_for(swaps_axes, target_multiplier()));
  }
  prefetches = static_cast<double>(source_plane() + target_plane()) * batch * channels * element_bytes >
               tuning::least_prefetched_bytes();
}

double Job::cost() const {
  const double terms =
      static_cast<double>(roles.adjoint ? source_plane() : target_plane()) * weights() / multiplier;
  const double per_plane = (source_plane() + target_plane()) * sizeof(float) +
                           terms * microkernel_passes() * tuning::kMultiplyAddCost;
  return per_plane * batch * channels;
}

Block Job::filter_block(Layout order, int64_t step, int64_t count) const {
  const bool taps_first = order == Layout::NHWC && group > 1;
  const int64_t in_stride = taps_first ? 1 : taps(), out_stride = weights();
  return {{{group, roles.adjoint ? in_stride : out_stride, 1},
           {count / group, step * group * out_stride, group},
           {group, roles.adjoint ? out_stride : in_stride, taps() * lanes},
           {taps(), taps_first ? group : 1, lanes}}};
}

void Job::pack_weights(const Run& run, int64_t channel, int64_t step, int64_t count, void* block) const {
  pack_(run.input<std::byte>(roles.filter) + channel * weights() * element_bytes, block,
        filter_block(filter_order_, step, count));
  if (const auto* bias = run.input<std::byte>(roles.bias)) {
    const int64_t size = target_multiplier();
    pack_(bias + channel * size * element_bytes, static_cast<std::byte*>(block) + bias_offset() * real_bytes,
          {{{count, step * size, 1}, {size, 1, lanes}}});
  }
}

void Job::unpack_gradients(const Run& run, Range channel_range, Range vectors, const void* block) const {
  const auto vector = [&](int64_t index) {
    return static_cast<const std::byte*>(block) + index * lanes * real_bytes;
  };
  for (int64_t member = 0; sums_taps && member < group; ++member) {
    const Range part = vectors.moved(-member * taps()).within({0, taps()});
    if (part.empty()) continue;
    Block back = reversed(filter_block(filter_grad_order_, 1, channel_range.size()));
    back[2].count = 1;
    back[3].count = part.size();
    const int64_t first = channel_range.begin * weights() + member * back[2].to + part.begin * back[3].to;
    unpack_(vector(member * taps() + part.begin),
            run.output<std::byte>(roles.filter_grad) + first * element_bytes, back);
  }
  const int64_t size = source_multiplier();
  if (const Range part = vectors.moved(-weights()).within({0, size}); sums_source && !part.empty()) {
    unpack_(
        vector(weights() + part.begin),
        run.output<std::byte>(roles.bias_grad) + (channel_range.begin * size + part.begin) * element_bytes,
        {{{part.size(), lanes, 1}, {channel_range.size(), 1, size}}});
  }
}

}  // namespace kernels::cpu::depthwise
