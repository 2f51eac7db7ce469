// The region is where oneDNN 3.13.4 was exactly right on some 250,000 random layers, with infinities and on
// dirty memory. Outside it, on small images, its bfloat16 kernels give wrong results and corrupt the heap.
#include "onednn/region.hpp"

#include <oneapi/dnnl/dnnl.h>

namespace kernels::cpu::onednn {
namespace {

// oneDNN adds all the terms of a result to one float32, which for n equal terms is off by up to n * 2^-26 of
// the sum. This many stay under 1e-5.
constexpr int64_t kMostTerms = 576;

const char* objection_to(const plugin::Axis& axis) {
  if (axis.kernel > 7 || axis.stride > 4 || axis.dilation > 3) {
    return "oneDNN is proved only for kernels to 7, strides to 4 and dilations to 3";
  }
  if (axis.pad_after < 0) return "the padding is negative";
  if (2 * std::max(axis.pad_before, axis.pad_after) > axis.span()) {
    return "oneDNN is proved only for padding of at most half the window";
  }
  const bool flat = axis.in == 1 && axis.kernel == 1 && axis.stride == 1;
  if (!flat && axis.in < 2 * std::max(axis.span(), axis.stride)) {
    return "oneDNN is proved only for extents of at least twice the window and twice the stride";
  }
  return nullptr;
}

#ifdef __x86_64__
bool has(dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; }
#endif

bool has_instructions(DType dtype) {
#ifdef __x86_64__
  if (dtype == DType::bfloat16) return has(dnnl_cpu_isa_avx512_core_bf16);
  // Its SSE4.1 kernels crash on a residual that is not aligned to 16 bytes.
  if (dtype == DType::float32) return has(dnnl_cpu_isa_avx2);
#endif
  return dtype == DType::float32 || has_matrix_unit(dtype);
}

}  // namespace

const char* objection(const Layer& layer) {
  // Its sums are far longer than kMostTerms, and its jit_bf16 kernel is wrong inside the region too.
  if (layer.direction == Direction::filter_grad) return "oneDNN is given no filter gradient";
  if (layer.group_in() % 2 != 0 || layer.group_out() % 2 != 0) {
    return "oneDNN is proved only for even numbers of channels in a group";
  }
  if (!layer.has_plain_images()) return "oneDNN is given only dense images";
  int64_t terms = layer.source_channels();
  for (const plugin::Axis& axis : layer.axes) {
    if (const char* reason = objection_to(axis)) return reason;
    // An input meets only the taps of its own phase.
    const bool phased = layer.direction == Direction::input_grad && axis.dilation == 1;
    terms = std::min(terms, kMostTerms + 1) * (phased ? (axis.kernel - 1) / axis.stride + 1 : axis.kernel);
  }
  if (terms > kMostTerms) return "oneDNN would lose accuracy in sums of over 576 terms";
  return has_instructions(layer.dtype) ? nullptr : "oneDNN has no instructions for this dtype";
}

bool has_matrix_unit([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  if (dtype == DType::bfloat16) return has(dnnl_cpu_isa_avx512_core_amx);
  if (dtype == DType::float16) return has(dnnl_cpu_isa_avx512_core_amx_fp16);
#endif
  return false;
}

}  // namespace kernels::cpu::onednn
