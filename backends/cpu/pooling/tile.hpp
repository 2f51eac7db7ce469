// A tile of a pooling pass, as the vector code gets it: tables that say which sources each target reduces.
#pragma once

#include <array>
#include <atomic>
#include <kernels/types.hpp>
#include <span>

namespace kernels::cpu {

// A number in both compute types, so that inner loops convert nothing.
struct Real {
  Real() = default;
  explicit Real(double value) : full(value), single(static_cast<float>(value)) {}

  template <class Compute>
  Compute as() const {
    if constexpr (sizeof(Compute) == sizeof(float)) return single;
    return static_cast<Compute>(full);
  }

  double full;
  float single;
};

// The window of a target along one axis. `first` counts from the tile's first source.
struct Reach {
  int64_t first;
  int64_t count;
  Real divisor;
};

// One row of taps of a window, from the window's first.
struct Line {
  int64_t offset;    // in elements
  int64_t distance;  // as masks count
  Real weight;       // in the average's gradient
};

// What the targets of one row share.
struct Row {
  std::span<const Line> lines;  // in scan order
  int64_t source;               // offsets from the tile's start
  int64_t target;
  int64_t position;
  Real divisor;
  bool repeats;  // its windows are those of the row before
};

// A slot is one vector of channels of one target in a row. The slots of a group have windows of one shape,
// and are reduced together. Slots that are not needed repeat the first.
inline constexpr int kSlots = 4;

struct Group {
  int64_t taps;     // along W
  int64_t repeats;  // each is kSlots slots further along the channels
  int64_t used;
  std::array<int64_t, kSlots> source;  // offsets within a row
  std::array<int64_t, kSlots> target;
  std::array<int64_t, kSlots> column;  // of the first tap, from the tile's first source
  std::array<Real, kSlots> divisor;
};

// Leaves the address of an absent tensor null.
template <class Data>
Data* advanced(Data* data, int64_t bytes) {
  using Byte = std::conditional_t<std::is_const_v<Data>, const std::byte, std::byte>;
  return data == nullptr ? nullptr : static_cast<Byte*>(data) + bytes;
}

// The tensors of a pass; null if it has no such one.
struct Operands {
  // In the shape of the sources:
  const void* source = nullptr;
  const void* norm = nullptr;  // the forward result, for the Lp gradient
  void* spread = nullptr;      // a gradient that is written window by window
  // In the shape of the targets:
  const void* given = nullptr;  // the Lp gradient's forward input, or the gradient to spread
  const void* given_mask = nullptr;
  void* values = nullptr;
  void* mask = nullptr;

  std::atomic<bool>* strayed = nullptr;  // set if a given mask points outside its window

  Operands moved(int64_t sources, int64_t targets, int64_t size) const {
    const int64_t positions = targets * static_cast<int64_t>(sizeof(int32_t));
    return {advanced(source, sources * size), advanced(norm, sources * size),
            advanced(spread, sources * size), advanced(given, targets * size),
            advanced(given_mask, positions),  advanced(values, targets * size),
            advanced(mask, positions),        strayed};
  }
};

struct Tile {
  Operands data;  // at the tile's first source and target
  std::span<const Row> rows;
  std::span<const Reach> columns;
  std::span<const Group> groups;
  int64_t position;     // of the first source
  int64_t step;         // columns between taps
  int64_t stride;       // elements between them
  int64_t row_length;   // the elements of a row of targets, or 0 if they are not contiguous
  int64_t row_pitch;    // and between two rows
  const Real* weights;  // of each source column, in the average's gradient
  double exponent;

  int64_t planes;  // or channels, where those are last; not set in a staged tile

  // Only where vectors lie along rows or windows:
  int64_t source_plane;  // elements between planes
  int64_t target_plane;
  const void* source_begin;  // the whole tensor's
  const void* source_end;
  void (*reduce_singly)(const Tile&);
  int64_t source_columns;
  const int32_t* lane_sources;  // each column's first source
  const void* lane_weights;  // for each tap, each column's weight in the compute type; 0 if it lacks the tap
  int64_t most_taps;
};

// The last three need windows that hold each input once.
enum class Reduction {
  max,
  argmax,
  average,
  average_grad,
  norm,
  norm_grad,
  average_spread,
  max_spread,
  mask_spread
};

// What the lanes of a vector hold: channels, neighbouring targets, neighbouring taps, or just one value.
enum class Lanes { channels, row, window, single };

struct Reducer {
  void (*reduce)(const Tile&) = nullptr;  // null if there is none of the kind asked for
  int64_t width = 1;                      // the channels in a slot, or the least targets in a row
  int64_t vector_bytes = 0;               // of the instruction set
};

// Windows along W that have loops of their own, by taps and stride. One of three taps may miss an outer tap
// at either end of a row.
enum class RowWindow { other, one_by_one, two_by_two, three_by_one, three_by_two };

struct ReducerKey {
  Reduction reduction;
  DType dtype;
  Lanes lanes;
  RowWindow row_window;
  int64_t most_taps;
  double exponent;
};

Reducer maximum_reducer(const ReducerKey& key);
Reducer sum_reducer(const ReducerKey& key);
// For averages across channels that lie in place.
Reducer pixel_reducer(const ReducerKey& key);
Reducer norm_reducer(const ReducerKey& key);

// The most targets along one side of a tile, which bounds its tables.
inline constexpr int64_t kLongestSide = 256;
// The most taps along W of an average's gradient whose vectors lie along rows.
inline constexpr int64_t kMostLaneTaps = 16;

}  // namespace kernels::cpu
