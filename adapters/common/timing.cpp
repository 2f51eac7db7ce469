#include "adapters/common/timing.hpp"

#include <atomic>
#include <chrono>
#include <cstdlib>

namespace kernels::adapters {
namespace {

std::atomic<double> first_start, last_end, winograd_saving;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

bool is_timed() {
  static const bool kIsTimed = [] {
    const char* setting = std::getenv("KERNELS_TIMES");
    return setting != nullptr && std::string_view(setting) == "1";
  }();
  return kIsTimed;
}

Stopwatch::Stopwatch() : start_(is_timed() ? now() : 0) {}

double Stopwatch::seconds() const {
  if (start_ == 0) return 0;
  const double end = now();
  if (double first = first_start; first == 0 || start_ < first)
    first_start.compare_exchange_strong(first, start_);
  last_end.store(end, std::memory_order_relaxed);
  return end - start_;
}

// A gradient has two passes, which take about equally long.
double winograd_share(std::string_view reasons) {
  constexpr std::string_view kKernel = "cpu.winograd declined: ", kSaving = "would save about ";
  double percent = 0, passes = 0;
  for (size_t at = 0; (at = reasons.find(kKernel, at)) != std::string_view::npos; ++at, ++passes) {
    const std::string_view line = reasons.substr(at, reasons.find('\n', at) - at);
    if (const size_t number = line.find(kSaving); number != std::string_view::npos)
      percent += std::strtod(&line[number + kSaving.size()], nullptr);
  }
  return passes > 0 ? percent / 100 / passes : 0;
}

void add_winograd_saving(double seconds) {
  if (seconds > 0) winograd_saving += seconds;
}

std::array<double, 3> timeline() { return {first_start, last_end, winograd_saving}; }

}  // namespace kernels::adapters
