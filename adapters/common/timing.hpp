// Times a host's calls for the launcher's summary. Nothing is timed unless KERNELS_TIMES is 1.
#pragma once

#include <array>
#include <string_view>

namespace kernels::adapters {

bool is_timed();

// It starts when it is made.
class Stopwatch {
 public:
  Stopwatch();
  // 0 if nothing is timed.
  double seconds() const;

 private:
  double start_;
};

// The share of a call's time that allow_winograd would save, as the kernels' reasons for declining tell it.
// These are lines of "KERNEL declined: REASON".
double winograd_share(std::string_view reasons);
void add_winograd_saving(double seconds);

// When the first timed call began and the last one ended, on the monotonic clock, and the seconds that
// allow_winograd would have saved.
std::array<double, 3> timeline();

}  // namespace kernels::adapters
