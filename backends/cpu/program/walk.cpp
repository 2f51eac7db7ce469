#include "program/walk.hpp"

#include <cstdlib>
#include <utility>

namespace kernels::cpu {
namespace {

void swap_axes(Walk& walk, size_t a, size_t b) {
  std::swap(walk.counts[a], walk.counts[b]);
  for (size_t stream = 0; stream < walk.streams; ++stream)
    std::swap(walk.strides[stream][a], walk.strides[stream][b]);
}

bool continues(const Walk& walk, size_t inner, size_t outer) {
  for (size_t stream = 0; stream < walk.streams; ++stream) {
    if (walk.strides[stream][outer] != walk.strides[stream][inner] * walk.counts[inner]) return false;
  }
  return true;
}

// Whether a stream's elements are neighbours along this axis, and lie apart along the columns.
bool is_transposed_along(const Walk& walk, size_t axis) {
  for (size_t stream = 0; stream < walk.streams; ++stream) {
    if (stream != kSumsStream && walk.strides[stream][0] > 1 && walk.strides[stream][axis] == 1) return true;
  }
  return false;
}

}  // namespace

void Walk::simplify(size_t lead) {
  // A stride of 0 wraps around, and so goes last.
  const auto order = [&](size_t axis) { return static_cast<uint64_t>(std::abs(strides[lead][axis])) - 1; };
  size_t sorted = 0;
  for (size_t axis = 0; axis < rank; ++axis) {
    if (counts[axis] == 1) continue;
    size_t place = sorted++;
    swap_axes(*this, place, axis);
    for (; place > 0 && order(place - 1) > order(place); --place) swap_axes(*this, place - 1, place);
  }
  rank = 0;
  for (size_t axis = 0; axis < sorted; ++axis) {
    if (rank > 0 && continues(*this, rank - 1, axis)) {
      counts[rank - 1] *= counts[axis];
    } else {
      swap_axes(*this, rank++, axis);
    }
  }
  for (; rank < 2; ++rank) {
    counts[rank] = 1;
    for (size_t stream = 0; stream < streams; ++stream)
      strides[stream][rank] = rank == 0 && stream != kSumsStream ? 1 : 0;
  }
  size_t rows = 1;
  while (rows < rank && !is_transposed_along(*this, rows)) ++rows;
  for (; rows > 1 && rows < rank; --rows) swap_axes(*this, rows - 1, rows);
}

bool Walk::transposes() const { return is_transposed_along(*this, 1); }

}  // namespace kernels::cpu
