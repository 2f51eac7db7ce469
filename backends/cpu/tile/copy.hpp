// The inner loops of every copy. They know an element only by its size: 1, 2, 4, 8 or 16 bytes.
#pragma once

#include <cstddef>
#include <cstdint>

namespace kernels::cpu {

// Distances in elements on both sides of a copy.
struct Step {
  int64_t from = 0;
  int64_t to = 0;
};

struct Rows {
  int64_t count;
  int64_t length;
  Step pitch;          // between rows
  Step step;           // along a row
  int64_t layers = 1;  // each with `count` rows
  Step next = {};
};

using MoveRows = void (*)(const std::byte* from, std::byte* to, const Rows& rows);

MoveRows row_copier(size_t element_size);
// Also zeroes all that lies between the elements it writes, which must be one layer, in ascending order.
MoveRows row_scatterer(size_t element_size);

// Rows move in vectors at steps up to this one.
inline constexpr int64_t kMostVectorStep = 4;

// to[column * pitch.to + row] = from[row * pitch.from + column], for each of `count` matrices.
struct Matrices {
  int64_t rows;
  int64_t columns;
  Step pitch;
  int64_t count = 1;
  Step next = {};
  // If set, and the source's steps are positive, short rows may be read beyond their end, up to here.
  const std::byte* readable_end = nullptr;
};

using Transpose = void (*)(const std::byte* from, std::byte* to, const Matrices& matrices);

Transpose transposer(size_t element_size);

}  // namespace kernels::cpu
