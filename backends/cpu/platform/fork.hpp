// Keeps OpenMP usable on both sides of a fork.
#pragma once

namespace kernels::cpu {

// GNU OpenMP hangs in a forked child whose parent had a pool, so this stops the forking thread's pool before
// each fork. LLVM's and Intel's runtimes have fork handlers of their own, and are left to them.
void make_fork_safe();

}  // namespace kernels::cpu
