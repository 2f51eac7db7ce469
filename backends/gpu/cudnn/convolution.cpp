#include "cudnn/convolution.hpp"

namespace kernels::gpu::cudnn {
namespace {

// cuDNN has given wrong results on tensors that come near 2^31 elements in one sample, or pass it in all.
constexpr int64_t kLargestSample = int64_t{1} << 30;
constexpr int64_t kLargestTensor = INT32_MAX;
constexpr size_t kPlanBytes = size_t{200} << 10;
// An engine may ask for this much workspace, and a few times the size of its tensors.
constexpr size_t kBaseWorkspace = size_t{256} << 20;
// The direct filter gradient may ask for this much even if the engine needs none. Without room for partial
// sums it would run on few threads.
constexpr size_t kLastResortWorkspace = size_t{1} << 20;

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

// The rest of the pass, if cuDNN has precompiled engines for all of it.
std::optional<Fusion> fusion_of(const Problem& problem) {
  const PostSteps steps(problem);
  const bool relu = steps.activation == Activation::relu;
  if (problem.direction() != Direction::forward || !problem.has_input(2) ||
      problem.dtype() == DType::float64 || (!relu && steps.activation != Activation::identity)) {
    return {};
  }
  return Fusion{steps.has_residual(), relu};
}

}  // namespace

Convolution::Convolution(const Problem& problem, size_t workspace_limit)
    : session_(Session::of(problem.raw().device.device_id)), direction_(problem.direction()) {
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
  plan_engines(problem, {.graph = {.convolution = convolution,
                                   .direction = direction_,
                                   .image_alignment = kFastAlignment,
                                   .filter_alignment = kFastAlignment,
                                   .fusion = fusion_of(problem)},
                         .allowed = {.tf32 = problem.raw().allow_tf32 != 0,
                                     .winograd = problem.allow_winograd(),
                                     .nondeterminism = problem.raw().deterministic == 0},
                         .workspace_limit = std::min(workspace_limit - staging_bytes_, generous)});
  plan_last_resort(problem, workspace_limit);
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

void Convolution::plan_engines(const Problem& problem, Request request) {
  std::optional<Plan> first = request.graph.fusion ? try_plan(session_, request) : std::nullopt;
  fuses_ = first.has_value();
  if (fuses_ && request.graph.fusion->residual) {
    residual_copy_ =
        StridedCopy::transposition(1, 1, plugin::element_count(problem.output(0)), size_of(problem.dtype()));
  }
  if (!first) {
    request.graph.fusion.reset();
    request.may_compile = true;
    first = make_plan(session_, request);
  }
  first_engine_ = first->engine;
  workspace_bytes_ = staging_bytes_ + first->workspace_bytes;

  // Whatever is planned later must make do with the workspace of the first engine, and must not hold up a run
  // by compiling.
  request.workspace_limit = first->workspace_bytes;
  request.may_compile = false;
  usual_.emplace(session_, *problem.raw().host, request, std::move(first));
  request.graph.fusion.reset();
  request.graph.image_alignment = static_cast<int64_t>(size_of(problem.dtype()));
  if (!staging_) request.graph.filter_alignment = request.graph.image_alignment;
  spare_.emplace(session_, *problem.raw().host, request);
}

void Convolution::plan_last_resort(const Problem& problem, size_t workspace_limit) {
  if (direction_ == Direction::filter_grad) {
    const DirectFilterGrad direct(problem,
                                  std::clamp(kLastResortWorkspace, workspace_bytes_, workspace_limit));
    workspace_bytes_ = std::max(workspace_bytes_, direct.workspace_bytes());
    direct_ = direct;
    return;
  }
  const plugin::Convolution convolution(problem);
  const DirectConvolution direct(
      problem, constant_filter_ ? cudnn_order(convolution) : FilterOrder(convolution, problem.input(1)));
  direct_ = [this, direct](Operands operands) {
    operands.second = pointers_of(operands).filter;
    direct(operands);
  };
}

size_t Convolution::state_bytes() { return kPlanBytes; }

std::string Convolution::detail() const {
  const char* const filter = constant_filter_   ? "; keeps the filter"
                             : reorders_filter_ ? "; reorders the filter"
                                                : "";
  return first_engine_ + (fuses_ ? "; fused" : "") + filter +
         (slices_ > 1 ? "; " + std::to_string(slices_) + " slices" : "");
}

Pointers Convolution::pointers_of(const Operands& operands) const {
  if (direction_ == Direction::filter_grad) {
    return {operands.first, operands.result, operands.second, nullptr, nullptr, operands.workspace};
  }
  const void* const filter =
      constant_filter_ ? (*constant_filter_)(operands.queue, nullptr, nullptr) : operands.second;
  const bool forward = direction_ == Direction::forward;
  return {forward ? operands.first : operands.result,
          filter,
          forward ? operands.result : operands.first,
          operands.bias,
          operands.residual,
          operands.workspace};
}

bool Convolution::is_staged(const Pointers& pointers) const {
  return staging_ && (reorders_filter_ || !is_aligned(pointers.filter));
}

bool Convolution::suits_fast_engines(const Pointers& pointers) const {
  return alignment_of({pointers.input, pointers.output, pointers.bias, pointers.residual}) ==
             kFastAlignment &&
         (is_staged(pointers) || is_aligned(pointers.filter)) &&
         (slices_ == 1 || (input_slice_bytes_ | output_slice_bytes_) % kFastAlignment == 0);
}

void Convolution::execute(const Plan& plan, const Queue& queue, const Pointers& pointers) const {
  const bool staged = is_staged(pointers), writes_filter = direction_ == Direction::filter_grad;
  Pointers slice = pointers;
  slice.workspace =
      plan.workspace_bytes > 0 ? static_cast<char*>(pointers.workspace) + staging_bytes_ : nullptr;
  if (staged) slice.filter = pointers.workspace;
  if (staged && !writes_filter) (*staging_)(queue, pointers.filter, pointers.workspace);
  for (int64_t i = 0; i < slices_; ++i) {
    slice.input = static_cast<const char*>(pointers.input) + i * input_slice_bytes_;
    slice.output = static_cast<const char*>(pointers.output) + i * output_slice_bytes_;
    if (pointers.residual)
      slice.residual = static_cast<const char*>(pointers.residual) + i * output_slice_bytes_;
    session_.execute(queue.stream, plan.descriptor, bind(slice));
  }
  if (staged && writes_filter) (*staging_)(queue, pointers.workspace, const_cast<void*>(pointers.filter));
}

void Convolution::operator()(const Operands& operands) const {
  const Pointers pointers = pointers_of(operands);
  (!fuses_ && suits_fast_engines(pointers) ? usual_ : spare_)
      ->run([&](const Plan& plan) { execute(plan, operands.queue, pointers); }, [&] { direct_(operands); });
}

void Convolution::run_fused(const Operands& operands, const std::function<void()>& otherwise) const {
  Pointers pointers = pointers_of(operands);
  if (!fuses_ || !suits_fast_engines(pointers)) return otherwise();
  // Some engines give other results where the residual is the output's memory.
  if (operands.residual == operands.result) {
    (*residual_copy_)(operands.queue, operands.residual, operands.spare_image);
    pointers.residual = operands.spare_image;
  }
  usual_->run([&](const Plan& plan) { execute(plan, operands.queue, pointers); }, otherwise);
}

}  // namespace kernels::gpu::cudnn
