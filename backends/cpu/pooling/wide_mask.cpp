// int64 masks, for kernels that know only int32 ones: the mask passes through the workspace.
#include <optional>

#include "pooling/bands.hpp"
#include "pooling/kernels.hpp"

namespace kernels::cpu {
namespace {

class WideMask : public Kernel {
 public:
  WideMask(const Problem& problem, KernelPtr (*make)(const Problem&))
      : narrow_(problem.raw()),
        writes_(problem.direction() == plugin::Direction::forward),
        mask_(writes_ ? problem.output(1) : problem.input(0)),
        loop_(problem.threads(), plugin::element_count(mask_), 12) {
    const DLTensor& image = writes_ ? problem.input(0) : problem.output(0);
    require(plugin::element_count(image) / image.shape[0] / image.shape[1] <= INT32_MAX,
            "needs planes below 2^31 elements");
    mask_.dtype = to_dlpack(DType::int32);
    tensors_ = writes_ ? Tensors{narrow_.outputs[0], &mask_} : Tensors{&mask_, narrow_.inputs[1]};
    (writes_ ? narrow_.outputs : narrow_.inputs) = tensors_.data();
    kernel_ = make(Problem(narrow_));
    if (!writes_) given_.emplace(problem, 0, image, false);
    mask_offset_ = round_up(std::max(kernel_->workspace_bytes, given_ ? given_->workspace_bytes() : 0), 64);
    workspace_bytes = mask_offset_ + loop_.items() * sizeof(int32_t);
    state_bytes = kernel_->state_bytes;
    detail = kernel_->detail;
  }

  void run(const Run& run) const override {
    auto* const mask = run.workspace<int32_t>() + mask_offset_ / sizeof(int32_t);
    KernelsRun narrow = run.raw();
    narrow.problem = &narrow_;
    const KernelsBuffer*& buffers = writes_ ? narrow.outputs : narrow.inputs;
    std::array replaced{buffers[0], buffers[1]};
    replaced[writes_ ? 1 : 0] = {mask, 0};
    buffers = replaced.data();
    if (given_) {
      given_->check(run.input(0), run.workspace());
      convert(run.input<int64_t>(0), mask);
    }
    kernel_->run(Run(narrow));
    if (writes_) convert(mask, run.output<int64_t>(1));
  }

 private:
  using Tensors = std::array<const DLTensor*, 2>;

  template <class From, class To>
  void convert(const From* from, To* to) const {
    loop_.run([=](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin; i < end; ++i) to[i] = static_cast<To>(from[i]);
    });
  }

  KernelsProblem narrow_;
  bool writes_;
  DLTensor mask_;
  Tensors tensors_{};
  ParallelLoop loop_;
  KernelPtr kernel_;
  std::optional<Positions> given_;
  size_t mask_offset_;
};

}  // namespace

KernelPtr with_wide_mask(const Problem& problem, KernelPtr (*make)(const Problem&)) {
  return std::make_unique<WideMask>(problem, make);
}

}  // namespace kernels::cpu
