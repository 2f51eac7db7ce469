// The microkernels that follow positions: masks and indices, which are int32 or int64. -1 is no position.
#pragma once

#include <kernels/types.hpp>

#include "tile/range.hpp"

namespace kernels::cpu {

// The positions of some pixels, each with a value. The pitches count the elements from one pixel to the next.
// With a pitch of 1, several whole planes may follow one another, here and in the band.
struct Entries {
  const void* positions;
  const void* values;
  int64_t pixels;
  int64_t pitch;
  int64_t values_pitch;
  int64_t planes = 1;
};

// Some channels at a range of a plane's positions.
struct Band {
  void* data;
  Range positions;
  int64_t channels;
  int64_t pitch;
};

struct ScatterConfig {
  int64_t band_bytes;  // of an element
  // Adds or assigns the entries that lie in the band, in order.
  void (*scatter)(const Band&, const Entries&);
  // Rounds a row of sums to the tensor's dtype. Null if the band has that dtype.
  void (*finish)(const void* sums, void* to, int64_t count);
};

// `terms` is the most entries that are expected at one position.
ScatterConfig adding_config(DType dtype, DType positions, int64_t terms);
ScatterConfig assigning_config(DType dtype, DType positions);

// out = source[positions] for some pixels of one image, or the bits of `missing` at -1. The positions are
// dense, and `out` may be their memory.
struct Gathering {
  const void* source;
  int64_t source_pitch;
  const void* positions;
  void* out;
  int64_t out_pitch;
  int64_t pixels;
  int64_t channels;
  int64_t missing;
};
using GatherFunction = void (*)(const Gathering&);

GatherFunction gather_function(DType dtype, DType positions);

// The least and the greatest position. Both are -1 if there is no other. A position below -1 counts as
// greatest.
struct Extremes {
  int64_t least;
  int64_t greatest;
};

using ExtremesFunction = Extremes (*)(const void* positions, int64_t count);

ExtremesFunction extremes_function(DType positions);

}  // namespace kernels::cpu
