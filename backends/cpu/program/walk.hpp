// The elements that one run of an elementwise program visits, and where they lie in each of its tensors.
#pragma once

#include <kernels/types.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace kernels::cpu {

// A *stream* is memory that a program reads or writes as it goes. These three come before its operands.
inline constexpr size_t kResultStream = 0;
inline constexpr size_t kValueStream = 1;
inline constexpr size_t kSumsStream = 2;  // the running totals, of which each channel has one
inline constexpr size_t kFirstOperandStream = 3;
// A pass has at most twelve operands, and a program may read each both whole and by channel.
inline constexpr size_t kMostStreams = kFirstOperandStream + 24;

using StreamAddresses = std::array<std::byte*, kMostStreams>;
using AxisNumbers = std::array<int64_t, KERNELS_MAX_RANK>;

// Its arrays are large, so only the entries of its own streams and axes are ever set.
struct Walk {
  // Orders the axes by their strides in the `lead` stream, innermost first, and joins those that continue
  // each other in all streams. At least two are left: the columns and the rows. If a stream runs along
  // another axis than the columns, that one becomes the rows.
  void simplify(size_t lead);
  // Whether some stream runs along the rows and not along the columns.
  bool transposes() const;
  // Whether neighbouring columns add to different totals, to which the next row adds too.
  bool sums_columns() const { return strides[kSumsStream][0] != 0 && strides[kSumsStream][1] == 0; }

  size_t streams;
  size_t rank;
  AxisNumbers counts;
  std::array<AxisNumbers, kMostStreams> strides;  // in elements
};

}  // namespace kernels::cpu
