// Checks a tensor of positions, and deals its entries to bands.
//
// The check notes which positions each chunk of entries points between. A band then visits only the chunks
// that may point into it, in order. That needs no knowledge of windows, and is right for any positions.
#pragma once

#include "platform/kernel.hpp"
#include "pooling/band.hpp"

namespace kernels::cpu {

// A tensor of positions into the planes of another tensor. Channels first, each plane counts as an image.
class Positions {
 public:
  Positions(const Problem& problem, size_t input, const DLTensor& pointed_to, bool in_chunks);

  size_t workspace_bytes() const { return loop_.workspace_bytes(table_bytes()); }
  // Throws if a position lies outside the plane. Returns each chunk's extremes, in the workspace.
  std::span<const Extremes> check(const void* positions, void* workspace) const;

  int64_t images;
  int64_t channels;
  int64_t plane;
  int64_t position_size;
  Tiling chunks;  // of the pixels of one image

 private:
  size_t table_bytes() const { return chunks.count() * sizeof(Extremes); }

  const char* name_;
  FindExtremes find_;
  ParallelLoop loop_;
};

class BandPlan {
 public:
  // Bands end at multiples of `period` along the outermost axis, if they can. `sum_size` is the bytes that an
  // element of a band keeps in cache.
  BandPlan(const Problem& problem, size_t positions_input, size_t values_input, int64_t sum_size,
           int64_t period);

  int64_t band_elements() const { return bands_.size * blocks_.size; }
  size_t workspace_bytes(size_t scratch) const {
    return positions_.workspace_bytes() + loop_.workspace_bytes(scratch);
  }
  int64_t position_size() const { return positions_.position_size; }

  // For each band of the output, calls sums = open(band, scratch), add(sums, entries) for each run of
  // entries, and close(sums, band). With `any_size`, bands grow to whole planes if the positions are too
  // scattered for them.
  template <class Open, class Add, class Close>
  void run(const Run& run, size_t scratch, bool any_size, const Open& open, const Add& add,
           const Close& close) const {
    const auto* positions = run.input<std::byte>(positions_input_);
    const auto* values = run.input<std::byte>(values_input_);
    const std::span<const Extremes> chunks = positions_.check(positions, run.workspace());
    const Tiling bands = any_size && scattered(chunks) ? Tiling{bands_.extent, bands_.extent} : bands_;
    const int64_t channels = positions_.channels;
    loop_for(bands).run([&](int64_t begin, int64_t end, int worker) {
      void* own = ParallelLoop::workspace_of<void>(
          worker, run.workspace<std::byte>() + positions_.workspace_bytes(), scratch);
      for (int64_t item = begin; item < end; ++item) {
        int64_t image = item;
        const Range block = blocks_.take(image);
        const Range range = bands.take(image);
        const int64_t first = (image * bands.extent + range.begin) * channels + block.begin;
        const Band band{run.output<std::byte>(0) + first * element_size_, range, block.size(), channels};
        const Band sums = open(band, own);
        for (Range pixels = next_run(chunks, range, 0); !pixels.empty();
             pixels = next_run(chunks, range, pixels.end)) {
          const int64_t entry = (image * positions_.chunks.extent + pixels.begin) * channels + block.begin;
          add(sums, Entries{positions + entry * position_size(), channels, values + entry * element_size_,
                            channels, pixels.size()});
        }
        close(sums, band);
      }
    });
  }

 private:
  ParallelLoop loop_for(const Tiling& bands) const;
  bool scattered(std::span<const Extremes> chunks) const;
  // The first pixels from `pixel` on whose chunks may point into the band.
  Range next_run(std::span<const Extremes> chunks, Range band, int64_t pixel) const;

  size_t positions_input_;
  size_t values_input_;
  int64_t element_size_;
  int threads_;
  Positions positions_;
  Tiling bands_;
  Tiling blocks_;  // of channels
  ParallelLoop loop_;
};

}  // namespace kernels::cpu
