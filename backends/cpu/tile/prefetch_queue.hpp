// Fetches the next tile's data while this one is computed. Hardware prefetchers follow only the accesses
// being made, so they would leave memory idle during the arithmetic and the arithmetic idle during the
// copies.
#pragma once

#include "platform/parallel.hpp"
#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "tile/image_block.hpp"

namespace kernels::cpu {

class PrefetchQueue {
 public:
  void clear() { count_ = next_ = rounds_ = pace_ = credit_ = 0; }

  // Adds `runs` runs of `bytes` each, `stride` bytes apart, if there is room.
  void add(const std::byte* first, int64_t bytes, int64_t runs = 1, int64_t stride = 0) {
    const int64_t rounds = ceil_div(bytes, tuning::kPrefetchStreams * kCacheLine);
    if (runs <= 0 || rounds <= 0 || count_ == std::ssize(series_)) return;
    series_[count_++] = {first, rounds * kCacheLine, runs, stride};
    rounds_ += runs * rounds;
  }

  // Adds the `from` side of a block.
  void add(const std::byte* first, Block block, int64_t element_bytes);

  // Adds a block of the image that starts at `data`. Small tiles are mostly whole rows, which are one run.
  void add(const std::byte* data, const ImageView& image, const ImageBlock& block, int64_t element_bytes) {
    const std::byte* first = data + block.offset_in(image) * element_bytes;
    int64_t elements = 1;
    for (const ImageBlock::Axis& axis : block.axes) {
      if (axis.count == 1) continue;
      if (axis.count < 1 || axis.step * image.stride(axis.coordinate) != elements)
        return add(first, block.from(image), element_bytes);
      elements *= axis.count;
    }
    if (elements * element_bytes >= tuning::kLeastPrefetchedRunBytes) add(first, elements * element_bytes);
  }

  // Spreads what was added over so much work, in the units of advance().
  void start(int64_t work) {
    pace_ = ceil_div(rounds_ * kRound, std::max<int64_t>(1, work));
    line_ = part_end_ = nullptr;
  }

  [[gnu::always_inline]] void advance(int64_t work = 1) {
    for (credit_ += work * pace_; credit_ >= kRound; credit_ -= kRound) {
      if (line_ == part_end_) [[unlikely]] {
        if (next_ == count_) return clear();
        Series& series = series_[next_];
        line_ = std::exchange(series.first, series.first + series.stride);
        part_bytes_ = series.part_bytes;
        part_end_ = line_ + part_bytes_;
        if (--series.runs == 0) ++next_;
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
  struct Series {
    const std::byte* first;
    int64_t part_bytes;
    int64_t runs;
    int64_t stride;
  };
  static constexpr int64_t kRound = 1 << 24;  // of credit

  int64_t credit_ = 0;
  int64_t pace_ = 0;  // the credit for a unit of work
  const std::byte* line_ = nullptr;
  const std::byte* part_end_ = nullptr;
  int64_t part_bytes_ = 0;
  int64_t count_ = 0;
  int64_t next_ = 0;
  int64_t rounds_ = 0;
  std::array<Series, tuning::kMostPrefetchSeries> series_;
};

}  // namespace kernels::cpu
