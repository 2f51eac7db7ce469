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

void Session::execute(void* stream, const Descriptor& plan, const Descriptor& pointers) {
  const std::scoped_lock lock(runner_.mutex);
  check(library().set_stream(runner_.raw, static_cast<cudaStream_t>(stream)), "setting the stream");
  check(library().execute(runner_.raw, plan.raw(), pointers.raw()), "running a convolution");
}

}  // namespace kernels::gpu::cudnn
