#include "conv/depthwise/depthwise.hpp"

#define HWY_TARGET_INCLUDE "conv/depthwise/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "conv/depthwise/channel_worker.hpp"
#include "conv/depthwise/row_worker.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

KernelPtr make_depthwise(const Problem& problem) {
  const Job job(problem);
  return with_float_type(problem.dtype(), [&]<class T>(std::type_identity<T>) -> KernelPtr {
    using Real = Compute<T>;
    if (RowTiling::suits(job, kLanes<T>)) {
      return std::make_unique<Driver<RowWorker<Real>>>(RowPlan<Real>::template of<T>(job, problem.threads()));
    }
    return std::make_unique<Driver<ChannelWorker<Real>>>(
        ChannelPlan<Real>::template of<T>(job, problem.threads()));
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_depthwise)
