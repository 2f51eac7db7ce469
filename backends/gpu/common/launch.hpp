// How a kernel functor is launched. A functor is a plain struct that is called once for each item or, if its
// threads cooperate, once for each warp of items or each block. The same source runs on a GPU under nvcc, and
// on the host under any other compiler, which is how it is tested without one.
#pragma once

#include <algorithm>
#include <kernels/plugin.hpp>
#include <limits>

#include "common/team.hpp"

namespace kernels::gpu {

using plugin::Problem;
using plugin::require;
using plugin::Run;

inline constexpr int kBlockThreads = 128;
// Enough threads to keep the largest card busy.
inline constexpr int64_t kFullDevice = int64_t{1} << 17;
// Half of what 32 bits hold, so that the sum of two sizes or positions fits as well.
inline constexpr int64_t kLargestNarrowSize = (int64_t{1} << 30) - 1;

// Where work goes.
struct Queue {
  int32_t device;
  void* stream;

  static Queue of(const Run& run) { return {run.raw().problem->device.device_id, run.stream()}; }
};

// The platform defines these: device.cpp for CUDA, and the tests for the host.
void launch_blocks(const Queue& queue, const void* kernel, uint32_t blocks, uint32_t threads,
                   void** arguments);
void fill_zero(const Queue& queue, void* data, size_t bytes);
bool is_capturing(const Queue& queue);
int64_t largest_narrow_size();

// Whether 32-bit indices serve a problem with these sizes.
inline bool fits_narrow(std::initializer_list<int64_t> sizes) {
  return std::max(sizes) <= largest_narrow_size();
}

constexpr int64_t ceil_divide(int64_t dividend, int64_t divisor) {
  return dividend / divisor + (dividend % divisor > 0 ? 1 : 0);
}

// The room that a part of a workspace takes, if the next part is to be aligned too.
constexpr size_t workspace_part(size_t bytes) {
  return (bytes + KERNELS_WORKSPACE_ALIGNMENT - 1) / KERNELS_WORKSPACE_ALIGNMENT *
         KERNELS_WORKSPACE_ALIGNMENT;
}

template <class Functor>
using WarpOf = Warp<typename Functor::Index>;
template <class Functor>
concept TakesItem = std::is_invocable_v<const Functor&, typename Functor::Index>;
// Such a functor is called with a Block of its own kThreads, and an item is one block.
template <class Functor>
concept TakesBlock = requires { Functor::kThreads; };
template <class Functor>
inline constexpr int kThreadsPerBlock = kBlockThreads;
template <TakesBlock Functor>
inline constexpr int kThreadsPerBlock<Functor> = Functor::kThreads;
// Each warp or block of such a functor has one `Shared` in shared memory.
template <class Functor>
concept SharesMemory = requires { typename Functor::Shared; };

#ifdef __CUDACC__
// How many blocks must fit on a multiprocessor at once, which caps a thread's registers. With 1, ptxas takes
// all that it can use and spills none.
template <class Functor>
inline constexpr int kResidentBlocks = 1;
template <class Functor>
  requires requires { Functor::kResidentBlocks; }
inline constexpr int kResidentBlocks<Functor> = Functor::kResidentBlocks;

template <class Functor>
__global__ void __launch_bounds__(kThreadsPerBlock<Functor>, kResidentBlocks<Functor>)
    entry(const __grid_constant__ Functor functor, int64_t item_count) {
  using Index = typename Functor::Index;
  const auto items = static_cast<Index>(item_count);
  const Index item = static_cast<Index>(blockIdx.x) * kBlockThreads + static_cast<Index>(threadIdx.x);
  if constexpr (TakesBlock<Functor>) {
    __shared__ typename Functor::Shared shared;
    functor(Block<Functor::kThreads>(static_cast<int32_t>(blockIdx.x)), shared);
  } else if constexpr (TakesItem<Functor>) {
    if (item < items) functor(item);
  } else if (const Index first = item & -Index{kWarpThreads}; first < items) {
    if constexpr (SharesMemory<Functor>) {
      __shared__ typename Functor::Shared shared[kBlockThreads / kWarpThreads];
      functor(WarpOf<Functor>(first, items), shared[threadIdx.x / kWarpThreads]);
    } else {
      functor(WarpOf<Functor>(first, items));
    }
  }
}

template <class Functor>
const void* kernel_of() {
  return reinterpret_cast<const void*>(&entry<Functor>);
}
#else
// What launch_blocks gets on the host. A team is a warp or, for a functor that takes one, a block.
struct HostKernel {
  size_t functor_bytes;
  int teams_per_block;
  // Runs the threads of one team, in an order that the seed decides.
  void (*run_team)(const void* functor, int64_t team, int64_t items, uint32_t seed);
};

template <class Functor>
void run_team(const void* erased, int64_t team, int64_t items, uint32_t seed) {
  using Index = typename Functor::Index;
  const auto& functor = *static_cast<const Functor*>(erased);
  const auto call = [&](const auto& threads) {
    if constexpr (SharesMemory<Functor>) {
      // A heap block of the exact size, full of NaN, shows reads that stray or come too early.
      const auto shared = std::make_unique<typename Functor::Shared>();
      std::memset(static_cast<void*>(shared.get()), 0xFF, sizeof *shared);
      functor(threads, *shared);
    } else if constexpr (TakesItem<Functor>) {
      threads.each_item([&](int, Index item) { functor(item); });
    } else {
      functor(threads);
    }
  };
  if constexpr (TakesBlock<Functor>) {
    call(Block<Functor::kThreads>(static_cast<int32_t>(team), seed));
  } else if (team * kWarpThreads < items) {
    call(WarpOf<Functor>(static_cast<Index>(team * kWarpThreads), static_cast<Index>(items), seed));
  }
}

template <class Functor>
const void* kernel_of() {
  static constexpr HostKernel kKernel{sizeof(Functor), TakesBlock<Functor> ? 1 : kBlockThreads / kWarpThreads,
                                      run_team<Functor>};
  return &kKernel;
}
#endif

// Queues the items 0 to items - 1, in any order.
template <class Functor>
void launch(const Queue& queue, int64_t items, Functor functor) {
  static_assert(std::is_trivially_copyable_v<Functor> && sizeof(Functor) + sizeof items <= 4096);
  const int64_t blocks = TakesBlock<Functor> ? items : ceil_divide(items, kBlockThreads);
  if (blocks > INT32_MAX || items > std::numeric_limits<typename Functor::Index>::max() - kBlockThreads) {
    throw Error(KERNELS_FAILED, "the tensors are too large for one launch");
  }
  void* arguments[] = {&functor, &items};
  launch_blocks(queue, kernel_of<Functor>(), static_cast<uint32_t>(blocks), kThreadsPerBlock<Functor>,
                arguments);
}

}  // namespace kernels::gpu
