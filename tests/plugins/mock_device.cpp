#include "mock_device.hpp"

#include <cmath>

namespace kernels::test {
namespace {

void enqueue(void* stream, std::function<void()> work) {
  mock_device().streams.at(stream).push_back(std::move(work));
}

KernelsStatus copy(int32_t /*device*/, KernelsCopyKind kind, KernelsBuffer to, KernelsBuffer from,
                   size_t bytes, void* stream, KernelsMessage* /*why*/) {
  enqueue(stream, [=] {
    const auto element = [](KernelsBuffer buffer, bool on_host, int64_t i) -> float& {
      return on_host ? static_cast<float*>(kernels_address(buffer))[i] : mock_device().at(buffer, i);
    };
    for (size_t i = 0; i < bytes / sizeof(float); ++i) {
      element(to, kind == KERNELS_DEVICE_TO_HOST, i) = element(from, kind == KERNELS_HOST_TO_DEVICE, i);
    }
  });
  if (kind != KERNELS_DEVICE_TO_DEVICE) mock_device().finish(stream);
  return KERNELS_OK;
}

KernelsBackend mock_backend() {
  using Status = KernelsStatus;
  KernelsBackend backend = plugin::backend("mock");
  backend.device_type = kMock.device_type;
  backend.allocate = [](int32_t, size_t bytes, void*, void** data, KernelsMessage* why) -> Status {
    if (bytes > 1'000'000) return kernels_fail(why, KERNELS_OUT_OF_MEMORY, "the card is full");
    ++mock_device().allocations;
    *data = mock_device().allocate(bytes);
    return KERNELS_OK;
  };
  backend.deallocate = [](int32_t, void* data, void* stream) { mock_device().deallocate(data, stream); };
  backend.copy = copy;
  backend.fill_zero = [](int32_t, KernelsBuffer to, size_t bytes, void* stream, KernelsMessage*) -> Status {
    enqueue(stream, [=] {
      for (size_t i = 0; i < bytes / sizeof(float); ++i) mock_device().at(to, i) = 0;
    });
    return KERNELS_OK;
  };
  backend.synchronize = [](int32_t, void* stream, KernelsMessage*) -> Status {
    mock_device().finish(stream);
    return KERNELS_OK;
  };
  backend.create_stream = [](int32_t, void** stream, KernelsMessage*) -> Status {
    *stream = reinterpret_cast<void*>(++mock_device().handles);
    mock_device().streams[*stream] = {};
    return KERNELS_OK;
  };
  backend.destroy_stream = [](int32_t, void* stream) {
    mock_device().finish(stream);
    mock_device().streams.erase(stream);
  };
  return backend;
}

struct Add {
  explicit Add(const plugin::Problem& /*problem*/) {}
  void run(const plugin::Run& run) const {
    const int64_t count = plugin::element_count(run.problem().output(0));
    enqueue(run.stream(),
            [count, a = run.raw().inputs[0], b = run.raw().inputs[1], out = run.raw().outputs[0]] {
              for (int64_t i = 0; i < count; ++i) {
                mock_device().at(out, i) = mock_device().at(a, i) + mock_device().at(b, i);
              }
            });
  }
};

struct StridedCopy {
  Tensor from;
  Tensor to;

  explicit StridedCopy(const plugin::Problem& problem) : from(problem.input(0)), to(problem.output(0)) {}
  void run(const plugin::Run& run) const {
    enqueue(run.stream(), [*this, x = run.raw().inputs[0], out = run.raw().outputs[0]] {
      std::vector<float> values;
      for_each_offset(from, [&](int64_t offset) { values.push_back(mock_device().at(x, offset)); });
      auto next = values.begin();
      for_each_offset(to, [&](int64_t offset) { mock_device().at(out, offset) = *next++; });
    });
  }
};

}  // namespace

void for_each_offset(const Tensor& view, const std::function<void(int64_t)>& visit) {
  for (int64_t i = 0; i < view.size(); ++i) {
    int64_t offset = 0;
    int64_t rest = i;
    for (size_t axis = view.shape().size(); axis-- > 0; rest /= view.shape()[axis]) {
      offset += rest % view.shape()[axis] * view.strides()[axis];
    }
    visit(offset);
  }
}

void* MockDevice::allocate(size_t bytes) {
  void* handle = reinterpret_cast<void*>(++handles);
  buffers[handle].resize(bytes / sizeof(float), NAN);
  return handle;
}

void MockDevice::deallocate(void* handle, void* stream) {
  enqueue(stream, [this, handle] { buffers.erase(handle); });
}

float& MockDevice::at(KernelsBuffer buffer, int64_t offset) {
  return buffers.at(buffer.data).at(buffer.byte_offset / sizeof(float) + offset);
}

void MockDevice::finish(void* stream) {
  for (const auto& work : std::exchange(streams.at(stream), {})) work();
}

MockDevice& mock_device() {
  static MockDevice device;
  return device;
}

KernelsPlugin mock_plugin(bool strided_copy) {
  mock_device() = {};
  std::vector kernels{plugin::kernel<Add>("mock.add", "add", "mock", Layout::NCHW, {DType::float32})};
  if (strided_copy) {
    kernels.push_back(plugin::kernel<StridedCopy>("mock.copy", "strided_copy", "mock", Layout::ALL_LAYOUT,
                                                  {DType::float32}));
  }
  return table_of("mock", kernels, {mock_backend()});
}

}  // namespace kernels::test
