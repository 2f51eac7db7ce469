#include "conformance/dirty_memory.hpp"

#include <malloc.h>

#include <cstring>
#include "conformance/numbers.hpp"

namespace kernels::conformance {
namespace {

constexpr int kGarbage = 0xFF;
// malloc fills with the complement of the setting's low byte, and a setting of 0 turns that off.
constexpr int kPerturbation = 0x100 | (kGarbage ^ 0xFF);

}  // namespace

DirtyMemory::DirtyMemory(Runtime source)
    : source_(std::move(source)),
      allocator_{this,
                 [](void* self, DLDevice device, size_t bytes, void* stream) {
                   return static_cast<DirtyMemory*>(self)->allocate(device, bytes, stream);
                 },
                 [](void* self, DLDevice, void* data, void*) {
                   static_cast<DirtyMemory*>(self)->deallocate(data);
                 }} {
  mallopt(M_PERTURB, kPerturbation);
}

DirtyMemory::~DirtyMemory() { mallopt(M_PERTURB, 0); }

void* DirtyMemory::allocate(DLDevice device, size_t bytes, void* stream) try {
  const Shape shape{static_cast<int64_t>(bytes)};
  const Tensor block = source_.empty(shape, DType::uint8, device, Layout::NCHW, stream);
  if (device.device_type == kDLCPU) {
    std::memset(block.data(), kGarbage, bytes);
  } else {
    Bytes garbage(bytes, std::byte{kGarbage});
    source_.copy(Tensor(garbage.data(), DType::uint8, shape), block, stream);
  }
  const std::lock_guard lock(mutex_);
  return blocks_.emplace(block.dlpack().data, block).first->first;
} catch (const std::exception&) {
  return nullptr;
}

void DirtyMemory::deallocate(void* data) {
  const std::lock_guard lock(mutex_);
  blocks_.erase(data);
}

}  // namespace kernels::conformance
