// How unfold and fold move strided patches in whole sectors. On the side of the columns, neighbouring threads
// have neighbouring patches. On the side of the image each of those is a short run of a row, so there the
// warp takes the runs one after another, and the values change hands in shared memory.
#pragma once

#include "common/sliding.hpp"
#include "common/thread_mapping.hpp"

namespace kernels::gpu {

template <class Traits>
struct RunExchange {
  using T = typename Traits::Element;
  static constexpr int kLongestRun = kSectorBytes / sizeof(T);
  // Keeps the threads' runs in different banks.
  static constexpr int kPadding = sizeof(T) < 4 ? 4 / sizeof(T) : 1;

  // A thread's elements of one row, in each of its planes.
  struct alignas(16) ImageRun {
    int32_t row;  // the row's offset in the first plane
    int32_t x;
    int32_t count;
    int32_t planes;
  };

  ImageRun runs[kWarpThreads];
  T values[Traits::kLanes][kWarpThreads][kLongestRun + kPadding];

  GPU_INLINE void put(int thread, int i, const Pack<T, Traits::kLanes>& pack) {
    GPU_UNROLL
    for (int k = 0; k < Traits::kLanes; ++k) values[k][thread][i] = pack.lane[k];
  }
  GPU_INLINE Pack<T, Traits::kLanes> get(int thread, int i) const {
    Pack<T, Traits::kLanes> pack;
    GPU_UNROLL
    for (int k = 0; k < Traits::kLanes; ++k) pack.lane[k] = values[k][thread][i];
    return pack;
  }

  // The image's phase, for runs of up to 2^length_bits elements: calls visit(owner, i, run) for this thread's
  // share of all runs' elements.
  template <class Visit>
  GPU_INLINE void for_each_element(int thread, int length_bits, const Visit& visit) {
    const int i = thread & ((1 << length_bits) - 1);
    GPU_NO_UNROLL
    for (int owner = thread >> length_bits; owner < kWarpThreads; owner += kWarpThreads >> length_bits) {
      const ImageRun run = runs[owner];
      visit(owner, i, run);
    }
  }
};

// Cuts `length` elements of a row into runs.
template <class Traits>
struct RunLengths {
  static constexpr int kLongest = RunExchange<Traits>::kLongestRun;

  int32_t length;
  Divisor<int32_t> runs;
  int bits;

  explicit RunLengths(int64_t whole)
      : length(static_cast<int32_t>(whole)),
        runs(ceil_divide(whole, kLongest)),
        bits(std::bit_width(static_cast<uint64_t>(std::min<int64_t>(whole, kLongest) - 1))) {}

  // Takes one coordinate of a flat index.
  GPU_INLINE Reach<int32_t> take(int32_t& rest) const {
    const int32_t first = runs.take(rest) * kLongest;
    return {first, least<int32_t>(length - first, kLongest)};
  }
};

inline bool has_narrow_sizes(const plugin::Patches& patches, int64_t planes) {
  return fits_narrow(
      {planes * patches.in_plane(), planes * patches.taps() * patches.out_plane(), padded_extent(patches)});
}

}  // namespace kernels::gpu
