// The plan of a pooling pass: what the lanes of its vectors hold, and the tiles that it goes over.
//
// Channels-last tensors are read and written in place, with channels in the lanes. So are channels-first ones
// where a vector can lie along a row or a window. Otherwise a tile of a few planes is staged: transposed into
// the cache and back, which suits every window and every size of plane. Staging also pads too few channels to
// a vector.
#pragma once

#include "pooling/tile.hpp"
#include "pooling/windows.hpp"
#include "tile/copy.hpp"

namespace kernels::cpu {

using Box = std::array<Range, 3>;

// Where the elements of a dense tensor lie. Channels first, all planes count as the channels of one image.
struct Pitches {
  int64_t image;
  int64_t channel;
  std::array<int64_t, 3> axes;

  static Pitches of(bool channels_last, int64_t channels, const std::array<int64_t, 3>& extents);
  int64_t offset(int64_t image_index, int64_t channel_index, const Box& box) const {
    return image_index * image + channel_index * channel + box[0].begin * axes[0] + box[1].begin * axes[1] +
           box[2].begin * axes[2];
  }
};

// Some channels of a box of targets.
struct Region {
  int64_t image;
  Range channels;
  Box box;
};

struct Mover {
  explicit Mover(int64_t element_size)
      : size(element_size), copy(row_copier(size)), transpose(transposer(size)) {}

  int64_t size;
  MoveRows copy;
  Transpose transpose;
};

struct Sweep {
  Sweep(const plugin::Pooling& pooling, Reduction reduction, int threads, bool counts_padding = false,
        double exponent = 0);

  int64_t tile_count() const;
  Region tile(int64_t number) const;
  // The last block takes the remainder, so that none is narrower than a vector.
  int64_t channel_blocks() const;
  Range channel_block(int64_t number) const;
  // The bytes that a tile moves, or a cost like them.
  double tile_cost() const;
  const char* method() const;
  // Whether a reduction that spreads can run.
  bool spreads() const;

  Windows windows;
  Reduction reduction;
  double exponent;
  bool channels_last;
  int64_t element_size;
  int64_t images;
  int64_t channels;
  Pitches source;
  Pitches target;
  Lanes lanes = Lanes::channels;
  Reducer reducer;
  Reducer single;  // for rows that are shorter than a vector, or at the ends of a tensor
  bool staged = false;
  int64_t block = 1;  // of channels
  std::array<Tiling, 3> tiles;
  Mover value_mover;
  Mover mask_mover{sizeof(int32_t)};

 private:
  int64_t most_taps() const;
  double sources_of(const std::array<Tiling, 3>& shape) const;
  double cached_bytes(const std::array<Tiling, 3>& shape) const;
  bool plan_rows(const Reducer& along_rows);
  bool plan_windows(int64_t vector);
  bool plan_staged();
  void plan_in_place();
  bool shrink();
  void spread_over(int threads);
};

}  // namespace kernels::cpu
