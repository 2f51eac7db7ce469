#include "depthwise/depthwise.hpp"

#include <optional>

#define HWY_TARGET_INCLUDE "depthwise/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "depthwise/channel_worker.hpp"
#include "depthwise/row_worker.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

template <class T>
bool all_finite(const T* values, int64_t count) {
  const Tag<T> d;
  for (int64_t i = 0; values != nullptr && i < count; i += kLanes<T>) {
    if (!hn::AllTrue(d, hn::IsFinite(load_n(d, values + i, count - i)))) return false;
  }
  return true;
}

template <class T>
class Depthwise : public Kernel {
  using Real = Compute<T>;

 public:
  Depthwise(const Job& job, int threads)
      : job_(job), by_channel_(ChannelPlan<Real>::template of<T>(job, threads)) {
    if (RowTiling::suits(job, kLanes<T>)) by_row_.emplace(RowPlan<Real>::template of<T>(job, threads));
    workspace_bytes = std::max(by_channel_.workspace_bytes(), by_row_ ? by_row_->workspace_bytes() : 0);
    detail = by_row_ ? by_row_->describe() : by_channel_.describe();
  }

  // Vectors along a row multiply by zeros where a term should be left out. That is the same only for finite
  // factors, and any other shows in the filter or in its gradient.
  void run(const Run& run) const override {
    const int64_t weights = job_.channels * job_.taps();
    if (by_row_ && (!job_.convolves || all_finite(run.input<T>(job_.roles.filter), weights))) {
      by_row_->run(run);
      if (all_finite(run.output<T>(job_.roles.filter_grad), weights)) return;
    }
    by_channel_.run(run);
  }

 private:
  Job job_;
  Driver<ChannelWorker<Real>> by_channel_;
  std::optional<Driver<RowWorker<Real>>> by_row_;
};

}  // namespace

KernelPtr make_depthwise(const Problem& problem) {
  return make_for_dtype<Depthwise>(problem.dtype(), Job(problem), problem.threads());
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_depthwise)
