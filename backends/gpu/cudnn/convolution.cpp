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

// A filter with one input channel or one tap is in both orders at once.
bool needs_reordering(const plugin::Convolution& convolution, const DLTensor& filter) {
  return convolution.group_in() > 1 && convolution.taps() > 1 &&
         FilterOrder(convolution, filter).channels_last != (convolution.layout == Layout::NHWC);
}

}  // namespace

Convolution::Convolution(const Problem& problem, Session& session)
    : session_(session), direction_(problem.direction()) {
  plugin::Convolution convolution(problem);
  for (plugin::Axis& axis : convolution.axes) settle_padding(axis);
  const bool writes_filter = direction_ == Direction::filter_grad;
  const DLTensor& filter = writes_filter ? problem.output(0) : problem.input(1);
  require(plugin::element_count(filter) <= kLargestSample, "needs a filter of at most 2^30 elements");

  const auto element = static_cast<int64_t>(size_of(convolution.dtype));
  const int64_t input_sample = convolution.in_channels * convolution.in_plane();
  const int64_t output_sample = convolution.out_channels * convolution.out_plane();
  slices_ = count_slices(convolution.batch, std::max(input_sample, output_sample));
  require(slices_ == 1 || !writes_filter, "needs tensors below 2^31 elements");
  convolution.batch /= slices_;
  input_slice_bytes_ = convolution.batch * input_sample * element;
  output_slice_bytes_ = convolution.batch * output_sample * element;

  const size_t limit = problem.raw().workspace_limit;
  const size_t filter_bytes =
      ceil_divide(plugin::element_count(filter) * element, KERNELS_WORKSPACE_ALIGNMENT) *
      KERNELS_WORKSPACE_ALIGNMENT;
  reorders_filter_ = needs_reordering(convolution, filter);
  require(!reorders_filter_ || filter_bytes <= limit, "needs workspace to reorder the filter");
  if (filter_bytes <= limit) {
    staging_bytes_ = filter_bytes;
    // For each output channel, the copy's source is a matrix of channels by taps, or of taps by channels.
    const bool from_channels_last = (convolution.layout == Layout::NHWC) == writes_filter;
    const int64_t rows = !reorders_filter_    ? 1
                         : from_channels_last ? convolution.taps()
                                              : convolution.group_in();
    staging_ = StridedCopy::transposition(convolution.out_channels, rows,
                                          convolution.group_in() * convolution.taps() / rows, element);
  }

  const size_t generous = kBaseWorkspace + 4 * (input_slice_bytes_ + output_slice_bytes_ + filter_bytes);
  const Request request{.convolution = convolution,
                        .direction = direction_,
                        .image_alignment = kFastAlignment,
                        .filter_alignment = kFastAlignment,
                        .allowed = {.tf32 = problem.raw().allow_tf32 != 0,
                                    .winograd = problem.allow_winograd(),
                                    .nondeterminism = problem.raw().deterministic == 0},
                        .workspace_limit = std::min(limit - staging_bytes_, generous)};
  aligned_ = make_plan(session, request);
  workspace_bytes_ = staging_bytes_ + aligned_->workspace_bytes;
  plan_for_unaligned_images(problem, request);
}

// The rare case makes do with the workspace of the usual one, unless it goes to the direct kernel.
void Convolution::plan_for_unaligned_images(const Problem& problem, Request request) {
  request.image_alignment = static_cast<int64_t>(size_of(problem.dtype()));
  if (!staging_) request.filter_alignment = request.image_alignment;
  request.workspace_limit = aligned_->workspace_bytes;
  try {
    unaligned_ = make_plan(session_, request);
    return;
  } catch (const Error& error) {
    if (error.status() != KERNELS_DECLINED) throw;
  }
  const auto fall_back = [&](const auto& direct) {
    workspace_bytes_ = std::max(workspace_bytes_, direct.workspace_bytes());
    direct_ = [direct](const Run& run) { direct.run(run); };
  };
  if (direction_ == Direction::filter_grad) return fall_back(DirectFilterGrad(problem));
  fall_back(DirectConvolution(problem));
}

size_t Convolution::state_bytes() const { return (unaligned_ ? 2 : 1) * kPlanBytes; }

std::string Convolution::detail() const {
  return aligned_->engine + (reorders_filter_ ? "; reorders the filter" : "") +
         (slices_ > 1 ? "; " + std::to_string(slices_) + " slices" : "") +
         "; unaligned: " + (unaligned_ ? unaligned_->engine : "gpu.direct");
}

void Convolution::run(const Run& run) const {
  const bool writes_filter = direction_ == Direction::filter_grad;
  const char* const input = direction_ == Direction::input_grad ? run.output<char>(0) : run.input<char>(0);
  const char* const output =
      direction_ == Direction::forward ? run.output<char>(0) : run.input<char>(writes_filter ? 1 : 0);
  const void* const filter = writes_filter ? run.output(0) : run.input(1);
  const bool staged = staging_ && (reorders_filter_ || !is_aligned(filter));
  const bool aligned = is_aligned(input) && is_aligned(output) && (staged || is_aligned(filter)) &&
                       (slices_ == 1 || (input_slice_bytes_ | output_slice_bytes_) % kFastAlignment == 0);
  if (!aligned && !unaligned_) return direct_(run);

  const Plan& plan = aligned ? *aligned_ : *unaligned_;
  const Queue queue = Queue::of(run);
  void* const scratch = plan.workspace_bytes > 0 ? run.workspace<char>() + staging_bytes_ : nullptr;
  if (staged && !writes_filter) (*staging_)(queue, filter, run.workspace());
  for (int64_t i = 0; i < slices_; ++i) {
    session_.execute(queue.stream, plan.descriptor,
                     bind(input + i * input_slice_bytes_, staged ? run.workspace() : filter,
                          output + i * output_slice_bytes_, scratch));
  }
  if (staged && writes_filter) (*staging_)(queue, run.workspace(), run.output(0));
}

}  // namespace kernels::gpu::cudnn
