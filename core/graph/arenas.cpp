#include "core/graph/arenas.hpp"

#include <algorithm>

#include "core/src/locks.hpp"

namespace kernels::graph {

Arenas::Lease::Lease(Arenas& arenas, const Targets& targets, const std::vector<int64_t>& bytes, void* stream)
    : starts(bytes.size()), arenas_(arenas) {
  for (size_t device = 0; device < bytes.size(); ++device) {
    if (bytes[device] == 0) continue;
    const core::Backend& backend = targets.backend_of(device);
    // An arena passes to another stream only if the backend can wait for the one before.
    const bool can_wait = backend.on_host() || backend.synchronize_device != nullptr;
    const auto is_there = [&](const Arena& arena) {
      return arena.device == device && (can_wait || arena.stream == stream);
    };
    const auto is_ours = [&](const Arena& arena) {
      return is_there(arena) && arena.stream == stream && arena.thread == std::this_thread::get_id();
    };
    {
      const std::lock_guard lock(core::locks().cache);
      auto found = std::ranges::find_if(arenas.idle_, is_ours);
      if (found == arenas.idle_.end()) found = std::ranges::find_if(arenas.idle_, is_there);
      if (found != arenas.idle_.end()) taken_.splice(taken_.end(), arenas.idle_, found);
    }
    if (taken_.empty() || !is_there(taken_.back())) taken_.push_back({device});
    Arena& arena = taken_.back();
    const auto needed = static_cast<size_t>(bytes[device] + KERNELS_WORKSPACE_ALIGNMENT - 1);
    if (!arena.block || arena.block->bytes() < needed) {
      if (arena.block)
        core::call_plugin([&](KernelsMessage* why) {
          return backend.synchronize(targets.devices[device].id.device_id, stream, why);
        });
      arena.block = nullptr;
      arena.block = targets.allocate(device, needed, [](void*) {});
    } else if (!is_ours(arena)) {
      backend.wait_for_device(targets.devices[device].id);
    }
    std::tie(arena.stream, arena.thread) = std::pair(stream, std::this_thread::get_id());
    const uintptr_t address = backend.has_addresses() ? reinterpret_cast<uintptr_t>(arena.block->data()) : 0;
    starts[device] = {arena.block->data(), (0 - address) % KERNELS_WORKSPACE_ALIGNMENT};
  }
}

Arenas::Lease::~Lease() {
  const std::lock_guard lock(core::locks().cache);
  arenas_.idle_.splice(arenas_.idle_.begin(), taken_);
}

size_t Arenas::idle_bytes() const {
  const std::lock_guard lock(core::locks().cache);
  size_t bytes = 0;
  for (const Arena& arena : idle_) bytes += arena.block->bytes();
  return bytes;
}

}  // namespace kernels::graph
