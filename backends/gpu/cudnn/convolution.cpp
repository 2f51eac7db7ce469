#include "cudnn/convolution.hpp"

namespace kernels::gpu::cudnn {
namespace {

constexpr int64_t kFastAlignment = 16;
// cuDNN has given wrong results on tensors that come near 2^31 elements in one sample, or pass it in all.
constexpr int64_t kLargestSample = int64_t{1} << 30;
constexpr int64_t kLargestTensor = INT32_MAX;
constexpr size_t kPlanBytes = size_t{200} << 10;
// An engine may ask for this much workspace, and a few times the size of its tensors.
constexpr size_t kBaseWorkspace = size_t{256} << 20;

bool is_aligned(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer) % kFastAlignment == 0; }

// Padding after the last window's end changes nothing, and most engines take only equal paddings.
void settle_padding(plugin::Axis& axis) {
  const auto fits = [&](int64_t after) {
    const int64_t room = axis.in + axis.pad_before + after - axis.span();
    return room >= 0 && room / axis.stride + 1 == axis.out;
  };
  axis.pad_after = fits(axis.pad_before) ? axis.pad_before : std::max<int64_t>(axis.pad_after, 0);
  require(fits(axis.pad_after), "needs an output_padding below the stride");
  require(std::max(axis.in + axis.pad_before + axis.pad_after, axis.stride) <= kLargestSample,
          "needs strides and padded extents of at most 2^30");
}

// The fewest equal slices of the batch that are small enough.
int64_t count_slices(int64_t batch, int64_t sample) {
  require(sample <= kLargestSample, "needs samples of at most 2^30 elements");
  int64_t samples = std::min(batch, kLargestTensor / sample);
  while (batch % samples != 0) --samples;
  return batch / samples;
}

const DLTensor& filter_of(const Problem& problem) {
  return problem.direction() == Direction::filter_grad ? problem.output(0) : problem.input(1);
}

// cuDNN takes the filter in the images' layout.
FilterOrder cudnn_order(const plugin::Convolution& convolution) {
  return {convolution, convolution.layout == Layout::NHWC};
}

}  // namespace

Convolution::Convolution(const Problem& problem, size_t workspace_limit)
    : session_(Session::of(problem.raw().device.device_id)),
      host_(*problem.raw().host),
      direction_(problem.direction()) {
  plugin::Convolution convolution(problem);
  for (plugin::Axis& axis : convolution.axes) settle_padding(axis);
  const int64_t weights = plugin::element_count(filter_of(problem));
  require(weights <= kLargestSample, "needs a filter of at most 2^30 elements");

  const auto element = static_cast<int64_t>(size_of(convolution.dtype));
  const int64_t input_sample = convolution.in_channels * convolution.in_plane();
  const int64_t output_sample = convolution.out_channels * convolution.out_plane();
  slices_ = count_slices(convolution.batch, std::max(input_sample, output_sample));
  require(slices_ == 1 || direction_ != Direction::filter_grad, "needs tensors below 2^31 elements");
  convolution.batch /= slices_;
  input_slice_bytes_ = convolution.batch * input_sample * element;
  output_slice_bytes_ = convolution.batch * output_sample * element;
  plan_filter(problem, convolution, workspace_limit);

  const size_t generous = kBaseWorkspace + 4 * (input_slice_bytes_ + output_slice_bytes_ + weights * element);
  const Request request{.convolution = convolution,
                        .direction = direction_,
                        .image_alignment = kFastAlignment,
                        .filter_alignment = kFastAlignment,
                        .allowed = {.tf32 = problem.raw().allow_tf32 != 0,
                                    .winograd = problem.allow_winograd(),
                                    .nondeterminism = problem.raw().deterministic == 0},
                        .workspace_limit = std::min(workspace_limit - staging_bytes_, generous)};
  aligned_.emplace(session_, request);
  workspace_bytes_ = staging_bytes_ + aligned_->first().workspace_bytes;
  // The rare cases make do with the workspace of the usual one, unless the direct kernel is one of them.
  plan_for_unaligned_images(request);
  plan_last_resort(problem, unaligned_ ? workspace_bytes_ : workspace_limit);
}

void Convolution::plan_filter(const Problem& problem, const plugin::Convolution& convolution,
                              size_t workspace_limit) {
  const bool writes_filter = direction_ == Direction::filter_grad;
  const DLTensor& filter = filter_of(problem);
  reorders_filter_ = FilterOrder(convolution, filter).channels_last != cudnn_order(convolution).channels_last;
  // For each output channel, the copy's source is a matrix of channels by taps, or of taps by channels.
  const bool from_channels_last = (convolution.layout == Layout::NHWC) == writes_filter;
  const int64_t rows = !reorders_filter_    ? 1
                       : from_channels_last ? convolution.taps()
                                            : convolution.group_in();
  const size_t element = size_of(convolution.dtype);
  StridedCopy copy = StridedCopy::transposition(convolution.out_channels, rows,
                                                convolution.group_in() * convolution.taps() / rows, element);

  if (!writes_filter && PackedFilter::is_constant(problem) &&
      (reorders_filter_ || !is_aligned(kernels_address({filter.data, filter.byte_offset})))) {
    constant_filter_.emplace(problem, cudnn_order(convolution).channels_last ? "channels last" : "row-major",
                             std::move(copy));
    return;
  }
  const size_t bytes = workspace_part(plugin::element_count(filter) * element);
  require(!reorders_filter_ || bytes <= workspace_limit, "needs workspace to reorder the filter");
  if (bytes > workspace_limit) return;
  staging_bytes_ = bytes;
  staging_ = std::move(copy);
}

void Convolution::plan_for_unaligned_images(Request request) {
  request.image_alignment = static_cast<int64_t>(size_of(request.convolution.dtype));
  if (!staging_) request.filter_alignment = request.image_alignment;
  request.workspace_limit = aligned_->first().workspace_bytes;
  try {
    unaligned_.emplace(session_, request);
  } catch (const Error& error) {
    if (error.status() != KERNELS_DECLINED) throw;
  }
}

void Convolution::plan_last_resort(const Problem& problem, size_t workspace_limit) {
  const auto take = [&](const auto& direct) {
    workspace_bytes_ = std::max(workspace_bytes_, direct.workspace_bytes());
    direct_ = direct;
  };
  if (direction_ == Direction::filter_grad) return take(DirectFilterGrad(problem, workspace_limit));
  const plugin::Convolution convolution(problem);
  take(DirectConvolution(
      problem, constant_filter_ ? cudnn_order(convolution) : FilterOrder(convolution, problem.input(1))));
}

size_t Convolution::state_bytes() const { return (unaligned_ ? 2 : 1) * kPlanBytes; }

std::string Convolution::detail() const {
  const char* const filter = constant_filter_   ? "; keeps the filter"
                             : reorders_filter_ ? "; reorders the filter"
                                                : "";
  return aligned_->first().engine + filter + (slices_ > 1 ? "; " + std::to_string(slices_) + " slices" : "") +
         "; unaligned: " + (unaligned_ ? unaligned_->first().engine : "gpu.direct");
}

void Convolution::operator()(Operands operands) const {
  const Queue& queue = operands.queue;
  if (constant_filter_) operands.second = (*constant_filter_)(queue, nullptr, nullptr);
  const bool writes_filter = direction_ == Direction::filter_grad;
  const auto* const input =
      static_cast<const char*>(direction_ == Direction::input_grad ? operands.result : operands.first);
  const auto* const output = static_cast<const char*>(direction_ == Direction::forward ? operands.result
                                                      : writes_filter                  ? operands.second
                                                                                       : operands.first);
  const void* const filter = writes_filter ? operands.result : operands.second;
  const bool staged = staging_ && (reorders_filter_ || !is_aligned(filter));
  const bool aligned = is_aligned(input) && is_aligned(output) && (staged || is_aligned(filter)) &&
                       (slices_ == 1 || (input_slice_bytes_ | output_slice_bytes_) % kFastAlignment == 0);
  if (!aligned && !unaligned_) return direct_(operands);

  const auto execute = [&](const Plan& plan) {
    void* const scratch =
        plan.workspace_bytes > 0 ? static_cast<char*>(operands.workspace) + staging_bytes_ : nullptr;
    if (staged && !writes_filter) (*staging_)(queue, filter, operands.workspace);
    for (int64_t i = 0; i < slices_; ++i) {
      session_.execute(queue.stream, plan.descriptor,
                       bind(input + i * input_slice_bytes_, staged ? operands.workspace : filter,
                            output + i * output_slice_bytes_, scratch));
    }
    if (staged && writes_filter) (*staging_)(queue, operands.workspace, operands.result);
  };
  (aligned ? aligned_ : unaligned_)
      ->run(execute, [&] { direct_(operands); }, workspace_bytes_ - staging_bytes_, host_);
}

}  // namespace kernels::gpu::cudnn
