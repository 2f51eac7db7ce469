#include "conv/depthwise/job.hpp"

#include <algorithm>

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

// With a multiplier, the slices are the tensor's channels within a group.
ImageView image_of(Layout layout, int64_t channels, const Dims& extents, int64_t multiplier) {
  if (multiplier == 1) return ImageView::dense(layout, channels, extents);
  ImageView image = ImageView::dense(layout, channels * multiplier,
                                     {extents[kBatch], 1, extents[kHeight], extents[kWidth]});
  image.strides[kDepth] = image.channel_stride;
  return {extents, image.strides, channels, image.channel_stride * multiplier};
}

}  // namespace

Job::Job(const Problem& problem)
    : roles(roles_of(problem.direction())),
      convolves(problem.has_output(roles.result)),
      sums_taps(problem.has_output(roles.filter_grad)),
      sums_source(problem.has_output(roles.bias_grad)),
      has_residual(plugin::PostOps(problem).has_residual),
      layout(problem.layout()),
      threads(problem.threads()),
      element_bytes(size_of(problem.dtype())),
      real_bytes(size_of(compute_type(problem.dtype()))),
      lanes(real_bytes == sizeof(float) ? config<float>().lanes : config<double>().lanes),
      pack(BlockCopier::copying(problem.dtype(), compute_type(problem.dtype()))),
      unpack(BlockCopier::copying(compute_type(problem.dtype()), problem.dtype())),
      epilogue(problem.dtype(), plugin::PostOps(problem)) {
  const plugin::Convolution convolution(problem);
  batch = convolution.batch;
  channels = convolution.groups;
  multiplier = convolution.group_out();
  require(convolution.group_in() == 1, "needs one input channel per group");
  require(convolution.taps() <= kMostFilterTaps / multiplier, "needs at most 4096 taps in a group");
  for (const plugin::Axis& axis : convolution.axes) {
    require(std::max({axis.stride, axis.dilation, axis.pad_before, axis.pad_after}) <= kMostSpacing,
            "needs strides, dilations and paddings of at most 65536");
  }
  depth = {convolution.axes[0], roles.adjoint};
  height = {convolution.axes[1], roles.adjoint};
  width = {convolution.axes[2], roles.adjoint};
  // A single column lies in memory as a single row does, and the microkernels run along rows.
  if (width.is_point()) std::swap(height, width);
  if (multiplier > 1) {
    require(depth.is_point(), "needs one output channel per group in three dimensions");
    prefer(problem,
           channels >= tuning::kLeastMultiplierGroups &&
               multiplier <= std::min(channels, tuning::kMostMultiplier),
           "needs many groups of few output channels");
    depth = {
        {.out = multiplier, .kernel = multiplier, .pad_before = multiplier - 1, .pad_after = multiplier - 1},
        roles.adjoint};
  }
  source = image_of(layout, channels, {batch, depth.sources(), height.sources(), width.sources()},
                    source_multiplier());
  target = image_of(layout, channels, {batch, depth.targets(), height.targets(), width.targets()},
                    target_multiplier());
  prefetches = static_cast<double>(source.plane() + target.plane()) * batch * channels * element_bytes >
               tuning::least_prefetched_bytes();
}

double Job::cost() const {
  const double terms = static_cast<double>((roles.adjoint ? source : target).plane()) * taps() / multiplier;
  const double per_plane =
      (source.plane() + target.plane()) * sizeof(float) + terms * microkernel_passes() / 2;
  return per_plane * batch * channels;
}

void Job::pack_weights(const Run& run, int64_t channel, int64_t step, int64_t count, void* block) const {
  const auto pack_part = [&](size_t role, int64_t first, int64_t size) {
    const auto* tensor = run.input<std::byte>(role);
    if (tensor == nullptr) return;
    pack(tensor + channel * size * element_bytes, static_cast<std::byte*>(block) + first * lanes * real_bytes,
         {{{count, step * size, 1}, {size, 1, lanes}}});
  };
  pack_part(roles.filter, 0, taps());
  pack_part(roles.bias, taps(), target_multiplier());
}

void Job::unpack_gradients(const Run& run, Range channel_range, Range vectors, const void* block) const {
  const auto unpack_part = [&](size_t role, int64_t first, int64_t size) {
    auto* tensor = run.output<std::byte>(role);
    const Range part = vectors.moved(-first).within({0, size});
    if (tensor == nullptr || part.empty()) return;
    unpack(static_cast<const std::byte*>(block) + (first + part.begin) * lanes * real_bytes,
           tensor + (channel_range.begin * size + part.begin) * element_bytes,
           {{{part.size(), lanes, 1}, {channel_range.size(), 1, size}}});
  };
  unpack_part(roles.filter_grad, 0, taps());
  unpack_part(roles.bias_grad, taps(), source_multiplier());
}

}  // namespace kernels::cpu::depthwise
