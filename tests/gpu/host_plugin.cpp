// The backend "gpu_on_host": the GPU's functors and launch arithmetic, with a loop for a launcher.
// It shows nothing of streams, of real concurrency, or of speed.
#include "host_plugin.hpp"
#include "host_grid.hpp"
#include "registrations.hpp"
#include "test_backend.hpp"

namespace kernels::gpu {

int64_t largest_narrow_size() { return std::getenv(kAlwaysWideVariable) ? 0 : kLargestNarrowSize; }

void fill_zero(const Queue&, void* data, size_t bytes) { std::memset(data, 0, bytes); }

bool is_capturing(const Queue&) { return false; }

void launch_blocks(const Queue& queue, const void* kernel, uint32_t blocks, uint32_t /*threads*/,
                   void** arguments) {
  if (blocks == 0) throw Error(KERNELS_FAILED, "CUDA would refuse an empty grid");
  run_grid(*static_cast<const HostKernel*>(kernel), arguments[0], *static_cast<int64_t*>(arguments[1]),
           blocks, queue.device == kSampledDevice ? std::min(blocks, kSampledBlocks) : blocks);
}

namespace {

// A copy of a tensor's bytes in a heap block of their own, at the same alignment. The conformance library
// puts guard bytes around its tensors, and would hide a stray read of those from AddressSanitizer.
class Isolated {
 public:
  Isolated(const DLTensor& tensor, KernelsBuffer& buffer) {
    const int64_t element = tensor.dtype.bits / 8;
    int64_t below = 0;
    bytes_ = element;
    for (int i = 0; i < tensor.ndim; ++i) {
      const int64_t reach = (tensor.shape[i] - 1) * tensor.strides[i] * element;
      below += std::max<int64_t>(-reach, 0);
      bytes_ += std::abs(reach);
    }
    original_ = static_cast<char*>(kernels_address(buffer)) - below;
    const size_t lead = reinterpret_cast<uintptr_t>(original_) % 16;
    block_.resize(lead + bytes_);
    std::memcpy(&block_[lead], original_, bytes_);
    buffer = {&block_[lead + below], 0};
  }

  void copy_back() const { std::memcpy(original_, &block_[block_.size() - bytes_], bytes_); }

 private:
  char* original_;
  size_t bytes_;
  std::vector<char> block_;
};

const std::vector<KernelsKernel> kKernels = own_kernels(kHostBackend).kernels;

KernelsStatus run_isolated(const KernelsKernel& kernel, const void* state, KernelsRun run,
                           KernelsMessage* why) {
  const KernelsProblem& problem = *run.problem;
  if (problem.device.device_id == kSampledDevice) return kernel.run(state, &run, why);
  const auto isolate = [](const DLTensor* const* tensors, std::vector<KernelsBuffer>& buffers) {
    std::vector<Isolated> copies;
    for (size_t i = 0; i < buffers.size(); ++i) {
      // A filter that the kernel keeps has no buffer.
      if (tensors[i] != nullptr && buffers[i].data != nullptr) copies.emplace_back(*tensors[i], buffers[i]);
    }
    return copies;
  };
  std::vector<KernelsBuffer> inputs(run.inputs, run.inputs + problem.num_inputs);
  std::vector<KernelsBuffer> outputs(run.outputs, run.outputs + problem.num_outputs);
  const auto read = isolate(problem.inputs, inputs);
  const auto written = isolate(problem.outputs, outputs);
  run.inputs = inputs.data();
  run.outputs = outputs.data();
  const KernelsStatus status = kernel.run(state, &run, why);
  for (const Isolated& output : written) output.copy_back();
  return status;
}

// A registration's `run` has no context, so each index needs a function of its own.
template <size_t... index>
std::vector<KernelsKernel> isolated_kernels(std::index_sequence<index...>) {
  const std::array runs{+[](const void* state, const KernelsRun* run, KernelsMessage* why) {
    return run_isolated(kKernels[index], state, *run, why);
  }...};
  std::vector<KernelsKernel> kernels = kKernels;
  for (size_t i = 0; i < kernels.size(); ++i) kernels[i].run = runs.at(i);
  return kernels;
}

}  // namespace
}  // namespace kernels::gpu

const KernelsPlugin* kernels_plugin() {
  using namespace kernels::gpu;
  static constexpr KernelsBackend backend = test_backend(kHostBackend);
  static const auto kernels = isolated_kernels(std::make_index_sequence<64>());
  static const KernelsPlugin table = kernels::plugin::table(backend.name, "0", kernels, {&backend, 1});
  return &table;
}
