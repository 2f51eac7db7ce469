#include "conformance/buffer.hpp"

#include <kernels/plugin.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace kernels::conformance {
namespace {

constexpr size_t kGuardBytes = 1024;

Tensor bytes_at(void* data, size_t size, std::shared_ptr<void> owner = nullptr) {
  return {data, DType::uint8, {static_cast<int64_t>(size)}, {}, kHost, 0, std::move(owner)};
}

// Whole pages, between two that fault.
Tensor fenced_pages(size_t at_least) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t size = (at_least / page + 1) * page;
  void* mapping = mmap(nullptr, size + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::bad_alloc();
  const std::shared_ptr<void> owner(mapping, [=](void* all) { munmap(all, size + 2 * page); });
  void* usable = static_cast<std::byte*>(mapping) + page;
  if (mprotect(usable, size, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  return bytes_at(usable, size, owner);
}

}  // namespace

Buffer::Buffer(const Site& site, const Bytes& contents, size_t misalignment)
    : site_(site), lead_(kGuardBytes + misalignment), size_(contents.size()) {
  const size_t guarded_size = lead_ + size_ + kGuardBytes + KERNELS_WORKSPACE_ALIGNMENT;
  const bool on_host = site.device.device_type == kDLCPU;
  if (on_host && site.placement != Placement::guarded) {
    memory_ = fenced_pages(guarded_size);
    lead_ = site.placement == Placement::after_fault ? 0 : memory_.size() - size_;
  } else {
    memory_ = site.runtime.empty({static_cast<int64_t>(guarded_size)}, DType::uint8, site.device,
                                 Layout::NCHW, site.stream);
    lead_ +=
        (0 - reinterpret_cast<uintptr_t>(on_host ? memory_.data() : nullptr)) % KERNELS_WORKSPACE_ALIGNMENT;
  }
  Bytes staging(on_host ? 0 : guarded_size);
  std::byte* image = on_host ? memory_.data<std::byte>() : staging.data();
  std::memset(image, static_cast<int>(site.filler), memory_.size());
  std::ranges::copy(contents, image + lead_);
  if (!on_host) site.runtime.copy(bytes_at(image, guarded_size), memory_, site.stream);
}

void Buffer::overwrite() const {
  Bytes garbage(memory_.size(), site_.filler);
  site_.runtime.copy(bytes_at(garbage.data(), garbage.size()), memory_, site_.stream);
}

Bytes Buffer::read(const std::string& name) const {
  const bool on_host = site_.device.device_type == kDLCPU;
  Bytes staging(on_host ? 0 : memory_.size());
  if (!on_host) site_.runtime.copy(memory_, bytes_at(staging.data(), staging.size()), site_.stream);
  const std::byte* image = on_host ? memory_.data<std::byte>() : staging.data();
  const std::byte* begin = image + lead_;
  const std::byte* end = begin + size_;
  const auto is_changed = [&](std::byte byte) { return byte != site_.filler; };
  if (const std::byte* at = std::find_if(image, begin, is_changed); at != begin) {
    throw Finding("overrun: a write " + std::to_string(begin - at) + " bytes before " + name);
  }
  if (const std::byte* at = std::find_if(end, image + memory_.size(), is_changed);
      at != image + memory_.size()) {
    throw Finding("overrun: a write " + std::to_string(at - end) + " bytes past the end of " + name);
  }
  return {begin, end};
}

}  // namespace kernels::conformance
