// Fetches the next tile's data while this one is computed. Hardware prefetchers follow only the accesses
// being made, so they would leave memory idle during the arithmetic and the arithmetic idle during the
// copies.
#pragma once

#include "platform/arena.hpp"
#include "platform/parallel.hpp"
#include "platform/tuning.hpp"

namespace kernels::cpu {

class PrefetchQueue {
 public:
  explicit PrefetchQueue(Arena& arena) : runs_(arena.take<Run>(tuning::kMostPrefetchRuns)) {}

  void clear() { count_ = next_ = rounds_ = quota_ = 0; }

  // Adds `runs` runs of `bytes` each, `stride` bytes apart, as far as there is room.
  void add(const std::byte* first, int64_t bytes, int64_t runs = 1, int64_t stride = 0) {
    const int64_t rounds = ceil_div(bytes, tuning::kPrefetchStreams * kCacheLine);
    for (; runs > 0 && rounds > 0 && count_ < tuning::kMostPrefetchRuns; --runs, first += stride) {
      runs_[count_++] = {first, rounds * kCacheLine};
      rounds_ += rounds;
    }
  }

  // Divides what was added among so many calls of take_turn().
  void start(int64_t turns) {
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
      for (int64_t part = 0; part < tuning::kPrefetchStreams; ++part) {
        __builtin_prefetch(line_ + part * part_bytes_, 0, 2);
      }
      line_ += kCacheLine;
    }
  }

 private:
  // A run is fetched as equal parts side by side, and a round fetches a line of each part.
  struct Run {
    const std::byte* first;
    int64_t part_bytes;
  };

  Run* runs_;
  int64_t count_ = 0;
  int64_t next_ = 0;
  int64_t rounds_ = 0;
  int64_t quota_ = 0;  // rounds in a turn
  const std::byte* line_ = nullptr;
  const std::byte* part_end_ = nullptr;
  int64_t part_bytes_ = 0;
};

}  // namespace kernels::cpu
