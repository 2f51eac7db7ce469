// What cuDNN plans for and runs on.
#pragma once

#include <mutex>

#include "common/device.hpp"
#include "cudnn/descriptor.hpp"

namespace kernels::gpu::cudnn {

class Session {
 public:
  // A device's own, which lasts as long as the process: its context may be gone before any destructor runs.
  static Session& of(int32_t device);

  int32_t device() const { return device_; }

  // Names this device in a graph or a plan, by the handle, as NVIDIA's frontend and PyTorch do.
  void attach(Descriptor& descriptor, cudnnBackendAttributeName_t name) const {
    descriptor.set(name, CUDNN_TYPE_HANDLE, &handle_);
  }

  // Held while planning or running, since neither a handle nor a plan is safe on two threads.
  class Use {
   public:
    explicit Use(Session& session, void* stream = nullptr);

   private:
    // The scope comes first: it refuses a forked child, which may have inherited the mutex locked.
    DeviceScope scope_;
    std::unique_lock<std::mutex> lock_;
  };

  void execute(void* stream, const Descriptor& plan, const Descriptor& pointers);

 private:
  explicit Session(int32_t device);

  int32_t device_ = 0;
  cudnnHandle_t handle_ = nullptr;
  std::mutex mutex_;
};

}  // namespace kernels::gpu::cudnn
