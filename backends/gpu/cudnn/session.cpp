#include "cudnn/session.hpp"

#include <map>

namespace kernels::gpu::cudnn {

Session& Session::of(int32_t device) {
  static std::mutex mutex;
  static auto& sessions = *new std::map<int32_t, Session*>;
  library();
  const DeviceScope scope(device);
  const std::scoped_lock lock(mutex);
  Session*& session = sessions[device];
  if (session == nullptr) session = new Session(device);
  return *session;
}

Session::Session(int32_t device) : device_(device) {
  check(library().create_handle(&handle_), "creating a handle");
}

Session::Use::Use(Session& session, void* stream) : scope_(session.device_), lock_(session.mutex_) {
  // For planning too, since the handle's last stream may have been destroyed.
  check(library().set_stream(session.handle_, static_cast<cudaStream_t>(stream)), "setting the stream");
}

void Session::execute(void* stream, const Descriptor& plan, const Descriptor& pointers) {
  const Use use(*this, stream);
  check(library().execute(handle_, plan.raw(), pointers.raw()), "running a convolution");
}

}  // namespace kernels::gpu::cudnn
