// The kernel of one stage of an AxisReduction. Its terms come from a stream, or from an interpreter.
#pragma once

#include "program/functions.hpp"
#include "program/reduction.hpp"

namespace kernels::gpu {

// `Terms` has kThreads, the kSums that one block takes, its Shared memory, and a function that gives each
// sum's terms at some positions. If it takes fewer sums than there are, each further sum has blocks of its
// own.
template <class Traits, class Terms>
struct ReduceStrands {
  using Index = typename Traits::Index;
  using Number = typename Traits::Number;
  using Total = std::conditional_t<std::is_same_v<Number, double>, CompensatedSum, float>;
  using Lanes = Pack<Number, Traits::kLanes>;
  static constexpr int kThreads = Terms::kThreads, kResidentBlocks = Terms::kResidentBlocks;
  static constexpr int kLanes = Traits::kLanes, kPacks = Traits::kPacks;

  struct Shared {
    typename Terms::Shared own;
    Lanes exchange[kThreads];
  };

  ReduceStrands(const AxisReduction::Stage& stage, std::span<const void* const> data)
      : mapping(stage.strands),
        tiles(stage.strands.blocks()),
        parts(stage.parts),
        packs_per_part(static_cast<Index>(
            ceil_divide(ceil_divide(stage.strands.packs(), stage.parts), stage.strands.sharers) *
            stage.strands.sharers)),
        results(static_cast<Index>(stage.request.outer * stage.request.inner)),
        sums(static_cast<int>(stage.request.sums.size())),
        first_sum_stream(static_cast<int>(stage.request.streams.size()) - sums),
        are_rows(stage.strands.are_rows()),
        takes_maximum(stage.request.takes_maximum),
        divisor(static_cast<Number>(stage.request.divisor)),
        terms(stage.request.code),
        streams(stage.request.streams, data) {}

  static void start(const Queue& queue, const AxisReduction::Stage& stage,
                    std::span<const void* const> data) {
    const int64_t groups = ceil_divide(std::ssize(stage.request.sums), Terms::kSums);
    launch(queue, stage.strands.blocks() * stage.parts * groups, ReduceStrands(stage, data));
  }

  StrandMapping<Index> mapping;
  Divisor<int32_t> tiles, parts;
  Index packs_per_part;
  Index results;  // of one part
  int sums, first_sum_stream;
  bool are_rows, takes_maximum;
  Number divisor;
  Terms terms;
  BoundStreams<Traits> streams;

  GPU_INLINE Number merged(Number a, Number b) const {
    return takes_maximum ? functions::maximum(a, b) : a + b;
  }

  GPU_INLINE void add(Pack<Total, kLanes>& totals, const typename Traits::Values& values, int count) const {
    const auto fold = [&](const auto& merge) {
      Lanes folded = values.lane[0];
      GPU_UNROLL
      for (int pack = 1; pack < kPacks; ++pack) {
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) merge(folded.lane[i], values.lane[pack].lane[i], pack < count);
      }
      return folded;
    };
    if (takes_maximum) {
      // A pack that the thread lacks repeats one that it has.
      const Lanes largest =
          fold([](Number& own, Number term, bool /*exists*/) { own = functions::maximum(own, term); });
      GPU_UNROLL
      for (int i = 0; i < kLanes; ++i)
        totals.lane[i] = {functions::maximum<Number>(totals.lane[i], largest.lane[i])};
    } else {
      const Lanes sum = fold([](Number& own, Number term, bool exists) {
        if (exists) own += term;
      });
      GPU_UNROLL
      for (int i = 0; i < kLanes; ++i) totals.lane[i] += sum.lane[i];
    }
  }

  GPU_INLINE void operator()(const Block<kThreads>& block, Shared& shared) const {
    int32_t first_sum = block.number();
    const Index tile = tiles.take(first_sum), part = parts.take(first_sum);
    PerThread<Lanes, kThreads> found[Terms::kSums];
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(tile, thread);
      const Total start{takes_maximum ? -std::numeric_limits<Number>::infinity() : 0};
      auto totals = filled<Terms::kSums>(filled<kLanes>(start));
      const Index end = least<Index>(place.packs, (part + 1) * packs_per_part);
      GPU_NO_UNROLL
      for (Index next = part * packs_per_part + place.sharer; next < end; next += kPacks * mapping.sharers) {
        Positions<Traits> at{.last = std::numeric_limits<Index>::max(), .has_whole_packs = true};
        GPU_UNROLL
        for (int pack = 0; pack < kPacks; ++pack) {
          const Index own = next + pack * mapping.sharers;
          at.first[pack] = place.first + (own < end ? own : next) * mapping.step;
          at.count += own < end ? 1 : 0;
        }
        terms.give(streams, at, shared.own, thread, first_sum,
                   [&](int sum, const typename Traits::Values& values) {
                     GPU_UNROLL
                     for (int i = 0; i < Terms::kSums; ++i) {
                       if (i == sum) add(totals.lane[i], values, at.count);
                     }
                   });
      }
      GPU_UNROLL
      for (int i = 0; i < Terms::kSums; ++i) found[i][thread] = convert<Number>(totals.lane[i]);
    });
    GPU_UNROLL
    for (int i = 0; i < Terms::kSums; ++i) {
      if (first_sum + i < sums) finish(block, shared, found[i], first_sum_stream + first_sum + i, tile, part);
    }
  }

  // Merges the totals of a strand's threads, and writes them.
  GPU_INLINE void finish(const Block<kThreads>& block, Shared& shared, PerThread<Lanes, kThreads>& found,
                         int stream, Index tile, Index part) const {
    if (are_rows) {
      PerThread<Number, kThreads> row;
      block.each_alone([&](int thread) {
        row[thread] = found[thread].lane[0];
        GPU_UNROLL
        for (int i = 1; i < kLanes; ++i) row[thread] = merged(row[thread], found[thread].lane[i]);
      });
      mapping.reduce(block, row, reinterpret_cast<Number*>(shared.exchange),
                     [&](Number& own, Number other) { own = merged(own, other); });
      block.each_alone([&](int thread) { found[thread].lane[0] = row[thread]; });
    } else {
      mapping.reduce(block, found, shared.exchange, [&](Lanes& own, const Lanes& other) {
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) own.lane[i] = merged(own.lane[i], other.lane[i]);
      });
    }
    // The lanes of a strand's results are shared among its threads.
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(tile, thread);
      const int lanes = are_rows ? 1 : kLanes;
      GPU_NO_UNROLL
      for (int lane = place.sharer; place.packs > 0 && lane < lanes; lane += mapping.sharers) {
        Number total = found[thread].lane[0];
        GPU_UNROLL
        for (int i = 1; i < kLanes; ++i) total = i == lane ? found[thread].lane[i] : total;
        streams.write_one(stream, part * results + place.strand * lanes + lane, total / divisor);
      }
    });
  }
};

}  // namespace kernels::gpu
