#include "pool/transposed.hpp"

#include "platform/arena.hpp"
#include "pool/pipeline.hpp"
#include "tile/copy.hpp"

namespace kernels::cpu {
namespace {

// The same pass on one image of this many channels.
StageSpec across(StageSpec pass, int64_t channels) {
  pass.batch = {1, channels, 1};
  return pass;
}

class TransposedPool final : public Kernel {
 public:
  TransposedPool(const Problem& problem, const StageSpec& pass, int64_t planes, double plane_cycles)
      : batch_(pass.batch),
        slabs_{batch_.images, planes},
        sources_(sources_of(pass.windows)),
        targets_(targets_of(pass.windows)),
        mask_(problem.has_output(1) ? dtype_of(problem.output(1)) : DType::any),
        pipeline_(split_into_stages(across(pass, planes), 1), mask_, 1, 1),
        loop_(problem.threads(), slabs_.count(), tuning::kCostPerCycle * plane_cycles * planes) {
    const auto element_bytes = static_cast<int64_t>(size_of(problem.dtype()));
    worker_.reserve(static_cast<int64_t>(pipeline_.workspace_bytes()));
    source_at_ = worker_.reserve(planes * sources_ * element_bytes);
    result_at_ = worker_.reserve(planes * targets_ * element_bytes);
    mask_at_ =
        worker_.reserve(mask_ == DType::any ? 0 : planes * targets_ * static_cast<int64_t>(size_of(mask_)));
    workspace_bytes = loop_.workspace_bytes(worker_.bytes());
    detail = "vectors across " + std::to_string(planes) + " transposed planes";
  }

  void run(const Run& run) const override {
    const PoolOperands tensors{batch_.input(run, 0), batch_.output(run, 0), batch_.output(run, 1)};
    const int64_t planes = slabs_.size;
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      auto* const own = ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), worker_.bytes());
      const auto tile = [&](const PoolOperand& tensor, int64_t at, int64_t pixels) {
        return tensor.address == 0
                   ? tensor
                   : PoolOperand::of(own + at, tensor.dtype, PoolStrides::dense(planes, pixels));
      };
      const PoolOperands tiles{tile(tensors.source, source_at_, sources_),
                               tile(tensors.result, result_at_, targets_),
                               tile(tensors.mask, mask_at_, targets_)};
      for (int64_t slab = begin; slab < end; ++slab) {
        // A last slab that is short is filled up with the planes before it.
        const Range images = slabs_[slab];
        const int64_t first = images.end - planes;
        transposer(size_of(tensors.source.dtype))(batch_.start_of(tensors.source, first), own + source_at_,
                                                  {planes, sources_, {tensors.source.strides.image, planes}});
        pipeline_.run(tiles, {0, 1}, own, {}, slab != begin);
        for (const auto output : {&PoolOperands::result, &PoolOperands::mask}) {
          const PoolOperand& to = tensors.*output;
          if (to.address == 0) continue;
          transposer(size_of(to.dtype))(
              static_cast<const std::byte*>((tiles.*output).moved(images.begin - first).data()),
              batch_.start_of(to, images.begin), {targets_, images.size(), {planes, to.strides.image}});
        }
      }
    });
  }

 private:
  Batch batch_;
  Tiling slabs_;
  int64_t sources_, targets_;  // of a plane
  DType mask_;
  Pipeline pipeline_;
  ParallelLoop loop_;
  Arena worker_;
  int64_t source_at_, result_at_, mask_at_;
};

}  // namespace

KernelPtr make_transposed_pool(const Problem& problem, const StageSpec& pass,
                               const std::vector<StageSpec>& stages) {
  const Batch& batch = pass.batch;
  const int64_t lanes = machine().vector_bytes / std::max<int64_t>(size_of(pass.source), sizeof(float));
  const auto has_gaps = [&](const DLTensor& tensor) { return batch.strides_of(tensor).sample_gap != 0; };
  if (batch.channels > 1 || 2 * batch.images < lanes || problem.has_input(2) || !problem.has_output(0) ||
      std::ranges::any_of(pass.windows, &AxisWindows::fractional) || has_gaps(problem.input(0)) ||
      has_gaps(problem.output(0)))
    return nullptr;
  const double bytes =
      1.0 * (sources_of(pass.windows) + targets_of(pass.windows)) * size_of(pass.source) +
      (problem.has_output(1) ? 1.0 * targets_of(pass.windows) * size_of(dtype_of(problem.output(1))) : 0);
  if (bytes * lanes > tuning::resident_bytes()) return nullptr;
  const int64_t fitting = static_cast<int64_t>(tuning::transposed_pool_bytes() / bytes) / lanes * lanes;
  const int64_t planes = std::min(
      {batch.images, std::max(fitting, lanes), round_up(ceil_div(batch.images, problem.threads()), lanes)});
  if (planes == 1) return nullptr;
  const auto cycles_of = [](const std::vector<StageSpec>& specs) {
    double sum = 0;
    for (const StageSpec& spec : specs) sum += Stage::image_cycles(spec);
    return sum;
  };
  const double cycles =
      bytes * tuning::kTransposedByteCycles +
      (cycles_of(split_into_stages(across(pass, planes), 1)) + tuning::kTaskCycles) / planes;
  if (cycles > tuning::kMostTransposedPoolCost * cycles_of(stages)) return nullptr;
  return std::make_unique<TransposedPool>(problem, pass, planes, cycles);
}

}  // namespace kernels::cpu
