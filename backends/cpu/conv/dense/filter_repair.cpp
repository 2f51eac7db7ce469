#include "conv/dense/filter_repair.hpp"

#include <atomic>

#include "conv/finite.hpp"
#include "conv/non_finite_terms.hpp"
#include "program/prologue.hpp"

namespace kernels::cpu::dense {
namespace {

// No sum of products overflows once both inputs are scaled by these, and no term that made one overflow is
// lost.
constexpr double kFloatScale = 0x1p-80;
constexpr double kDoubleScale = 0x1p-528;

class Repairing final : public Kernel {
 public:
  Repairing(const Layer& layer, std::unique_ptr<Repairable> kernel, Detection detection)
      : Kernel(*kernel),
        layer_(layer),
        kernel_(std::move(kernel)),
        detection_(detection),
        counts_{layer.batch * layer.in_channels * layer.in_plane(),
                layer.batch * layer.out_channels * layer.out_plane()},
        weights_(layer.filter_elements()) {}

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
  std::unique_ptr<Repairable> kernel_;
  Detection detection_;
  std::array<int64_t, 2> counts_;  // of the elements of the input and of the output's gradient
  int64_t weights_;
  mutable std::atomic<bool> has_diverged_ = false;
};

// The repair scans its inputs, so they must be dense and have passed their prologues. Where they are not, a
// run that needs it first makes such copies. The layer's blocking, and so the order of its sums, is the same
// for those.
class RepairingOnCopies final : public Kernel {
 public:
  RepairingOnCopies(const Layer& layer, std::unique_ptr<Repairable> kernel, MakeRepairable make,
                    Detection detection)
      : Kernel(*kernel),
        layer_(layer),
        kernel_(std::move(kernel)),
        make_(std::move(make)),
        detection_(detection) {}

  void run(const Run& run) const override {
    if (kernel_->try_run(run) &&
        (detection_ == Detection::by_kernel || is_finite(layer_, run.output(0), layer_.filter_elements())))
      return;
    Layer plain = layer_;
    plain.prologues = {};
    for (ImageView* image : {&plain.in_image, &plain.out_image})
      *image = ImageView::dense(plain.layout, image->channels, image->extents);
    const Repairing repairing(plain, make_(plain), detection_);
    const auto bytes = [&](size_t i) {
      return plugin::element_count(run.problem().input(i)) * size_of(plain.dtype);
    };
    const std::array memory{SpareMemory(bytes(0)), SpareMemory(bytes(1)),
                            SpareMemory(repairing.workspace_bytes)};
    std::array<KernelsBuffer, 2> inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      inputs[i] = {memory[i].data(), 0};
      copy_input(run, i, plain.input_image(i), static_cast<std::byte*>(memory[i].data()));
    }
    KernelsRun changed = run.raw();
    changed.inputs = inputs.data();
    changed.workspace = {memory[2].data(), 0};
    repairing.run(Run(changed));
  }

 private:
  // Copies an input through its prologue, a run of pixels at a time.
  void copy_input(const Run& run, size_t input, const ImageView& dense, std::byte* to) const {
    const Prologue prologue(layer_.problem, input, layer_.prologues[input], layer_.input_image(input));
    const DType real = compute_type(layer_.dtype);
    const BlockCopier unpack = BlockCopier::copying(real, layer_.dtype);
    const Tiling runs = Tiling::even(dense.extents[kWidth], tuning::kStagedBytes / dense.channels);
    const int64_t elements = runs.size * dense.channels;
    const ParallelLoop loop(layer_.threads, volume(dense.extents) / runs.extent * runs.count(),
                            2.0 * elements * size_of(real));
    const SpareMemory tiles(loop.workspace_bytes(elements * size_of(real)));
    loop.run([&](int64_t begin, int64_t end, int worker) {
      void* tile = ParallelLoop::workspace_of<void>(worker, tiles.data(), elements * size_of(real));
      for (int64_t item = begin; item < end; ++item) {
        int64_t rest = item;
        const Range pixels = runs.take(rest);
        const bool last = dense.channel_stride == 1;
        ImageBlock block{{0, 0, 0, pixels.begin},
                         0,
                         {{{dense.channels, kChannel, 1, last ? 1 : runs.size},
                           {pixels.size(), kWidth, 1, last ? dense.channels : 1}}}};
        for (size_t axis = kWidth; axis-- > 0;)
          block.origin[axis] = Tiling{dense.extents[axis], 1}.take(rest).begin;
        prologue.pack(run, block, tile);
        unpack(tile, to + block.offset_in(dense) * size_of(layer_.dtype), reversed(block.from(dense)));
      }
    });
  }

  Layer layer_;
  std::unique_ptr<Repairable> kernel_;
  MakeRepairable make_;
  Detection detection_;
};

}  // namespace

KernelPtr repairing(const Layer& layer, const MakeRepairable& make, Detection detection) {
  if (layer.has_plain_images()) return std::make_unique<Repairing>(layer, make(layer), detection);
  return std::make_unique<RepairingOnCopies>(layer, make(layer), make, detection);
}

}  // namespace kernels::cpu::dense
