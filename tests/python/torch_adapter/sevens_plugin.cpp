// A stranger's kernel on `cpu`, which is easy to tell from ours: every average is 7.

#include <algorithm>
#include <kernels/plugin.hpp>

namespace {

using namespace kernels;
using namespace kernels::plugin;

struct Sevens {
  explicit Sevens(const Problem& /*problem*/) {}

  void run(const Run& run) const {
    std::fill_n(run.output<float>(0), element_count(run.problem().output(0)), 7.0F);
  }
};

constexpr KernelsKernel kKernels[] = {
    kernel<Sevens>("test.sevens", "pool_avg", "cpu", Layout::ALL_LAYOUT, {DType::float32})};
constexpr KernelsPlugin kPlugin = table("sevens", "1.0", kKernels);

}  // namespace

const KernelsPlugin* kernels_plugin() { return &kPlugin; }
