// The rows of a product are *positions* on up to four axes, such as the pixels of a batch. A grid cuts them
// into boxes.
#pragma once

#include <string>
#include <vector>

#include "microkernels/gemm.hpp"
#include "platform/arena.hpp"
#include "tile/image.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

struct Region {
  Dims origin;
  Dims count;
};

struct Grid {
  Dims positions;
  Dims box;

  int64_t size() const;
  // The boxes at the far edges may be smaller.
  Region operator[](int64_t index) const;
};

// For `explain`.
std::string describe(const Grid& grid, int64_t columns);

// Even cuts into boxes of a few to `most` positions, for a cost model to choose from. A box that cuts an axis
// is a multiple of the axis's granule.
std::vector<Grid> candidate_grids(const Dims& positions, int64_t most, int threads,
                                  const Dims& granule = {1, 1, 1, 1});

// The sizes of the parts when `count` is cut evenly into 1, 2, 3, 4, 6, ... parts, each a multiple of
// `granule`.
std::vector<int64_t> candidate_parts(int64_t count, int64_t granule = 1);

// Writes base + position * strides for every position of a box, and returns what it wrote.
std::span<Offsets> list_positions(const Dims& count, Offsets base, const Dims& a_strides,
                                  const Dims& other_strides, Offsets* list);

}  // namespace kernels::cpu
