// Dtypes and layouts by name, as people type them.
#pragma once

#include <kernels/types.hpp>
#include <string_view>

namespace kernels::core {

// Each takes any letter case and the usual aliases, and refuses an unknown name with a suggestion.
DType dtype_named(std::string_view name);
Layout layout_named(std::string_view name);

}  // namespace kernels::core
