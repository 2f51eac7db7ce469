#include "common/strands.hpp"

namespace kernels::gpu {
namespace {

// A block that reads down columns has at least this many neighbouring ones, if there are that many. With
// packs, they fill a cache line.
constexpr int64_t kFewestPackedColumns = 8, kFewestSingleColumns = 32;

int64_t power_of_two_from(int64_t count) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(count)));
}

}  // namespace

Strands::Strands(int64_t outer_count, int64_t line_length, int64_t inner_count, int64_t lane_count,
                 int block_threads, int packs_per_thread)
    : outer(outer_count), extent(line_length), inner(inner_count), lanes(lane_count), threads(block_threads) {
  const int64_t columns =
      std::min(power_of_two_from(inner / lanes), lanes > 1 ? kFewestPackedColumns : kFewestSingleColumns);
  int64_t wanted = power_of_two_from(ceil_divide(packs(), packs_per_thread));
  // The sharers of a row read whole sectors together.
  if (are_rows()) wanted = std::max(wanted, std::min<int64_t>(power_of_two_from(packs()), lanes > 1 ? 2 : 8));
  sharers = static_cast<int>(std::min(wanted, threads / (are_rows() ? 1 : columns)));
}

int64_t Strands::lanes_for(DType dtype, int64_t line_length, int64_t inner_count) {
  return can_pack(dtype, inner_count == 1 ? line_length : inner_count, {})
             ? kAccessBytes / static_cast<int64_t>(size_of(dtype))
             : 1;
}

}  // namespace kernels::gpu
