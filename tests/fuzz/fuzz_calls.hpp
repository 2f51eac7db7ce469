#pragma once

#include <cstdint>
#include <span>

namespace kernels::testing {

// Makes the C call that `bytes` describe. Says whether it was accepted and ran; throws what it finds wrong.
bool fuzz_call(std::span<const uint8_t> bytes);

}  // namespace kernels::testing
