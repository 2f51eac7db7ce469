// The pass `activation`, as an epilogue with no convolution before it.
#include "conv/bias.hpp"
#include "platform/tuning.hpp"
#include "tile/epilogue.hpp"

namespace kernels::cpu {
namespace {

class Activation final : public Kernel {
 public:
  explicit Activation(const Problem& problem)
      : element_bytes_(size_of(problem.dtype())),
        pack_(BlockCopier::copying(problem.dtype(), compute_type(problem.dtype()))),
        epilogue_(problem.dtype(), plugin::PostOps(problem)),
        loop_(problem.threads(), plugin::element_count(problem.input(0)), 2.0 * element_bytes_) {}

  void run(const Run& run) const override {
    loop_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      std::array<float, tuning::kStagedBytes / sizeof(float)> widened;
      for (; begin < end; begin += std::ssize(widened)) {
        const Block row{{{std::min(end - begin, std::ssize(widened)), 1, 1}}};
        const void* tile = run.input<std::byte>(0) + begin * element_bytes_;
        if (element_bytes_ == 2) pack_(std::exchange(tile, widened.data()), widened.data(), row);
        epilogue_.finish(tile, Destination::of(run).moved(begin * element_bytes_), row);
      }
    });
  }

 private:
  int64_t element_bytes_;
  BlockCopier pack_;
  Epilogue epilogue_;
  ParallelLoop loop_;
};

}  // namespace

KernelPtr make_activation(const Problem& problem) { return std::make_unique<Activation>(problem); }

}  // namespace kernels::cpu
