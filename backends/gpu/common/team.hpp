// Threads that cooperate, written in phases. On a GPU a phase is its code and then a barrier. On the host it
// is a loop over the threads in shuffled order, so a missing barrier shows as a wrong result.
#pragma once

#include <cstdint>
#include <cstring>

#include "common/compiler.hpp"

namespace kernels::gpu {

inline constexpr int kWarpThreads = 32;

// Of a power of two.
GPU_INLINE int bit_position(int power) {
#ifdef __CUDA_ARCH__
  return __ffs(power) - 1;
#else
  return __builtin_ctz(power);
#endif
}

// A variable that each thread of a team keeps from one phase to the next.
template <class T, int threads = kWarpThreads>
struct PerThread {
#ifdef __CUDACC__
  T value;
  GPU_INLINE T& operator[](int /*thread*/) { return value; }
#else
  T values[threads];
  T& operator[](int thread) { return values[thread]; }
#endif
};

// A warp, or a whole block.
template <int threads>
class Team {
 public:
  GPU_INLINE explicit Team(uint32_t seed) : seed_(seed) {}

  // A phase in which all threads call phase(thread).
  template <class Phase>
  GPU_INLINE void each(const Phase& phase) const {
    each_alone(phase);
#ifdef __CUDA_ARCH__
    threads == kWarpThreads ? __syncwarp() : __syncthreads();
#endif
  }

  // The same without the barrier, for a phase that writes nothing that another thread reads.
  template <class Phase>
  GPU_INLINE void each_alone(const Phase& phase) const {
#ifdef __CUDA_ARCH__
    phase(static_cast<int>(threadIdx.x % threads));
#else
    for (uint32_t i = 0; i < threads; ++i) phase(static_cast<int>((seed_ + i * (seed_ >> 8 | 1)) % threads));
#endif
  }

  // Merges the values of `sharers` threads of one warp that lie `apart`, both powers of two, by a fixed tree
  // of shuffles. merge(T&, const T&) must be commutative, and every sharer gets the result.
  template <class T, class Merge>
  GPU_INLINE void reduce(PerThread<T, threads>& values, int sharers, int apart, const Merge& merge) const {
    GPU_NO_UNROLL
    for (int distance = apart; distance < apart * sharers; distance *= 2) {
#if defined(__CUDA_ARCH__)
      uint32_t words[sizeof(T) / 4];
      static_assert(sizeof words == sizeof(T));
      memcpy(words, &values.value, sizeof words);
      GPU_UNROLL
      for (uint32_t& word : words) word = __shfl_xor_sync(~0U, word, distance);
      T other;
      memcpy(&other, words, sizeof words);
      merge(values.value, other);
#else
      PerThread<T, threads> others = values;
      each([&](int thread) { merge(values[thread], others[thread ^ distance]); });
#endif
    }
  }

 private:
  uint32_t seed_;  // of the host's order
};

// The threads of a block, whose count is a power of two. They exchange values through shared memory.
template <int threads>
class Block : public Team<threads> {
 public:
  GPU_INLINE explicit Block(int32_t number, uint32_t seed = 0) : Team<threads>(seed), number_(number) {}

  // Its place in the launch.
  GPU_INLINE int32_t number() const { return number_; }

  // Team::reduce for sharers in several warps. `exchange` is shared memory with a place for each thread.
  template <class T, class Merge>
  GPU_INLINE void reduce(PerThread<T, threads>& values, int sharers, int apart, T* exchange,
                         const Merge& merge) const {
    const int far = apart < kWarpThreads ? kWarpThreads : apart, span = apart * sharers;
    Team<threads>::reduce(values, span <= far ? sharers : far >> bit_position(apart), apart, merge);
    if (span <= far) return;
    this->each([&](int thread) { exchange[thread] = values[thread]; });
    this->each([&](int thread) {
      const int first = thread & ~(span - far);
      values[thread] = exchange[first];
      GPU_NO_UNROLL
      for (int other = far; other < span; other += far) merge(values[thread], exchange[first + other]);
    });
  }

 private:
  int32_t number_;
};

// Thread i of a warp has the item first + i, if the launch has that many.
template <class Index>
class Warp : public Team<kWarpThreads> {
 public:
  GPU_INLINE Warp(Index first, Index items, uint32_t seed = 0) : Team(seed), first_(first), items_(items) {}

  // A phase in which the threads that have an item call phase(thread, item).
  template <class Phase>
  GPU_INLINE void each_item(const Phase& phase) const {
    each([&](int thread) {
      if (first_ + thread < items_) phase(thread, static_cast<Index>(first_ + thread));
    });
  }

  // Whether holds(thread) for any thread.
  template <class Holds>
  GPU_INLINE bool any(const Holds& holds) const {
    bool found = false;
    each([&](int thread) { found = holds(thread) || found; });
#ifdef __CUDA_ARCH__
    found = __any_sync(~0U, found) != 0;
#endif
    return found;
  }

 private:
  Index first_;
  Index items_;
};

}  // namespace kernels::gpu
