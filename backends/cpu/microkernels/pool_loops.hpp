// Joins a reducer to the three pooling loops, one for each vectorised axis. A reducer is written once for
// all:
//
//   struct Reducer : ReducerOf<T> {
//     template <class Taps> static bool reduce(const Taps& taps, const PoolOperands& operands);
//   };
//
// Common shapes of window are unrolled. There `reduce` may return false at a rare value, and the row is done
// again by a loop that is not. Locals that hold several vectors are not const, or GCC 12 keeps them in
// memory.
//
// Each loop has its own `Taps`, which stands for the windows of Taps::kVectors vectors of targets:
//
//   for_each(visit)          calls visit(tap) for the taps in row-major order
//   read(elements, tap)      gives the vectors of sources at a tap
//   tap.valid, tap.position  are the lanes that have the tap, and its position in the plane
//   sum(add)                 gives the windows' sums, where add(sums, tap) adds a term. Whole rows may be
//   summed
//                            before the windows are picked from them, so this tap has only a weight
//   load, store              read and write vectors at the targets
//   for_each_copy(visit)     with kCopies, calls visit(distance) for the targets that have the same windows
#if defined(KERNELS_CPU_POOL_LOOPS) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_POOL_LOOPS
#undef KERNELS_CPU_POOL_LOOPS
#else
#define KERNELS_CPU_POOL_LOOPS
#endif

#include "microkernels/pool_across_channels.hpp"
#include "microkernels/pool_along_row.hpp"
#include "microkernels/pool_along_window.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

// The loops that take any tile.
template <class Reducer>
PoolConfig general_config() {
  using D = typename Reducer::D;
  return {
      hn::MaxLanes(D()), sizeof(hn::TFromD<D>), {across_channels<Reducer, true>}, {along_row<Reducer, 0>}};
}

// The loops that take any tile, and if kRepays, the faster ones for whole vectors.
template <class Reducer, bool kRepays = true>
PoolConfig full_config() {
  PoolConfig config = general_config<Reducer>();
  if constexpr (kIsTuned && kRepays) {
    config.across_channels[1] = across_channels<Reducer, false>;
    config.along_row = {along_row<Reducer, 0>, along_row<Reducer, 1>, along_row<Reducer, 2>,
                        along_row<Reducer, 3>};
  }
  return config;
}

template <class Reducer>
PoolConfig with_window_loop(PoolConfig config) {
  if constexpr (kIsTuned) config.along_window = along_window<Reducer>;
  return config;
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
