#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {

int thread_count() {
  uint32_t threads = 1;
  shim.get_num_threads(&threads);
  return static_cast<int>(std::min<uint32_t>(threads, KERNELS_MAX_THREADS));
}

const KernelsThreadPool kThreadPool{nullptr, [](void*, size_t tasks, KernelsTask task, void* argument) {
                                      std::pair job(task, argument);
                                      const auto run_range = [](int64_t begin, int64_t end, void* shared) {
                                        const auto [body, its_argument] =
                                            *static_cast<decltype(job)*>(shared);
                                        for (int64_t i = begin; i < end; ++i) body(its_argument, i);
                                      };
                                      shim.parallel_for(0, static_cast<int64_t>(tasks), 1, run_range, &job);
                                    }};

Call::Call(const Settings& settings, const char* op, const Views& inputs, AttrList attrs)
    : device_(inputs[0].device),
      options_{.struct_size = sizeof options_,
               .threads = thread_count(),
               .allow_tf32 = device_.device_type == kDLCUDA && cudnn_may_use_tf32(),
               .allow_nondeterministic = device_.device_type == kDLCUDA && !cudnn_must_be_deterministic(),
               // PyTorch lets cuDNN use its Winograd engines.
               .allow_winograd = settings.allow_winograd || device_.device_type == kDLCUDA},
      call_(settings.runtime, options_, op, inputs, attrs) {}

void Call::run(const Views& outputs) {
  const size_t bytes = call_.bind(outputs);
  if (device_.device_type == kDLCPU) return call_.run();

  KernelsRunOptions options{sizeof options};
  require(shim.get_current_cuda_stream != nullptr &&
              shim.get_current_cuda_stream(device_.device_id, &options.stream) == 0,
          "PyTorch gave no CUDA stream");
  // PyTorch's cache may hold all of the device's memory.
  const Tensor workspace =
      bytes == 0 ? Tensor() : Tensor({static_cast<int64_t>(bytes)}, {1}, DType::uint8, device_);
  options.workspace = {workspace.data, 0};
  options.workspace_bytes = bytes;
  call_.run(options);
}

}  // namespace kernels::pytorch
