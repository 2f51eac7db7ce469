// Fetches the next step's data while this one computes. Hardware prefetchers follow only the accesses being
// made, so they would leave memory idle during the arithmetic and the arithmetic idle during the copies.
#pragma once

#include <utility>

#include "platform/parallel.hpp"

namespace kernels::cpu::depthwise {

class PrefetchQueue {
 public:
  // A run of memory is fetched as kStreams equal parts side by side, which keeps more requests under way.
  struct Run {
    const char* first;
    int64_t part_bytes;
  };
  static constexpr int64_t kCapacity = 512;

  explicit PrefetchQueue(Run* runs) : runs_(runs) {}

  void clear() { count_ = next_ = rounds_ = quota_ = 0; }

  // Adds `runs` runs of `bytes` each, `stride` bytes apart, as far as there is room.
  void add(const char* first, int64_t bytes, int64_t runs = 1, int64_t stride = 0) {
    if (bytes == stride) bytes *= std::exchange(runs, 1);
    const int64_t rounds = ceil_div(bytes, kStreams * kLineBytes);
    for (; runs > 0 && rounds > 0 && count_ < kCapacity; --runs, first += stride) {
      runs_[count_++] = {first, rounds * kLineBytes};
      rounds_ += rounds;
    }
  }

  void spread_over(int64_t turns) {
    quota_ = ceil_div(rounds_, turns);
    line_ = part_end_ = nullptr;
  }

  [[gnu::always_inline]] void take_turn() {
    for (int64_t left = quota_; left > 0; --left) {
      if (line_ == part_end_) [[unlikely]] {
        if (next_ == count_) return clear();
        line_ = runs_[next_].first;
        part_bytes_ = runs_[next_++].part_bytes;
        part_end_ = line_ + part_bytes_;
      }
#pragma GCC unroll 4
      for (int64_t part = 0; part < kStreams; ++part) __builtin_prefetch(line_ + part * part_bytes_, 0, 2);
      line_ += kLineBytes;
    }
  }

 private:
  static constexpr int64_t kLineBytes = 64;
  static constexpr int64_t kStreams = 4;

  Run* runs_;
  int64_t count_ = 0;
  int64_t next_ = 0;
  int64_t rounds_ = 0;  // a round fetches a line of each part
  int64_t quota_ = 0;   // rounds in a turn
  const char* line_ = nullptr;
  const char* part_end_ = nullptr;
  int64_t part_bytes_ = 0;
};

}  // namespace kernels::cpu::depthwise
