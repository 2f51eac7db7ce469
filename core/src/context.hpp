// The part of a runtime that its plans and tensors share, and keep alive.
#pragma once

#include <atomic>

#include "core/src/plugin.hpp"

namespace kernels::core {

class Context {
 public:
  explicit Context(const KernelsRuntimeOptions& options);

  // From the caller's allocator, or else the backend's. Throws KERNELS_OUT_OF_MEMORY.
  void* allocate(const Backend& backend, DLDevice device, size_t bytes, void* stream) const;
  void deallocate(const Backend& backend, DLDevice device, void* data, void* stream) const noexcept;
  bool allocator_serves(DLDevice device) const {
    return allocator_ &&
           (allocator_serves_ == nullptr || allocator_serves_(allocator_->context, device) != 0);
  }

  // The runtime's lent pool, or null; and its number of threads, or 0.
  const KernelsThreadPool* thread_pool() const { return thread_pool_ ? &*thread_pool_ : nullptr; }
  int32_t lent_threads() const { return lent_threads_; }

  void seed(uint64_t value) { random_state_ = value; }
  // Uniform in (0, 1).
  float draw_u();

  using TraceFunction = void (*)(void*, const KernelsTrace*);
  void set_trace(TraceFunction function, void* context);
  bool tracing() const { return tracing_.load(std::memory_order_relaxed); }
  void trace(const KernelsTrace& event) const;

 private:
  std::optional<KernelsAllocator> allocator_;
  decltype(KernelsRuntimeOptions::allocator_serves) allocator_serves_;
  std::optional<KernelsThreadPool> thread_pool_;
  int32_t lent_threads_;
  std::atomic<uint64_t> random_state_;
  std::atomic<bool> tracing_;
  std::pair<TraceFunction, void*> trace_{};  // under the log lock
};

// Memory that is given back, in stream order, when this is destroyed.
class Allocation {
 public:
  Allocation(const Context& context, const Backend& backend, DLDevice device, size_t bytes, void* stream)
      : context_(context),
        backend_(backend),
        device_(device),
        stream_(stream),
        data_(context.allocate(backend, device, bytes, stream)) {}
  ~Allocation() { context_.deallocate(backend_, device_, data_, stream_); }
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;

  void* data() const { return data_; }

 private:
  const Context& context_;
  const Backend& backend_;
  DLDevice device_;
  void* stream_;
  void* data_;
};

// Memory that outlasts a run, such as a packed filter. Its contents may come from any stream, and runs on any
// may use it, so making and freeing it both wait for the device.
class Block {
 public:
  // `fill` writes it, on the default stream.
  Block(std::shared_ptr<Context> owner, const Backend& backend, DLDevice device, size_t bytes,
        const std::function<void(void*)>& fill);
  ~Block();
  Block(const Block&) = delete;
  Block& operator=(const Block&) = delete;

  void* data() const { return memory_.data(); }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<Context> context_;
  const Backend& backend_;
  DLDevice device_;
  Allocation memory_;
  size_t bytes_;
};

}  // namespace kernels::core
