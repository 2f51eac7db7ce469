#include "copy/kernels.hpp"

#include "copy/strided.hpp"

namespace kernels::cpu {
namespace {

using plugin::shape_of;
using plugin::strides_of;

template <class Copy>
class CopyKernel : public Kernel {
 public:
  CopyKernel(Copy copy, const char* method) : copy_(std::move(copy)) { detail = method; }
  void run(const Run& run) const override { copy_.run(run.input(0), run.output(0)); }

 private:
  Copy copy_;
};

}  // namespace

KernelPtr make_strided_copy(const Problem& problem) {
  const DLTensor& x = problem.input(0);
  StridedCopy copy(shape_of(x), strides_of(x), strides_of(problem.output(0)), size_of(problem.dtype()),
                   problem.threads());
  const char* method = copy.transposes() ? "transposed tiles" : "rows";
  return std::make_unique<CopyKernel<StridedCopy>>(std::move(copy), method);
}

KernelPtr make_strided_scatter(const Problem& problem) {
  const DLTensor& values = problem.input(0);
  const DLTensor& out = problem.output(0);
  std::vector<int64_t> strides(values.ndim);
  int64_t start = 0;
  int64_t pitch = 1;
  for (int i = values.ndim; i-- > 0; pitch *= out.shape[i]) {
    // A step that is never taken may be of any size.
    strides[i] = values.shape[i] == 1 ? 0 : problem.ints("steps")[i] * pitch;
    start += problem.ints("starts")[i] * pitch;
  }
  ViewPair views(shape_of(values), strides_of(values), strides);
  views.origin.to += start;
  return std::make_unique<CopyKernel<StridedScatter>>(
      StridedScatter(std::move(views), pitch, size_of(problem.dtype()), problem.threads()), "rows and gaps");
}

}  // namespace kernels::cpu
