// CUDA's order of work: each stream is a queue, which runs only when something waits for it. So work that
// goes to the wrong stream, or a result that is read too early, gives wrong values.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <deque>
#include <functional>
#include <list>
#include <vector>

// cudaGraph_t and cudaStream_t point to these. A graph is its own executable form.
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  bool invalidated = false;
};

struct CUstream_st {
  struct Entry {
    uint64_t sequence;
    std::function<void()> work;
  };

  int device = 0;
  bool is_legacy = false;
  bool is_blocking = true;  // it and the legacy stream wait for each other
  std::deque<Entry> queue;
  CUgraph_st* capture = nullptr;
};

namespace kernels::gpu::stand_in {

inline constexpr int kDevices = 2;

class Streams {
 public:
  Streams() {
    for (int device = 0; device < kDevices; ++device)
      legacy_[device] = &all_.emplace_back(CUstream_st{device, true});
  }

  cudaStream_t create(int device, bool is_blocking) {
    return &all_.emplace_back(CUstream_st{device, false, is_blocking});
  }

  // Null unless the handle is a live stream, or stands for the device's legacy one.
  cudaStream_t find(cudaStream_t handle, int device) {
    if (handle == nullptr || handle == cudaStreamLegacy) return legacy_.at(device);
    for (CUstream_st& stream : all_) {
      if (&stream == handle) return handle;
    }
    return nullptr;
  }

  void destroy(cudaStream_t stream) {
    finish(*stream);
    all_.remove_if([&](const CUstream_st& other) { return &other == stream; });
  }

  void enqueue(CUstream_st& stream, std::function<void()> work) {
    if (stream.capture != nullptr) return stream.capture->work.push_back(std::move(work));
    stream.queue.push_back({++sequence_, std::move(work)});
  }

  // Runs what the stream got before this point, and what that waits for.
  void finish(CUstream_st& stream, uint64_t before = UINT64_MAX) {
    while (!stream.queue.empty() && stream.queue.front().sequence < before) {
      for (CUstream_st& other : all_) {
        if (other.device == stream.device && other.is_legacy != stream.is_legacy && other.is_blocking &&
            stream.is_blocking) {
          finish(other, stream.queue.front().sequence);
        }
      }
      stream.queue.front().work();
      stream.queue.pop_front();
    }
  }

  void finish_device(int device) {
    for (CUstream_st& stream : all_) {
      if (stream.device == device) finish(stream);
    }
  }

  // For a call that CUDA forbids during a capture. Returns whether one is under way, which it then spoils.
  bool interrupt_captures() {
    bool found = false;
    for (CUstream_st& stream : all_) {
      if (stream.capture != nullptr) found = stream.capture->invalidated = true;
    }
    return found;
  }

 private:
  std::list<CUstream_st> all_;
  std::array<cudaStream_t, kDevices> legacy_{};
  uint64_t sequence_ = 0;
};

}  // namespace kernels::gpu::stand_in
