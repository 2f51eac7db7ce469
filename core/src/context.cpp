#include "core/src/context.hpp"

#include <random>

#include "core/src/locks.hpp"
#include "core/src/log.hpp"
#include "core/src/status.hpp"
#include "core/src/threads.hpp"

namespace kernels::core {

Context::Context(const KernelsRuntimeOptions& options)
    : allocator_serves_(options.allocator_serves),
      lent_threads_(options.lent_threads),
      random_state_(std::random_device()()),
      tracing_(logs(KERNELS_LOG_DEBUG)) {
  check_threads(lent_threads_, "lent_threads");
  if (options.thread_pool != nullptr) thread_pool_ = *checked_pool(options.thread_pool, lent_threads_ != 0);
  const KernelsAllocator* allocator = options.allocator;
  if (allocator == nullptr && allocator_serves_ != nullptr)
    refuse("allocator_serves is given, but no allocator");
  if (allocator == nullptr) return;
  if (allocator->allocate == nullptr || allocator->deallocate == nullptr) {
    refuse("the allocator has a null function");
  }
  allocator_ = *allocator;
}

void* Context::allocate(const Backend& backend, DLDevice device, size_t bytes, void* stream) const {
  void* data = nullptr;
  bytes = std::max<size_t>(bytes, 1);
  in_context([&] { return cat("allocating ", bytes, " bytes on ", device); },
             [&] {
               if (allocator_serves(device)) {
                 data = allocator_->allocate(allocator_->context, device, bytes, stream);
               } else {
                 call_plugin([&](KernelsMessage* why) {
                   return backend.allocate(device.device_id, bytes, stream, &data, why);
                 });
               }
               if (data == nullptr) fail(KERNELS_OUT_OF_MEMORY, "out of memory");
             });
  return data;
}

void Context::deallocate(const Backend& backend, DLDevice device, void* data, void* stream) const noexcept {
  call_plugin_quietly([&] {
    if (allocator_serves(device)) return allocator_->deallocate(allocator_->context, device, data, stream);
    backend.deallocate(device.device_id, data, stream);
  });
}

float Context::draw_u() {
  // SplitMix64, whose state is a counter: threads draw without a lock.
  constexpr uint64_t kStep = 0x9e3779b97f4a7c15;
  uint64_t bits = random_state_.fetch_add(kStep, std::memory_order_relaxed) + kStep;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
  return static_cast<float>(bits >> 40U | 1U) * 0x1p-24F;
}

void Context::set_trace(TraceFunction function, void* context) {
  const bool logging = logs(KERNELS_LOG_DEBUG);
  const std::lock_guard lock(locks().log);
  trace_ = {function, context};
  tracing_ = function != nullptr || logging;
}

void Context::trace(const KernelsTrace& event) const {
  std::unique_lock lock(locks().log);
  const auto [function, context] = trace_;
  lock.unlock();
  if (function != nullptr) function(context, &event);
  if (!logs(KERNELS_LOG_DEBUG)) return;
  log(KERNELS_LOG_DEBUG, cat(event.call, " on ", event.backend, ": ", event.kernels,
                             event.status == KERNELS_OK ? "; " : "; failed after ",
                             static_cast<double>(static_cast<int64_t>(event.seconds * 1e7)) / 10, " us"));
}

Block::Block(std::shared_ptr<Context> owner, const Backend& backend, DLDevice device, size_t bytes,
             const std::function<void(void*)>& fill)
    : context_(std::move(owner)),
      backend_(backend),
      device_(device),
      memory_(*context_, backend, device, bytes, nullptr),
      bytes_(bytes) {
  backend.wait_for_device(device);
  fill(data());
  backend.wait_for_device(device);
}

Block::~Block() {
  call_plugin_quietly([&] { backend_.wait_for_device(device_); });
}

}  // namespace kernels::core
