#include "cudnn/session.hpp"

#include <map>

namespace kernels::gpu::cudnn {

Session& Session::of(int32_t device) {
  static std::mutex mutex;
  static auto& sessions = *new std::map<int32_t, Session*>;
  const DeviceScope scope(device);
  const std::scoped_lock lock(mutex);
  Session*& session = sessions[device];
  if (session == nullptr) session = new Session(device);
  return *session;
}

Session::Session(int32_t device) : device_(device) {
  check(library().create_handle(&handle_), "creating a handle");
}

Session::Session(std::string_view description) : description_(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR) {
  description_
      ->set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, description.data(),
            description.size())
      .finalize("reading a device's description");
}

// With a device, this takes the handle, as NVIDIA's frontend and PyTorch do.
void Session::attach(Descriptor& descriptor, cudnnBackendDescriptorType_t type) const {
  if (type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
    if (handle_) descriptor.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, &handle_);
  } else if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    if (description_) descriptor.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *description_);
  } else if (description_) {
    descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *description_);
  } else {
    descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE, &handle_);
  }
}

Session::Use::Use(Session& session, void* stream) {
  // The scope comes first: it refuses a forked child, which may have inherited the mutex locked.
  if (session.handle_) scope_.emplace(session.device_);
  lock_ = std::unique_lock(session.mutex_);
  if (!session.handle_) return;
  // For planning too, since the handle's last stream may have been destroyed.
  check(library().set_stream(session.handle_, static_cast<cudaStream_t>(stream)), "setting the stream");
}

void Session::execute(void* stream, const Descriptor& plan, const Descriptor& pointers) {
  const Use use(*this, stream);
  check(library().execute(handle_, plan.raw(), pointers.raw()), "running a convolution");
}

}  // namespace kernels::gpu::cudnn
