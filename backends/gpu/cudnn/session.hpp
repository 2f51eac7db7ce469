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

  // Names this device in a graph or a plan, by a handle, as NVIDIA's frontend and PyTorch do.
  void attach(Descriptor& descriptor, cudnnBackendAttributeName_t name) const {
    descriptor.set(name, CUDNN_TYPE_HANDLE, &planner_.raw);
  }

  // Held while planning.
  class Planning {
   public:
    explicit Planning(Session& session) : scope_(session.device_), lock_(session.planner_.mutex) {}

   private:
    // The scope comes first: it refuses a forked child, which may have inherited the mutex locked.
    DeviceScope scope_;
    std::scoped_lock<std::mutex> lock_;
  };

  // The caller has made this device current.
  void execute(void* stream, const Descriptor& plan, const Descriptor& pointers);

 private:
  // Neither a handle nor a plan is safe on two threads.
  struct Handle {
    Handle() { check(library().create_handle(&raw), "creating a handle"); }

    cudnnHandle_t raw = nullptr;
    std::mutex mutex;
  };

  explicit Session(int32_t device) : device_(device) {}

  int32_t device_;
  // Planning can take seconds, and runs on other threads must not wait for it.
  Handle planner_;
  Handle runner_;
};

}  // namespace kernels::gpu::cudnn
