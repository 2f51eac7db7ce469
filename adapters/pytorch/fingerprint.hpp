// Tells whether weights have changed, where PyTorch cannot: a write through `.data` leaves no other trace.
#pragma once

#include <cstdint>
#include <span>

namespace kernels::pytorch {

// A hash of all the bytes of some blocks of memory, computed on PyTorch's threads.
uint64_t fingerprint(std::span<const std::span<const std::byte>> blocks);

}  // namespace kernels::pytorch
