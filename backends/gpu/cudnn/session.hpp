// What cuDNN plans for and runs on.
#pragma once

#include <mutex>
#include <optional>
#include <string_view>

#include "cudnn/descriptor.hpp"
#include "device.hpp"

namespace kernels::gpu::cudnn {

class Session {
 public:
  // A device's own, which lasts as long as the process: its context may be gone before any destructor runs.
  static Session& of(int32_t device);
  // Plans for the card that cuDNN's JSON describes, with no device at hand. It cannot run the plans.
  explicit Session(std::string_view description);

  // Tells a descriptor of this type which card it is for.
  void attach(Descriptor& descriptor, cudnnBackendDescriptorType_t type) const;

  // Held while planning or running, since neither a handle nor a plan is safe on two threads.
  class Use {
   public:
    explicit Use(Session& session, void* stream = nullptr);

   private:
    std::optional<DeviceScope> scope_;
    std::unique_lock<std::mutex> lock_;
  };

  void execute(void* stream, const Descriptor& plan, const Descriptor& pointers);

 private:
  explicit Session(int32_t device);

  int32_t device_ = 0;
  cudnnHandle_t handle_ = nullptr;
  std::optional<Descriptor> description_;
  std::mutex mutex_;
};

}  // namespace kernels::gpu::cudnn
