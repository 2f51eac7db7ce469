#include "conv/dense/filter_repair.hpp"

#include <atomic>

#include "conv/finite.hpp"
#include "conv/non_finite_terms.hpp"

namespace kernels::cpu::dense {
namespace {

// No sum of products overflows once both inputs are scaled by these, and no term that made one overflow is
// lost.
constexpr double kFloatScale = 0x1p-80;
constexpr double kDoubleScale = 0x1p-528;

class Repairing final : public Kernel {
 public:
  Repairing(const Layer& layer, std::unique_ptr<FilterSum> kernel, Detection detection)
      : Kernel(*kernel),
        layer_(layer),
        kernel_(std::move(kernel)),
        detection_(detection),
        counts_{layer.batch * layer.in_channels * layer.in_plane(),
                layer.batch * layer.out_channels * layer.out_plane()},
        weights_(layer.out_channels * layer.out_stride()) {}

  void run(const Run& run) const override {
    // Training that has diverged stays so, and a first run on the inputs as they are would then be wasted.
    // The results do not depend on which is tried first.
    const bool scans_first = has_diverged_.load(std::memory_order_relaxed);
    if (!scans_first && runs_soundly(run)) return;
    const std::array finite{is_finite(layer_, run.input(0), counts_[0]),
                            is_finite(layer_, run.input(1), counts_[1])};
    const bool is_diverged = !finite[0] || !finite[1];
    has_diverged_.store(is_diverged, std::memory_order_relaxed);
    if (is_diverged) {
      run_on_copies(run, {!finite[0], !finite[1]}, 1, run.output(0));
    } else if (scans_first && runs_soundly(run)) {
      return;
    }
    // Sums of float16 products cannot overflow.
    if (layer_.dtype != DType::float16 && !is_finite(layer_, run.output(0), weights_)) repair_overflows(run);
    if (is_diverged) add_non_finite_terms(layer_, run);
  }

 private:
  // Nothing is spoiled if the results are finite, or if the inputs are. Whichever is smaller is scanned,
  // which costs little beside the convolution.
  bool runs_soundly(const Run& run) const {
    const bool is_sound = kernel_->try_run(run);
    if (detection_ == Detection::by_kernel) return is_sound;
    if (weights_ <= counts_[0] + counts_[1]) return is_finite(layer_, run.output(0), weights_);
    return is_finite(layer_, run.input(0), counts_[0]) && is_finite(layer_, run.input(1), counts_[1]);
  }

  // Runs the kernel with the chosen inputs replaced by their finite elements times `factor`.
  void run_on_copies(const Run& run, std::array<bool, 2> copies, double factor, void* filter_grad) const {
    const auto bytes = [&](size_t i) { return copies[i] ? counts_[i] * size_of(layer_.dtype) : 0; };
    const std::array memory{SpareMemory(bytes(0)), SpareMemory(bytes(1))};
    std::array inputs{run.raw().inputs[0], run.raw().inputs[1]};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (!copies[i]) continue;
      copy_finite(layer_, run.input(i), memory[i].data(), counts_[i], factor);
      inputs[i] = {memory[i].data(), 0};
    }
    const KernelsBuffer output{filter_grad, 0};
    KernelsRun changed = run.raw();
    changed.inputs = inputs.data();
    changed.outputs = &output;
    kernel_->run(Run(changed));
  }

  // A sum that has overflowed on the way may truly be finite, or the other infinity.
  void repair_overflows(const Run& run) const {
    const double factor = layer_.dtype == DType::float64 ? kDoubleScale : kFloatScale;
    const SpareMemory scaled(weights_ * size_of(layer_.dtype));
    run_on_copies(run, {true, true}, factor, scaled.data());
    replace(Suspects::non_finite, layer_, run.output(0), scaled.data(), weights_, 1 / factor);
  }

  Layer layer_;
  std::unique_ptr<FilterSum> kernel_;
  Detection detection_;
  std::array<int64_t, 2> counts_;  // of the elements of the input and of the output's gradient
  int64_t weights_;
  mutable std::atomic<bool> has_diverged_ = false;
};

}  // namespace

KernelPtr repairing(const Layer& layer, std::unique_ptr<FilterSum> kernel, Detection detection) {
  return std::make_unique<Repairing>(layer, std::move(kernel), detection);
}

}  // namespace kernels::cpu::dense
