// The inner loops of the passes that go by positions. They work on a band: a run of positions in a plane, for
// some channels, that one worker owns while it is in cache.
#pragma once

#include <kernels/types.hpp>

#include "tile/range.hpp"

namespace kernels::cpu {

struct Band {
  void* data;  // at its first position and channel
  Range positions;
  int64_t channels;
  int64_t pitch;  // between positions
  // The part of the tensor that will be written next, if known.
  const void* upcoming = nullptr;
};

// Pixels with the channels of a band, each with a position and a value.
struct Entries {
  const void* positions;
  int64_t position_pitch;
  const void* values;
  int64_t value_pitch;
  int64_t count;
};

void zero_band(const Band& band, int64_t element_size);

// Sums gradients into bands: open, add any number of times, close.
class BandAdder {
 public:
  struct Loops {
    void (*add)(const Band& sums, const Entries& entries);
    void (*round)(const Band& sums, const Band& band);  // null if a band holds its own sums
    int64_t sum_size;
  };

  // `most_terms` bounds the gradients that meet in one element.
  BandAdder(DType dtype, int64_t most_terms);

  int64_t sum_size() const { return loops_.sum_size; }
  size_t scratch_bytes(int64_t elements) const {
    return loops_.round == nullptr ? 0 : elements * loops_.sum_size;
  }

  // The first `carried` positions keep the sums that the last `close` left unfinished.
  Band open(const Band& band, void* scratch, int64_t carried = 0) const;
  // Skips entries outside the band. Positions are int32.
  void add(const Band& sums, const Entries& entries) const { loops_.add(sums, entries); }
  // Finishes the first `finished` positions.
  void close(const Band& sums, const Band& band, int64_t finished) const;

 private:
  Loops loops_;
};

// The lowest and highest of some positions. `lowest_real` leaves out negative ones.
struct Extremes {
  int64_t lowest = INT64_MAX;
  int64_t lowest_real = INT64_MAX;
  int64_t highest = -1;

  void merge(const Extremes& other) {
    *this = {std::min(lowest, other.lowest), std::min(lowest_real, other.lowest_real),
             std::max(highest, other.highest)};
  }
};

using FindExtremes = Extremes (*)(const void* positions, int64_t count);

FindExtremes extremes_finder(size_t position_size);

}  // namespace kernels::cpu
