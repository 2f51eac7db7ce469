// The library's locks. They are process-wide so that fork() can take them all, and the child finds them free.
#pragma once

#include <mutex>

namespace kernels::core {

// In locking order. Only `loader` is held while a plugin's code runs.
struct Locks {
  std::recursive_mutex loader;  // the loaded libraries, and changes to a runtime's registry
  std::mutex cache;             // the plan cache, and the copies of shared filters
  std::mutex log;               // the logger, and each runtime's trace callback
};

Locks& locks();

}  // namespace kernels::core
