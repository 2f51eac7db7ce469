#include "core/src/candidates.hpp"

#include <algorithm>

#include "core/src/host.hpp"
#include "core/src/status.hpp"

namespace kernels::core {
namespace {

struct LayoutChoice {
  Layout best;
  bool either;  // the other one costs no more packing
};

// The layout that leaves the fewest bytes to pack.
LayoutChoice choose_layout(const ops::Call& call) {
  double saved_by_nhwc = 0;
  const ops::Value* first = nullptr;
  const auto weigh = [&](const std::vector<ops::MaybeValue>& tensors, const ops::TensorSpecs& specs) {
    for (size_t i = 0; i < tensors.size(); ++i) {
      const ops::MaybeValue& tensor = tensors[i];
      if (!tensor || (specs[i].flags & (ops::kImage | ops::kShapeOnly)) != ops::kImage) continue;
      const auto lies_in = [&](Layout layout) {
        return tensor->is_dense(layout) || tensor->outer_strides(layout);
      };
      const int vote = int{lies_in(Layout::NHWC)} - int{lies_in(Layout::NCHW)};
      saved_by_nhwc += vote * static_cast<double>(tensor->dense_bytes());
      if (first == nullptr) first = &*tensor;
    }
  };
  weigh(call.inputs, call.op->inputs);
  weigh(call.outputs, call.op->outputs);
  if (saved_by_nhwc != 0) return {saved_by_nhwc > 0 ? Layout::NHWC : Layout::NCHW, false};
  if (first == nullptr) return {Layout::NCHW, true};
  // Where planes have one element, it is the channels that lie side by side.
  const bool only_channels =
      first->rank() > 2 && first->shape[1] > 1 && ops::checked_product(first->spatial()) == 1;
  return {only_channels ? Layout::NHWC : first->memory_order(true), true};
}

}  // namespace

std::vector<Candidate> candidates_for(const Target& target, const ops::Call& call, bool packing) {
  const bool named = target.layout != Layout::ALL_LAYOUT && !packing;
  const LayoutChoice choice = named ? LayoutChoice{target.layout, false} : choose_layout(call);
  std::vector<Candidate> found;
  found.reserve(target.registry.kernels(*call.op).size() + 1);
  const auto consider = [&](const Registration& kernel) {
    const Layout layout = kernel.layout == KERNELS_ALL_LAYOUT ? choice.best : Layout{kernel.layout};
    if (!DTypeSet(kernel.dtypes).contains(call.dtype) || (named && layout != choice.best)) return;
    found.push_back({&kernel, layout, target.kernel == kernel.name ? kNamedPriority : kernel.priority});
  };
  const bool needs_host_copy = packing && has_slot(target.unaligned, call.input(0).slot);
  for (const auto& [backend, kernel] : target.registry.kernels(*call.op)) {
    if (backend == &target.backend && !needs_host_copy) consider(*kernel);
  }
  if (call.op->name == zero_fill_kernel().op) consider(zero_fill_kernel());
  if (packing && target.backend.on_host() && call.op->name == host_copy_kernel().op)
    consider(host_copy_kernel());

  // A kernel that the caller names has no stand-in.
  const auto is_named = [](const Candidate& candidate) { return candidate.priority == kNamedPriority; };
  if (!packing && std::ranges::any_of(found, is_named)) std::erase_if(found, std::not_fn(is_named));

  // An override, whose priority is not negative, is worth packing the tensors to its layout.
  // Registration refuses ties, so this order owes nothing to the order of loading.
  const auto rank = [&](const Candidate& candidate) {
    const bool best_layout = candidate.layout == choice.best;
    return std::tuple(is_named(candidate), candidate.priority >= 0, best_layout || choice.either,
                      candidate.kernel->priority, candidate.kernel->layout != KERNELS_ALL_LAYOUT,
                      best_layout);
  };
  std::sort(found.begin(), found.end(),
            [&](const Candidate& a, const Candidate& b) { return rank(a) > rank(b); });
  return found;
}

Shape strides_for(const Candidate& candidate, const KernelsTensorSpec& spec, const ops::Value& tensor) {
  const Registration& kernel = *candidate.kernel;
  const bool any_filter = (spec.flags & ops::kFilter) != 0 && (kernel.flags & KERNELS_ANY_FILTER_ORDER) != 0;
  Layout layout = (spec.flags & ops::kImage) != 0 ? candidate.layout : Layout::NCHW;
  if (any_filter) layout = tensor.memory_order();
  const bool is_float_image = (spec.flags & ops::kImage) != 0 && kFloats.contains(tensor.dtype);
  if (is_float_image && (kernel.flags & KERNELS_OUTER_STRIDES) != 0 && !tensor.is_dense(layout)) {
    if (std::optional<Shape> strides = tensor.outer_strides(layout)) return std::move(*strides);
  }
  const bool any_view =
      (kernel.flags & KERNELS_ANY_STRIDES) != 0 || kernel.op == std::string_view(host_copy_kernel().op);
  return any_view && !tensor.is_dense(layout) ? tensor.strides : dense_strides(tensor.shape, layout);
}

}  // namespace kernels::core
