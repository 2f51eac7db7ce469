#include "onednn/convolution.hpp"

#include <omp.h>

#include <optional>

#include "conv/dense/algorithms.hpp"
#include "conv/finite.hpp"
#include "onednn/primitives.hpp"
#include "onednn/region.hpp"

namespace kernels::cpu {
namespace {

// oneDNN indexes with 32 bits, and has been silently wrong some way below their limit.
constexpr int64_t kMostElements = int64_t{1} << 28;
// The resident code and tables of a convolution and its reorders.
constexpr size_t kPrimitiveBytes = size_t{160} << 10;

// Whether it is probably faster than cpu.direct.
bool is_faster(const Layer& layer) {
  if (onednn::has_matrix_unit(layer.dtype)) return true;
  // It generates code for each input size, and may pack a constant filter anew for it. It slows down at long
  // strides, and its post-ops take longer than our epilogue.
  return layer.layout == Layout::NHWC && layer.group_in() % 16 == 0 && layer.group_out() % 16 == 0 &&
         layer.constant_filter == nullptr && layer.epilogue == nullptr &&
         layer.batch * layer.out_plane() >= tuning::kLeastOneDnnPositions &&
         std::ranges::max(layer.axes, {}, &plugin::Axis::stride).stride <= 2;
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
    most = std::clamp<int64_t>(machine().caches.last_level / 16 * layer.threads / image / channels, 1, most);
  }
  for (int64_t slices = ceil_div(layer.batch, most); slices <= 1024; ++slices) {
    if (layer.batch % slices == 0) return layer.batch / slices;
  }
  throw Error(KERNELS_DECLINED, "the batch does not divide into few enough slices");
}

// A primitive hangs at a barrier, or leaves work undone, in a smaller team than it was made for.
bool can_have_team(int threads) {
  return omp_get_level() == 0 && omp_get_max_active_levels() > 0 && omp_get_thread_limit() >= threads;
}

// oneDNN may multiply padding as zeros, which turns a weight that is not finite into NaN.
bool padding_can_spoil(const Problem& problem, const Layer& layer) {
  if (!multiplies_padding(layer)) return false;
  if (layer.constant_filter == nullptr) return true;
  const void* finite = plugin::share_filter(problem, "whether it is finite", sizeof(bool), [&](void* answer) {
    *static_cast<bool*>(answer) = is_finite(layer, layer.constant_filter, layer.filter_elements());
  });
  return !*static_cast<const bool*>(finite);
}

class OneDnnConvolution final : public Kernel {
 public:
  OneDnnConvolution(const Problem& problem, const Layer& layer, const onednn::Translation& epilogue,
                    int64_t slice)
      : layer_(layer),
        can_spoil_(padding_can_spoil(problem, layer)),
        team_(layer, epilogue, slice, std::min(layer.threads, omp_get_thread_limit())) {
    team_.compile();
    if (team_.threads() > 1) alone_.emplace(layer, epilogue, slice, 1);
    if (layer.constant_filter != nullptr) {
      team_.keep_filter(problem, layer.constant_filter);
      if (alone_) alone_->keep_filter(problem, layer.constant_filter);
    }
    keeps_filter = !can_spoil_ && team_.keeps_filter() && (!alone_ || alone_->keeps_filter());
    workspace_bytes = std::max(team_.workspace_bytes(), alone_ ? alone_->workspace_bytes() : 0);
    state_bytes = (alone_ ? 2 : 1) * kPrimitiveBytes;
    detail = team_.implementation();
  }

  void run(const Run& run) const override {
    (alone_ && !can_have_team(team_.threads()) ? *alone_ : team_).run(run);
    if (!can_spoil_ || is_finite(layer_, run.input(1), layer_.filter_elements())) return;
    const int64_t results = plugin::element_count(run.problem().output(0));
    const SpareMemory direct(results * size_of(layer_.dtype));
    dense::rerun_directly(layer_, run, direct.data());
    replace(Suspects::nans, layer_, run.output(0), direct.data(), results);
  }

 private:
  Layer layer_;
  bool can_spoil_;
  onednn::Primitives team_;
  std::optional<onednn::Primitives> alone_;
};

}  // namespace

Offer make_onednn_conv(const Problem& problem) {
  Objection objection(problem);
  const Layer layer(problem);
  const char* const outside = onednn::objection(layer);
  objection.require(outside == nullptr, outside);
  objection.require(layer.filter_elements() <= kMostElements, "the filter is too large for oneDNN");
  objection.prefer(!problem.threads_are_lent(), "oneDNN cannot use a lent pool");
  objection.prefer(is_faster(layer), "cpu.direct is as fast");
  if (objection) return objection;
  try {
    const std::optional<onednn::Translation> epilogue = onednn::translate_epilogue(layer);
    objection.require(epilogue.has_value(), "oneDNN's form of this epilogue is wrong for NaN or infinity");
    objection.require(!epilogue || !epilogue->residual || !multiplies_padding(layer),
                      "a residual could be overwritten before a result that padding spoils is repaired");
    if (objection) return objection;
    return std::make_unique<OneDnnConvolution>(problem, layer, *epilogue, choose_slice(layer));
  } catch (const dnnl::error& error) {
    if (error.status == dnnl_out_of_memory) throw std::bad_alloc();
    throw Error(KERNELS_DECLINED, std::string("oneDNN ") + error.what());
  }
}

}  // namespace kernels::cpu
