// A parallel loop whose steps add up to sums, such as a gradient for each channel.
#pragma once

#include <array>
#include <vector>

#include "platform/arena.hpp"
#include "platform/tuning.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {

// Steps are grouped in chunks, each with sums of its own. A worker takes consecutive steps, so it shares at
// most its first and its last chunk with others. A second parallel loop adds the parts of those, in order.
template <class Real>
class SummingLoop {
 public:
  struct Shape {
    int64_t chunks;
    int64_t chunk_steps;
    double cost;            // of all steps, in the units of ParallelLoop
    int64_t sums;           // of a chunk; may be 0
    int64_t sum_width = 1;  // the elements of one sum
    int64_t scratch_bytes;  // of a worker
    int64_t row_bytes = 0;  // of that scratch, for ParallelLoop::guarded
    size_t workspace_limit = SIZE_MAX;
  };

  SummingLoop(int threads, const Shape& shape)
      : shape_(shape),
        steps_(threads, shape.chunks * shape.chunk_steps, shape.cost / (shape.chunks * shape.chunk_steps)),
        size_(round_up(shape.sums * shape.sum_width, kCacheLine / sizeof(Real))) {
    shape_.scratch_bytes =
        steps_.guarded(shape.scratch_bytes, shape.row_bytes,
                       shape.workspace_limit - std::min(shape.workspace_limit, sums_bytes()));
    int64_t parts = 0;
    for (int worker = 1; worker < workers() && shape.sums > 0; ++worker) {
      if (steps_.begin(worker) % shape.chunk_steps == 0) continue;
      const int64_t chunk = steps_.begin(worker) / shape.chunk_steps;
      if (shared_.empty() || shared_.back().chunk != chunk) shared_.push_back({chunk, worker - 1, worker});
      shared_.back().last_worker = worker;
      ++parts;
    }
    if (shared_.empty()) return;
    const double bytes = (1.0 + 1.0 * parts / shared_.size()) * shape.sum_width * sizeof(Real);
    totals_ = ParallelLoop(threads, std::ssize(shared_) * shape.sums, tuning::kPartialSumCost * bytes);
  }

  int workers() const { return steps_.workers(); }
  size_t workspace_bytes() const { return sums_bytes() + steps_.workspace_bytes(shape_.scratch_bytes); }
  std::byte* scratch_of(int worker, void* workspace) const {
    return ParallelLoop::workspace_of<std::byte>(worker, workspace, shape_.scratch_bytes) + sums_bytes();
  }

  // Each worker gets `add` from start(its scratch), and calls add(chunk, steps, sums) to overwrite `sums`
  // with those of some steps. store(chunk, range, sums) then takes a range of a chunk's totals, and may
  // change them.
  template <class Start, class Store>
  void run(void* workspace, const Start& start, const Store& store) const {
    steps_.run([&](int64_t begin, int64_t end, int worker) {
      auto add = start(Arena(scratch_of(worker, workspace)));
      for (int64_t chunk = begin / shape_.chunk_steps; chunk * shape_.chunk_steps < end; ++chunk) {
        const Range steps = part_in({begin, end}, chunk, shape_.chunk_steps);
        Real* sums = steps.begin == 0 ? opened(worker, workspace) : continued(worker, workspace);
        add(chunk, steps, sums);
        if (shape_.sums > 0 && steps.size() == shape_.chunk_steps) store(chunk, Range{0, shape_.sums}, sums);
      }
    });
    if (shared_.empty()) return;
    totals_.run([&](int64_t begin, int64_t end, int /*worker*/) {
      for (int64_t i = begin / shape_.sums; i * shape_.sums < end; ++i) {
        const Range sums = part_in({begin, end}, i, shape_.sums);
        store(shared_[i].chunk, sums, add_parts(shared_[i], sums, workspace));
      }
    });
  }

 private:
  struct SharedChunk {
    int64_t chunk;
    int first_worker, last_worker;
  };

  // The workspace starts with two sets of sums for each worker: of the chunk that an earlier worker opened,
  // and of one whose first step is its own.
  size_t sums_bytes() const { return 2 * workers() * size_ * sizeof(Real); }
  Real* continued(int worker, void* workspace) const {
    return static_cast<Real*>(workspace) + worker * size_;
  }
  Real* opened(int worker, void* workspace) const { return continued(workers() + worker, workspace); }

  // The part of a range that lies in one of the groups of `size`, counted from that group's start.
  static Range part_in(Range range, int64_t group, int64_t size) {
    return range.moved(-group * size).within({0, size});
  }

  Real* add_parts(const SharedChunk& shared, Range sums, void* workspace) const {
    Real* totals = opened(shared.first_worker, workspace);
    std::array<double, 256> wide;
    const int64_t end = sums.end * shape_.sum_width;
    for (int64_t first = sums.begin * shape_.sum_width; first < end; first += std::ssize(wide)) {
      const int64_t count = std::min<int64_t>(end - first, wide.size());
      // The parts are too short and too many for the hardware's prefetchers.
      for (int worker = shared.first_worker + 1; worker <= shared.last_worker; ++worker) {
        for (int64_t i = 0; i < count; i += kCacheLine / sizeof(Real))
          prefetch(continued(worker, workspace) + first + i, 0);
      }
      std::copy_n(totals + first, count, wide.begin());
      for (int worker = shared.first_worker + 1; worker <= shared.last_worker; ++worker) {
        const Real* part = continued(worker, workspace) + first;
        for (int64_t i = 0; i < count; ++i) wide[i] += part[i];
      }
      std::copy_n(wide.begin(), count, totals + first);
    }
    return totals;
  }

  Shape shape_;
  ParallelLoop steps_, totals_;
  int64_t size_;  // of a set of sums, in whole cache lines
  std::vector<SharedChunk> shared_;
};

}  // namespace kernels::cpu
