#include "onednn/primitives.hpp"

#include <omp.h>

#include "platform/float_mode.hpp"

namespace kernels::cpu::onednn {
namespace {

using Description = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Type = dnnl::memory::data_type;

// Never destroyed, since a plan may be released after static destructors have run.
const dnnl::engine& engine() {
  static const dnnl::engine* const cpu = [] {
#ifdef KERNELS_PRIVATE_ONEDNN
    // The host's plan cache bounds what is kept. A oneDNN that others share is not ours to configure.
    dnnl::set_primitive_cache_capacity(0);
#endif
    return new dnnl::engine(dnnl::engine::kind::cpu, 0);
  }();
  return *cpu;
}

dnnl::primitive_attr attributes() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_fpmath_mode(dnnl::fpmath_mode::strict);
  attributes.set_deterministic(true);
  return attributes;
}

Type type_of(DType dtype) {
  return dtype == DType::bfloat16 ? Type::bf16 : dtype == DType::float16 ? Type::f16 : Type::f32;
}

Dims spatial(const Layer& layer, int64_t plugin::Axis::* field, Dims leading = {}) {
  for (const plugin::Axis& axis : std::span(layer.axes).last(layer.spatial_rank)) {
    leading.push_back(axis.*field);
  }
  return leading;
}

Description describe_image(const Layer& layer, int64_t plugin::Axis::* extent, int64_t images,
                           int64_t channels) {
  using Tag = dnnl::memory::format_tag;
  const bool last = layer.layout == Layout::NHWC;
  return {spatial(layer, extent, {images, channels}), type_of(layer.dtype),
          layer.spatial_rank == 2 ? (last ? Tag::nhwc : Tag::nchw) : (last ? Tag::ndhwc : Tag::ncdhw)};
}

Description describe_filter(const Layer& layer) {
  Dims dims = spatial(layer, &plugin::Axis::kernel, {layer.group_out(), layer.group_in()});
  Dims strides{layer.out_stride(), layer.in_stride()};
  for (int64_t taps = layer.taps(); strides.size() < dims.size();) {
    taps /= dims[strides.size()];
    strides.push_back(taps * layer.tap_stride());
  }
  if (layer.groups > 1) {
    dims.insert(dims.begin(), layer.groups);
    strides.insert(strides.begin(), layer.group_out() * layer.out_stride());
  }
  return {dims, type_of(layer.dtype), strides};
}

Description any_format(const Description& like, Type type) {
  return {like.get_dims(), type, dnnl::memory::format_tag::any};
}

// Empty where oneDNN has no implementation.
dnnl::primitive_desc describe_pass(const Layer& layer, const Description& in, const Description& filter,
                                   const Description& out, const dnnl::post_ops& post_ops) {
  const Type type = type_of(layer.dtype);
  const auto image = [&](const Description& given) {
    return layer.layout == Layout::NHWC ? given : any_format(given, type);
  };
  const Dims strides = spatial(layer, &plugin::Axis::stride);
  const Dims before = spatial(layer, &plugin::Axis::pad_before),
             after = spatial(layer, &plugin::Axis::pad_after);
  Dims gaps = spatial(layer, &plugin::Axis::dilation);
  for (int64_t& gap : gaps) --gap;
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  dnnl::primitive_attr with_post_ops = attributes();
  with_post_ops.set_post_ops(post_ops);

  dnnl::convolution_forward::primitive_desc forward(
      engine(),
      layer.direction == Direction::forward ? dnnl::prop_kind::forward_inference
                                            : dnnl::prop_kind::forward_training,
      kDirect, image(in), any_format(filter, type),
      layer.has_bias ? Description({layer.out_channels}, type, dnnl::memory::format_tag::x) : Description(),
      image(out), strides, gaps, before, after, with_post_ops, true);
  if (layer.direction == Direction::forward || !forward) return forward;
  return dnnl::convolution_backward_data::primitive_desc(engine(), kDirect, image(in),
                                                         any_format(filter, type), image(out), strides, gaps,
                                                         before, after, forward, attributes(), true);
}

// "ref" is plain loops, and "gemm" unfolds whole images. Either may be a part of a longer name.
bool is_slow(const std::string& implementation) {
  const std::string name = ":" + implementation;
  return std::ranges::any_of(std::array{":ref", "+ref", "ref:", ":gemm", "+gemm"},
                             [&](const char* part) { return name.find(part) != std::string::npos; });
}

dnnl::memory wrap(const Description& description, const void* data) {
  return {description, engine(), const_cast<void*>(data)};
}

void copy_in_parallel(int threads, const std::byte* from, std::byte* to, int64_t bytes) {
  ParallelLoop(threads, bytes, 2).run([&](int64_t begin, int64_t end, int) {
    std::copy(from + begin, from + end, to + begin);
  });
}

}  // namespace

ThreadScope::ThreadScope(int threads)
    : threads_before_(omp_get_max_threads()), dynamic_before_(omp_get_dynamic()) {
  omp_set_num_threads(threads);
  omp_set_dynamic(0);
}

ThreadScope::~ThreadScope() {
  omp_set_num_threads(threads_before_);
  omp_set_dynamic(dynamic_before_);
}

Primitives::Primitives(const Layer& layer, const Translation& epilogue, int64_t slice, int threads)
    : direction_(layer.direction),
      has_bias_(layer.has_bias),
      residual_input_(epilogue.residual),
      slices_(layer.batch / slice),
      threads_(threads),
      in_{direction_ == Direction::input_grad ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
          describe_image(layer, &plugin::Axis::in, slice, layer.in_channels)},
      out_{direction_ == Direction::forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
           describe_image(layer, &plugin::Axis::out, slice, layer.out_channels)},
      filter_{DNNL_ARG_WEIGHTS, describe_filter(layer)} {
  const ThreadScope scope(threads_);
  descriptor_ = describe_pass(layer, in_.given, filter_.given, out_.given, epilogue.post_ops);
  require(static_cast<bool>(descriptor_), "oneDNN has no implementation");
  require(!is_slow(implementation()), "oneDNN has only a generic implementation");

  scratchpad_bytes_ = descriptor_.scratchpad_desc().get_size();
  const auto wanted = [&](const Operand& operand) {
    return descriptor_.query_md(dnnl::query::exec_arg_md, operand.argument);
  };
  plan_reorder(in_, wanted(in_), direction_ == Direction::input_grad);
  plan_reorder(out_, wanted(out_), direction_ == Direction::forward);
  plan_reorder(filter_, wanted(filter_), false);
  residual_ = {out_.argument, out_.given};
  if (residual_input_) plan_reorder(residual_, out_.wanted, false);
  arena_.reserve(scratchpad_bytes_);  // first, where every primitive looks for it
  for (Operand* image : {&in_, &out_}) {
    image->buffer_at = arena_.reserve(image->reordering ? image->wanted.get_size() : 0);
  }
  residual_.buffer_at = out_.buffer_at;
  filter_.buffer_at = arena_.bytes();  // last, as a kept filter needs none
}

void Primitives::plan_reorder(Operand& operand, const Description& wanted, bool is_result) {
  operand.wanted = wanted;
  if (wanted == operand.given) return;
  operand.reordering = {engine(),     is_result ? wanted : operand.given,
                        engine(),     is_result ? operand.given : wanted,
                        attributes(), true};
  require(static_cast<bool>(operand.reordering), "oneDNN cannot reorder a tensor");
  scratchpad_bytes_ = std::max(scratchpad_bytes_, operand.reordering.scratchpad_desc().get_size());
}

size_t Primitives::workspace_bytes() const {
  return arena_.bytes() + (filter_.reordering && !keeps_filter() ? filter_.wanted.get_size() : 0);
}

void Primitives::compile() const {
  std::call_once(compiled_, [&] {
    const ThreadScope scope(threads_);
    convolution_ = dnnl::primitive(descriptor_);
    for (const Operand* operand : {&in_, &out_, &filter_, &residual_}) {
      if (operand->reordering) operand->reorder = dnnl::reorder(operand->reordering);
    }
  });
}

void Primitives::keep_filter(const Problem& problem, const void* filter) {
  if (!filter_.reordering) return;
  std::string form = "oneDNN";
  for (const uint8_t byte : filter_.wanted.get_blob()) form += " " + std::to_string(byte);
  kept_filter_ = plugin::share_filter(problem, form, filter_.wanted.get_size(), [&](void* packed) {
    compile();
    const ThreadScope scope(threads_);
    const TeamFloatModeScope float_mode(threads_);
    const auto scratchpad = plugin::allocate(problem, filter_.reordering.scratchpad_desc().get_size() + 1);
    reorder(filter_, {dnnl::stream(engine()), static_cast<std::byte*>(scratchpad.get())},
            wrap(filter_.given, filter), wrap(filter_.wanted, packed));
  });
}

void Primitives::reorder(const Operand& operand, const Context& context, const dnnl::memory& from,
                         const dnnl::memory& to) const {
  operand.reorder.execute(
      context.stream, {{DNNL_ARG_FROM, from},
                       {DNNL_ARG_TO, to},
                       {DNNL_ARG_SCRATCHPAD, wrap(operand.reordering.scratchpad_desc(), context.workspace)}});
}

// What the convolution reads or writes in place of the caller's tensor.
dnnl::memory Primitives::staged(const Operand& operand, const Context& context, const void* data) const {
  return wrap(operand.wanted, operand.reordering ? context.workspace + operand.buffer_at : data);
}

dnnl::memory Primitives::fetch(const Operand& operand, const Context& context, const void* data) const {
  dnnl::memory memory = staged(operand, context, data);
  if (operand.reordering) reorder(operand, context, wrap(operand.given, data), memory);
  return memory;
}

void Primitives::deliver(const Operand& operand, const Context& context, const dnnl::memory& result,
                         void* data) const {
  if (operand.reordering) reorder(operand, context, result, wrap(operand.given, data));
}

void Primitives::run(const Run& run) const {
  compile();
  const ThreadScope scope(threads_);
  const TeamFloatModeScope float_mode(threads_);
  const Context context{dnnl::stream(engine()), run.workspace<std::byte>()};
  std::unordered_map<int, dnnl::memory> arguments{
      {DNNL_ARG_SCRATCHPAD, wrap(descriptor_.scratchpad_desc(), context.workspace)}};
  arguments[filter_.argument] =
      keeps_filter() ? wrap(filter_.wanted, kept_filter_) : fetch(filter_, context, run.input(1));
  if (has_bias_) arguments[DNNL_ARG_BIAS] = wrap(descriptor_.weights_desc(1), run.input(2));
  const Operand& source = direction_ == Direction::forward ? in_ : out_;
  const Operand& target = direction_ == Direction::forward ? out_ : in_;
  for (int64_t slice = 0; slice < slices_; ++slice) {
    arguments[source.argument] =
        fetch(source, context, run.input<std::byte>(0) + slice * source.given.get_size());
    const size_t offset = slice * target.given.get_size();
    std::byte* const result = run.output<std::byte>(0) + offset;
    const std::byte* const residual =
        residual_input_ ? run.input<std::byte>(*residual_input_) + offset : nullptr;
    if (residual != nullptr && residual != result && !target.reordering) {
      copy_in_parallel(threads_, residual, result, target.given.get_size());
    }
    const bool reorders_residual = residual != nullptr && target.reordering;
    arguments[target.argument] =
        reorders_residual ? fetch(residual_, context, residual) : staged(target, context, result);
    convolution_.execute(context.stream, arguments);
    deliver(target, context, arguments[target.argument], result);
  }
}

}  // namespace kernels::cpu::onednn
