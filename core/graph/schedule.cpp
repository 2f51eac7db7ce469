// The stage that cuts the operations into chains. In a chain each thread takes its own samples, rows or share
// of the channels through several operations, so that what lies between them stays in its cache. The price is
// the rows that neighbouring bands both compute. A rough model of the time picks the cheapest way to cover
// the operations.
#include <algorithm>
#include <cmath>

#include "core/graph/flows.hpp"

namespace kernels::graph {
namespace {

// ---- The model, in cycles of one thread ----

constexpr double kTermCycles = 1.0 / 24;
// Loading, finishing and storing one element of a result.
constexpr double kElementCycles = 0.12;
// One call of a kernel, with its first misses and, at a new size, some of its planning.
constexpr double kCallCycles = 5000;
// Starting the threads and waiting for the last one.
constexpr double kBarrierCycles = 8000;
// Writing or reading a byte that leaves the thread's own cache: on one thread, where another may have it, and
// where it is too large for any cache.
constexpr double kOwnByteCycles = 0.015;
constexpr double kSharedByteCycles = 0.05;
constexpr double kFarByteCycles = 0.12;
constexpr double kLargestCachedBytes = 8 << 20;
// A filter is fetched ahead of its use, so it costs less than other bytes.
constexpr double kFilterByteCycles = 0.03;
// The tensors of one call may be this much larger than a thread's cache. They pass through it in order, so
// the excess costs less than the halos and calls of more parts would.
constexpr double kCacheShare = 1.6;
// A kernel that splits its own work loses this share for each doubling of the threads.
constexpr double kLossPerDoubling = 0.03;

// These bound the time that planning takes.
constexpr int64_t kMostParts = 4096;
constexpr int32_t kLongestUnsharedChain = 16;
constexpr double kMostLoss = 1.3;

class Scheduler {
 public:
  Scheduler(const Targets& targets, const Flows& flows, int32_t operations)
      : targets_(targets), flows_(flows), best_(operations + 1), alone_(operations + 1) {}

  std::vector<Stage> run() && {
    const auto operations = static_cast<int32_t>(best_.size() - 1);
    for (int32_t end = 1; end <= operations; ++end) {
      const Flow& last = flows_[end - 1];
      threads_ = static_cast<double>(targets_.sites[last.kind[0]].team.threads().count);
      const double alone = last.can_chain ? cycles_alone(last) : 0;
      alone_[end] = alone_[end - 1] + alone;
      best_[end] = {best_[end - 1].cycles + alone, end - 1};
      if (!last.can_chain) continue;
      try_cuts(first_of_chain(end, kLongestUnsharedChain), end, 0);
      if (last.share > 1 && (end == operations || flows_[end].share == 0)) try_shares(end, last.share);
    }
    std::vector<Stage> stages;
    for (int32_t end = operations; end > 0; end = best_[end].first)
      stages.push_back({best_[end].first, end, best_[end].cut});
    std::ranges::reverse(stages);
    return stages;
  }

 private:
  // The cheapest way that is known to run the operations before some end, and its last stage.
  struct Choice {
    double cycles = 0;
    int32_t first = 0;
    std::optional<Cut> cut = {};
  };

  static double work(const Flow& flow, double cells) {
    return cells * (flow.cell_terms * kTermCycles + flow.cell_elements * kElementCycles);
  }

  double byte_cycles(double tensor_bytes) const {
    return tensor_bytes > kLargestCachedBytes ? kFarByteCycles
           : threads_ > 1                     ? kSharedByteCycles
                                              : kOwnByteCycles;
  }

  double cycles_alone(const Flow& flow) const {
    double bytes = flow.whole.cells() * flow.cell_bytes, cycles = work(flow, flow.whole.cells()) +
                                                                  flow.filter_bytes * kFilterByteCycles +
                                                                  bytes * byte_cycles(bytes);
    for (const Flow::Operand& operand : flow.operands) {
      bytes = operand.whole.cells() * operand.cell_bytes;
      cycles += bytes * byte_cycles(bytes);
    }
    return kCallCycles + std::min(cycles, cycles / threads_ * (1 + kLossPerDoubling * std::log2(threads_)) +
                                              kBarrierCycles);
  }

  // The start of the longest chain that may end here.
  int32_t first_of_chain(int32_t end, int32_t longest) const {
    int32_t first = end, follows = -1;
    for (; first > 0 && end - first < longest; --first) {
      const Flow& flow = flows_[first - 1];
      if (!flow.can_chain || flow.kind != flows_[end - 1].kind || follows >= first - 1) break;
      follows = std::max(follows, flow.follows);
    }
    return first;
  }

  // Tries ever more parts, until they fit the cache.
  void try_cuts(int32_t first, int32_t end, int64_t shares) {
    int64_t samples = 1, rows = 1;
    for (int32_t i = first; i < end; ++i) {
      samples = std::max(samples, flows_[i].whole.ranges[kSamples].end);
      rows = std::max(rows, flows_[i].whole.ranges[kRows].end);
    }
    const int64_t least = std::max<int64_t>(1, static_cast<int64_t>(threads_) / std::max<int64_t>(shares, 1));
    for (int64_t rounds = 1; least * rounds <= kMostParts; rounds += std::max<int64_t>(1, rounds / 3)) {
      const int64_t groups = std::min(samples, least * rounds);
      const Cut cut{groups, std::min(rows, (least * rounds + groups - 1) / groups), shares};
      if (try_cut(first, end, cut) || (cut.groups == samples && cut.bands == rows)) return;
    }
  }

  // The shares that end here may run side by side. Each may also repeat the operation before them, which is
  // usually the sum of the last shares' results, and so spare a barrier.
  void try_shares(int32_t end, int64_t shares) {
    const int32_t earliest = first_of_chain(end, kLongestChain);
    int32_t first = end;
    while (first > earliest && flows_[first - 1].share != 0) --first;
    for (int32_t i = first; i < end; ++i) {
      const auto crosses = [&](const Flow::Operand& operand) {
        return operand.producer >= first && flows_[operand.producer].share != flows_[i].share;
      };
      if (flows_[i].share > shares || std::ranges::any_of(flows_[i].operands, crosses)) return;
    }
    if (flows_[first].share != 1) return;
    try_cuts(first, end, shares);
    if (first > earliest) try_cuts(first - 1, end, shares);
  }

  // Considers each chain that ends here, with this cut. Returns whether finer cuts are of no use.
  bool try_cut(int32_t first, int32_t end, const Cut& cut) {
    const double rounds = std::ceil(static_cast<double>(cut.parts()) / threads_),
                 room = kCacheShare * targets_.cache_bytes;
    double cycles = 0, inner_cycles = 0, filter_bytes = 0, busiest = 0;
    // For each operation, what those after it were charged for reading its result.
    std::array<double, kLongestChain> charged{};
    const auto consider = [&](int32_t start) {
      // What does not fit the cache is read from beyond it after all.
      const double spill = std::clamp(busiest / room - 1, 0.0, 1.0);
      const double filters = filter_bytes * kFilterByteCycles * (filter_bytes + busiest < room ? 1 : rounds);
      const double total = rounds * (cycles - (1 - spill) * inner_cycles) + filters +
                           (threads_ > 1 && cut.parts() > 1 ? kBarrierCycles : 0);
      if (cut.parts() > 1 && end - start > 1 && best_[start].cycles + total < best_[end].cycles)
        best_[end] = {best_[start].cycles + total, start, cut};
      return total < kMostLoss * (alone_[end] - alone_[start]) + kBarrierCycles;
    };
    flows_.trace(first, end, cut, kBusiestPart, [&](const Flows::Duty& duty) {
      const Flow& flow = flows_[duty.operation];
      const double cells = duty.computed.empty() ? 0 : duty.computed.cells();
      double bytes = cells * flow.cell_bytes;
      const double written = bytes * byte_cycles(flow.whole.cells() * flow.cell_bytes);
      cycles += kCallCycles + work(flow, cells) + written;
      inner_cycles += charged[duty.operation - first] + (duty.delivered.empty() ? written : 0);
      if (!duty.delivered.empty() && duty.delivered != duty.computed)
        cycles += kCallCycles + duty.delivered.cells() * flow.cell_elements * kElementCycles;
      for (const Flow::Operand& operand : flow.operands) {
        const double read = cells == 0 ? 0 : flow.reads(operand, duty.computed).cells() * operand.cell_bytes;
        const double cost = read * byte_cycles(operand.whole.cells() * operand.cell_bytes);
        bytes += read;
        cycles += cost;
        if (operand.producer >= first) charged[operand.producer - first] += cost;
      }
      filter_bytes += flow.filter_bytes;
      busiest = std::max(busiest, bytes);
      return cut.shares != 0 || consider(duty.operation);
    });
    if (cut.shares != 0) consider(first);
    return busiest < room;
  }

  const Targets& targets_;
  const Flows& flows_;
  double threads_ = 1;
  std::vector<Choice> best_;   // by end
  std::vector<double> alone_;  // by end: the cycles without any chain
};

}  // namespace

void schedule(const Targets& targets, const Flows& flows, Blueprint& blueprint) {
  blueprint.stages = Scheduler(targets, flows, static_cast<int32_t>(blueprint.operations.size())).run();
}

}  // namespace kernels::graph
