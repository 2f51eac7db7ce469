// Logging to stderr, at the level in KERNELS_LOG.
#pragma once

#include <kernels/plugin.h>

#include <string_view>

namespace kernels::core {

bool logs(KernelsLogLevel level);
// One line: control characters are escaped.
void log(KernelsLogLevel level, std::string_view text, std::string_view prefix = {}) noexcept;

}  // namespace kernels::core
