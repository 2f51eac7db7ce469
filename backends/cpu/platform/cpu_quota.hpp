// The CPU quota of this process's control groups, as `docker run --cpus` and Kubernetes limits set it.
#pragma once

#include <optional>
#include <string>

namespace kernels::cpu {

// The smallest quota of the process's group and its visible ancestors, in cgroup v1 or v2, as a number of
// CPUs rounded up. Empty if there is none, or none can be read. `root` is put before each absolute path.
std::optional<int> cpu_quota(const std::string& root = "");

}  // namespace kernels::cpu
