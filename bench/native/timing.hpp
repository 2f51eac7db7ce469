// Timing, and the lent pool that simulates many cores on one. docs/use/performance.md has the method.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <functional>
#include <vector>

namespace kernels::bench {

inline double milliseconds(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Keeps the shortest time of each task, and of all that lies between the regions, over several runs of one
// plan.
class TimingPool {
 public:
  void time(const std::function<void()>& run) {
    region_ = 0;
    in_regions_ = 0;
    const double whole = milliseconds(run);
    serial_ = std::min(serial_, whole - in_regions_);
  }

  void parallel_for(size_t tasks, const std::function<void(size_t)>& task) {
    if (region_ == regions_.size()) regions_.emplace_back(tasks, INFINITY);
    std::vector<double>& shortest = regions_[region_++];
    in_regions_ += milliseconds([&] {
      for (size_t i = 0; i < tasks; ++i) shortest[i] = std::min(shortest[i], milliseconds([&] { task(i); }));
    });
  }

  // The time with a core for each task.
  double span() const {
    double sum = serial_;
    for (const std::vector<double>& tasks : regions_) sum += std::ranges::max(tasks);
    return sum;
  }

  void show_regions() const {
    std::printf("    serial %.3f ms", serial_);
    for (const std::vector<double>& tasks : regions_) {
      std::printf("; %zu tasks of %.3f to %.3f", tasks.size(), std::ranges::min(tasks),
                  std::ranges::max(tasks));
    }
    std::printf("\n");
  }

 private:
  std::vector<std::vector<double>> regions_;
  double serial_ = INFINITY;
  double in_regions_ = 0;
  size_t region_ = 0;
};

}  // namespace kernels::bench
