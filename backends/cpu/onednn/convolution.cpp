#include "onednn/convolution.hpp"

#include <omp.h>

#include <optional>

#include "onednn/primitives.hpp"

namespace kernels::cpu {
namespace {

using dense::Layer;
using dense::Pass;

// oneDNN indexes with 32 bits, and has been silently wrong some way below their limit.
constexpr int64_t kMostElements = int64_t{1} << 28;
// The resident code and tables of a convolution and its reorders.
constexpr size_t kPrimitiveBytes = size_t{160} << 10;

// oneDNN adds all the terms of a sum to one float32.
int64_t most_terms(DType dtype) { return int64_t{1} << (dtype == DType::float32 ? 15 : 18); }

void require_trusted(const Layer& layer) {
  require(layer.dtype == DType::float32 || has_native_arithmetic(layer.dtype),
          "oneDNN has no instructions for this dtype");
  for (const plugin::Axis& axis : layer.axes) {
    require(axis.pad_after >= 0, "the padding is negative");
    require(std::max(axis.pad_before, axis.pad_after) < axis.span(), "the padding is as wide as the window");
    require(axis.stride <= 32 && axis.kernel <= 32 && axis.span() <= 256,
            "the stride or the window is too large for oneDNN");
  }
  // Seen in oneDNN 3.13.4, with 4 input channels, channels last.
  require(layer.pass != Pass::filter_grad || layer.taps() > 1 || layer.in_plane() == layer.out_plane() ||
              (layer.group_in() % 16 == 0 && layer.group_out() % 16 == 0),
          "oneDNN miscomputes strided 1x1 filter gradients of partial channel blocks");
  require(layer.out_channels * layer.out_stride() <= kMostElements, "the filter is too large for oneDNN");
  require(
      (layer.pass == Pass::filter_grad ? layer.out_plane() : layer.source().group_channels * layer.taps()) <=
          most_terms(layer.dtype),
      "oneDNN would lose accuracy in sums this long");
}

// How many images oneDNN gets at once.
int64_t choose_slice(const Layer& layer) {
  // Blocked formats round the channels up.
  const int64_t image = std::max(layer.in_plane(), layer.out_plane());
  const int64_t channels = round_up(std::max(layer.in_channels, layer.out_channels), 16);
  int64_t most = kMostElements / image / channels;
  require(most >= 1, "the images are too large for oneDNN");
  // Reordered slices stay in the last-level cache.
  if (layer.layout == Layout::NCHW) {
    most = std::clamp<int64_t>((int64_t{layer.threads} << 21) / image / channels, 1, most);
  }
  if (layer.pass == Pass::filter_grad) most = std::min(most, most_terms(layer.dtype) / layer.out_plane());
  for (int64_t slices = ceil_div(layer.batch, most); slices <= 1024; ++slices) {
    if (layer.batch % slices == 0) return layer.batch / slices;
  }
  throw Error(KERNELS_DECLINED, "the batch does not divide into few enough slices");
}

// A primitive hangs at a barrier, or leaves work undone, in a smaller team than it was made for.
bool can_have_team(int threads) {
  return omp_get_level() == 0 && omp_get_max_active_levels() > 0 && omp_get_thread_limit() >= threads;
}

class OneDnnConvolution final : public Kernel {
 public:
  OneDnnConvolution(const Problem& problem, const Layer& layer, int64_t slice)
      : team_(layer, slice, std::min(layer.threads, omp_get_thread_limit())) {
    team_.compile();
    if (layer.constant_filter != nullptr) team_.keep_filter(problem, layer.constant_filter);
    if (team_.threads() > 1) {
      alone_.emplace(layer, slice, 1);
      alone_->share_filter(team_);
    }
    workspace_bytes = std::max(team_.workspace_bytes(), alone_ ? alone_->workspace_bytes() : 0);
    state_bytes = team_.kept_bytes() + (alone_ ? 2 : 1) * kPrimitiveBytes;
    detail = team_.implementation();
  }

  void run(const Run& run) const override {
    (alone_ && !can_have_team(team_.threads()) ? *alone_ : team_).run(run);
  }

 private:
  onednn::Primitives team_;
  std::optional<onednn::Primitives> alone_;
};

}  // namespace

KernelPtr make_onednn_conv(const Problem& problem) {
  const Layer layer(problem);
  require_trusted(layer);
  try {
    return std::make_unique<OneDnnConvolution>(problem, layer, choose_slice(layer));
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    throw Error(KERNELS_DECLINED, std::string("oneDNN ") + error.what());
  }
}

bool has_native_arithmetic([[maybe_unused]] DType dtype) {
#ifdef __x86_64__
  const auto has = [](dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
  if (dtype == DType::bfloat16) return has(dnnl_cpu_isa_avx512_core_bf16);
  if (dtype == DType::float16) return has(dnnl_cpu_isa_avx512_core_fp16);
#endif
  return false;
}

}  // namespace kernels::cpu
