#include "gemm/grid.hpp"

#include <bit>

namespace kernels::cpu {
namespace {

// The size of even parts of at most about `most`.
int64_t even_part(int64_t count, int64_t most, int64_t granule) {
  const int64_t parts = ceil_div(count, std::max(granule, most / granule * granule));
  return std::min(count, round_up(ceil_div(count, parts), granule));
}

int64_t next_candidate(int64_t size, int threads = 1) {
  return size +
         std::max<int64_t>(1, std::bit_floor<uint64_t>(size) / (threads >= tuning::kManyThreads ? 4 : 2));
}

}  // namespace

int64_t Grid::size() const {
  int64_t boxes = 1;
  for (size_t axis = 0; axis < kAxes; ++axis) boxes *= ceil_div(positions[axis], box[axis]);
  return boxes;
}

Region Grid::operator[](int64_t index) const {
  Region region;
  for (size_t axis = kAxes; axis-- > 0;) {
    const int64_t boxes = ceil_div(positions[axis], box[axis]);
    region.origin[axis] = index % boxes * box[axis];
    region.count[axis] = std::min(box[axis], positions[axis] - region.origin[axis]);
    index /= boxes;
  }
  return region;
}

std::string describe(const Grid& grid, int64_t columns) {
  std::string text = "boxes of ";
  for (size_t axis = 0; axis < kAxes; ++axis) text += (axis == 0 ? "" : "x") + std::to_string(grid.box[axis]);
  return text + " positions by " + std::to_string(columns) + " columns";
}

std::vector<Grid> candidate_grids(const Dims& positions, int64_t most, int threads, const Dims& granule) {
  std::vector<Grid> grids;
  const auto add = [&](int64_t depth, int64_t width) {
    for (int64_t size = 4; size <= most; size = next_candidate(size, threads)) {
      Dims box{1, 1, 1, 1};
      int64_t room = std::min(width, size / depth / granule[kHeight]);
      for (size_t axis = kAxes; axis-- > 0;) {
        box[axis] = even_part(positions[axis], room, granule[axis]);
        room = size / volume(box) / (axis == kWidth ? depth : 1);
      }
      if (std::ranges::find(grids, box, &Grid::box) == grids.end()) grids.push_back({positions, box});
    }
  };
  // Boxes fill whole rows first. But deep ones share more of a three-dimensional halo, and narrow ones may
  // divide more evenly among many threads.
  for (const int64_t depth : {1, 4, 8}) {
    for (int64_t parts = 1; parts <= (threads >= tuning::kManyThreads ? 4 : 1); ++parts) {
      add(std::min(depth, positions[kDepth]), ceil_div(positions[kWidth], parts));
    }
    if (positions[kDepth] <= depth) break;
  }
  return grids;
}

std::vector<int64_t> candidate_parts(int64_t count, int64_t granule) {
  std::vector<int64_t> sizes{count};
  for (int64_t parts = 2; sizes.back() > granule; parts = next_candidate(parts)) {
    const int64_t size = round_up(ceil_div(count, parts), granule);
    if (size < sizes.back()) sizes.push_back(size);
  }
  return sizes;
}

std::span<Offsets> list_positions(const Dims& count, Offsets base, const Dims& a_strides,
                                  const Dims& other_strides, Offsets* list) {
  const Offsets step{a_strides[kWidth], other_strides[kWidth]};
  Offsets* next = list;
  for (int64_t n = 0; n < count[0]; ++n) {
    for (int64_t d = 0; d < count[kDepth]; ++d) {
      for (int64_t h = 0; h < count[kHeight]; ++h) {
        const auto row = [&](const Dims& strides) {
          return n * strides[0] + d * strides[1] + h * strides[2];
        };
        const Offsets first{base.a + row(a_strides), base.other + row(other_strides)};
        for (int64_t w = 0, width = count[kWidth]; w < width; ++w) {
          *next++ = {first.a + w * step.a, first.other + w * step.other};
        }
      }
    }
  }
  return {list, next};
}

}  // namespace kernels::cpu
