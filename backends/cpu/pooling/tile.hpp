// A tile of a pooling pass, as the vector code gets it: tables that say which sources each target reduces.
#pragma once

#include <array>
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

// The window of a target along D or H. `first` counts from the tile's first source.
struct Reach {
  int64_t first;
  int64_t count;
  Real divisor;
};

// A slot is one vector of channels of one target in a row. The slots of a group have windows of one shape,
// and are reduced together. Slots that are not needed repeat the first.
inline constexpr int kSlots = 4;

struct Group {
  int64_t taps;     // along W
  int64_t repeats;  // each is kSlots vectors further along the channels
  int64_t used;
  std::array<int64_t, kSlots> source;  // offsets within a row
  std::array<int64_t, kSlots> target;
  std::array<int64_t, kSlots> column;  // of the first tap, from the tile's first source
  std::array<Real, kSlots> divisor;
};

// The tensors of a pass; null if it has no such one. The first two have the sources' shape, the rest the
// targets'.
struct Operands {
  const void* source = nullptr;
  const void* norm = nullptr;  // the forward result, for the Lp gradient
  const void* base = nullptr;  // the forward input, likewise
  void* values = nullptr;
  void* mask = nullptr;
};

struct Tile {
  Operands data;  // at the tile's first source and target
  std::span<const Reach> slices;
  std::span<const Reach> rows;
  std::span<const Group> groups;
  std::array<int64_t, 3> source_pitch;  // elements between neighbours along D, H and W
  std::array<int64_t, 3> target_pitch;
  std::array<int64_t, 3> step;            // sources between taps
  std::array<int64_t, 3> position_pitch;  // as masks count
  int64_t position;                       // of the first source
  std::array<const Real*, 3> weights;     // of each source, for the average's gradient
  double exponent;
};

enum class Reduction { max, argmax, average, average_grad, norm, norm_grad };

// What the lanes of a vector hold: channels, or neighbours in one window, or nothing (vectors have one lane).
enum class Lanes { channels, window, single };

struct Reducer {
  void (*reduce)(const Tile&) = nullptr;  // null if there is none of the kind asked for
  int64_t channels = 1;                   // in a slot
  int64_t vector_bytes = 0;               // of the instruction set
};

struct ReducerKey {
  Reduction reduction;
  DType dtype;
  Lanes lanes;
  int64_t most_taps;
  double exponent;
};

Reducer maximum_reducer(const ReducerKey& key);
Reducer sum_reducer(const ReducerKey& key);
Reducer norm_reducer(const ReducerKey& key);

}  // namespace kernels::cpu
