// Fetches the next step's data while this one computes. Hardware prefetchers follow only the accesses being
// made, so they would leave memory idle during the arithmetic and the arithmetic idle during the copies.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

namespace kernels::cpu::depthwise {

class PrefetchQueue {
 public:
  static constexpr int64_t kCapacity = 1024;

  explicit PrefetchQueue(const char** pieces) : pieces_(pieces), next_(pieces), end_(pieces) {}

  void clear() { next_ = end_ = pieces_; }

  // Adds `runs` runs of `bytes` each, `stride` bytes apart, as far as there is room.
  void add(const char* first, int64_t bytes, int64_t runs = 1, int64_t stride = 0) {
    if (bytes == stride) bytes *= std::exchange(runs, 1);
    const char** end = end_;
    for (; runs > 0; --runs, first += stride) {
      const int64_t room = (pieces_ + kCapacity - end) * kPieceBytes;
      for (int64_t done = 0; done < std::min(bytes, room); done += kPieceBytes) *end++ = first + done;
    }
    end_ = end;
  }

  void spread_over(int64_t turns) { quota_ = (end_ - next_ + turns - 1) / turns; }

  [[gnu::always_inline]] void take_turn() {
    const char** next = next_;
    for (const char** stop = std::min(next + quota_, end_); next != stop; ++next) {
#pragma GCC unroll 4
      for (int64_t offset = 0; offset < kPieceBytes; offset += kLineBytes)
        __builtin_prefetch(*next + offset, 0, 2);
    }
    next_ = next;
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kPieceBytes = 4 * kLineBytes;

  const char** pieces_;
  const char** next_;
  const char** end_;
  int64_t quota_ = 0;
};

}  // namespace kernels::cpu::depthwise
