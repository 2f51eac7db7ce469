// A thread takes its share of a strand in *rounds* of a few packs. If one round is enough, the packs stay in
// registers while the strand's threads merge their sums. Otherwise they are read again.
#include "softmax/softmax.hpp"

#include <cmath>

#include "common/strands.hpp"

namespace kernels::gpu {
namespace {

constexpr int kSoftmaxThreads = 256;

constexpr int packs_per_round(int64_t lanes, bool narrow) { return lanes == 1 && narrow ? 16 : 4; }

// What both directions share. With `kAcross`, each lane of a pack belongs to another line.
template <class Traits, bool kAcross>
struct Lines {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Number = typename Traits::Sum;
  using Place = typename StrandMapping<Index>::Place;
  static constexpr int kThreads = kSoftmaxThreads, kLanes = Traits::kLanes,
                       kPacks = packs_per_round(kLanes, sizeof(Index) == 4);
  static constexpr int kLines = kAcross ? kLanes : 1;
  using Packs = Pack<Pack<T, kLanes>, kPacks>;
  using PerLine = Pack<Number, kLines>;
  using Totals = Pack<typename Traits::Total, kLines>;

  struct Shared {
    PerLine exchange[kThreads];
  };

  StrandMapping<Index> mapping;
  Index rounds;
  bool aligned;

  // Calls visit(pack, position) for the packs that the thread has in a round.
  template <class Visit>
  GPU_INLINE void for_each_pack(const Place& place, Index round, const Visit& visit) const {
    GPU_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      const Index own = (round * kPacks + pack) * mapping.sharers + place.sharer;
      if (own < place.packs) visit(pack, place.first + own * mapping.step);
    }
  }

  GPU_INLINE Packs fetch(const T* data, const Place& place, Index round) const {
    Packs packs{};
    if (aligned) {
      for_each_pack(place, round, [&](int pack, Index at) { packs.lane[pack] = load<kLanes>(data + at); });
    } else {
      for_each_pack(place, round,
                    [&](int pack, Index at) { packs.lane[pack] = load<kLanes>(data + at, false); });
    }
    return packs;
  }

  // Calls visit(pack, lane, line) for each element of those packs.
  template <class Visit>
  GPU_INLINE void for_each_element(const Place& place, Index round, const Visit& visit) const {
    for_each_pack(place, round, [&](int pack, Index /*at*/) {
      GPU_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) visit(pack, lane, kAcross ? lane : 0);
    });
  }

  // Stores result(pack, lane, line) for each of them.
  template <class Result>
  GPU_INLINE void write(T* data, const Place& place, Index round, const Result& result) const {
    for_each_pack(place, round, [&](int pack, Index at) {
      Pack<T, kLanes> results;
      GPU_UNROLL
      for (int lane = 0; lane < kLanes; ++lane)
        results.lane[lane] = convert<T>(result(pack, lane, kAcross ? lane : 0));
      store(data + at, results, aligned);
    });
  }

  template <class Visit>
  GPU_INLINE static void for_each_line(const Visit& visit) {
    GPU_UNROLL
    for (int line = 0; line < kLines; ++line) visit(line);
  }
};

// A thread's exponentials are relative to the largest element that it has seen, and are rescaled at the end.
template <class Traits, bool kAcross>
struct Exponentiate : Lines<Traits, kAcross> {
  using Base = Lines<Traits, kAcross>;
  using Base::kThreads, Base::kLanes, Base::kPacks, Base::kLines, Base::mapping, Base::rounds,
      Base::for_each_line;
  using typename Base::Index, typename Base::T, typename Base::Number, typename Base::PerLine;
  static constexpr int kResidentBlocks = sizeof(Number) == 8 || kAcross ? 2 : 4;
  static constexpr Number kLowest = -std::numeric_limits<Number>::infinity();

  const T* x;
  T* out;

  // Nothing is subtracted while all elements are -inf, so that their exponentials are 0.
  GPU_INLINE static Number below(Number value, Number largest) {
    return std::exp(value - (largest == kLowest ? 0 : largest));
  }

  GPU_INLINE void operator()(const Block<kThreads>& block, typename Base::Shared& shared) const {
    PerThread<Pack<Pack<Number, kLanes>, kPacks>, kThreads> kept;
    PerThread<PerLine, kThreads> own, largest, sums;
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      PerLine& seen = own[thread] = filled<kLines>(Number{kLowest});
      typename Base::Totals totals{};
      Index round = 0;
      GPU_NO_UNROLL
      do {
        const auto packs = this->fetch(x, place, round);
        const auto element = [&](int pack, int lane) { return convert<Number>(packs.lane[pack].lane[lane]); };
        const PerLine before = seen;
        this->for_each_element(place, round, [&](int pack, int lane, int line) {
          seen.lane[line] = std::fmax(seen.lane[line], element(pack, lane));
        });
        PerLine added{};
        kept[thread] = {};
        this->for_each_element(place, round, [&](int pack, int lane, int line) {
          added.lane[line] += kept[thread].lane[pack].lane[lane] =
              below(element(pack, lane), seen.lane[line]);
        });
        for_each_line([&](int line) {
          if (round > 0 && seen.lane[line] != before.lane[line])
            totals.lane[line] = {totals.lane[line] * below(before.lane[line], seen.lane[line])};
          totals.lane[line] += added.lane[line];
        });
      } while (++round < rounds);
      largest[thread] = seen;
      sums[thread] = convert<Number>(totals);
    });
    mapping.reduce(block, largest, shared.exchange, [](PerLine& a, const PerLine& b) {
      for_each_line([&](int line) { a.lane[line] = std::fmax(a.lane[line], b.lane[line]); });
    });
    block.each_alone([&](int thread) {
      for_each_line([&](int line) {
        own[thread].lane[line] = below(own[thread].lane[line], largest[thread].lane[line]);
        sums[thread].lane[line] *= own[thread].lane[line];
      });
    });
    mapping.reduce(block, sums, shared.exchange, AddLanes());
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      PerLine factors;
      for_each_line([&](int line) {
        factors.lane[line] = (rounds == 1 ? own[thread].lane[line] : 1) / sums[thread].lane[line];
      });
      if (rounds == 1) {
        return this->write(out, place, 0, [&](int pack, int lane, int line) {
          return kept[thread].lane[pack].lane[lane] * factors.lane[line];
        });
      }
      // What was read last is the likeliest to be in the cache.
      GPU_NO_UNROLL
      for (Index round = rounds; round-- > 0;) {
        const auto packs = this->fetch(x, place, round);
        this->write(out, place, round, [&](int pack, int lane, int line) {
          return below(convert<Number>(packs.lane[pack].lane[lane]), largest[thread].lane[line]) *
                 factors.lane[line];
        });
      }
    });
  }
};

template <class Traits, bool kAcross>
struct Differentiate : Lines<Traits, kAcross> {
  using Base = Lines<Traits, kAcross>;
  using Base::kThreads, Base::mapping, Base::rounds;
  using typename Base::Index, typename Base::T, typename Base::Number, typename Base::PerLine,
      typename Base::Packs;
  static constexpr int kResidentBlocks = sizeof(Number) == 8 || Base::kLanes == 8 ? 2 : 3;

  const T* out;
  const T* out_grad;
  T* x_grad;

  GPU_INLINE void operator()(const Block<kThreads>& block, typename Base::Shared& shared) const {
    PerThread<Packs, kThreads> results, gradients;
    PerThread<PerLine, kThreads> sums;
    const auto fetch = [&](int thread, const auto& place, Index round) {
      results[thread] = this->fetch(out, place, round);
      gradients[thread] = this->fetch(out_grad, place, round);
    };
    const auto element = [](const Packs& packs, int pack, int lane) {
      return convert<Number>(packs.lane[pack].lane[lane]);
    };
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      typename Base::Totals totals{};
      Index round = 0;
      GPU_NO_UNROLL
      do {
        fetch(thread, place, round);
        PerLine added{};
        this->for_each_element(place, round, [&](int pack, int lane, int line) {
          added.lane[line] += element(results[thread], pack, lane) * element(gradients[thread], pack, lane);
        });
        Base::for_each_line([&](int line) { totals.lane[line] += added.lane[line]; });
      } while (++round < rounds);
      sums[thread] = convert<Number>(totals);
    });
    mapping.reduce(block, sums, shared.exchange, AddLanes());
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      GPU_NO_UNROLL
      for (Index round = rounds; round-- > 0;) {
        if (round < rounds - 1) fetch(thread, place, round);
        this->write(x_grad, place, round, [&](int pack, int lane, int line) {
          return element(results[thread], pack, lane) *
                 (element(gradients[thread], pack, lane) - sums[thread].lane[line]);
        });
      }
    });
  }
};

}  // namespace

void Softmax::run(const Run& run) const {
  const DType dtype = run.problem().dtype();
  bool narrow = fits_narrow({lines_.outer * lines_.extent * lines_.inner});
  const auto strands_of = [&](int64_t lanes) {
    return Strands(lines_.outer, lines_.extent, lines_.inner, lanes, kSoftmaxThreads,
                   packs_per_round(lanes, narrow));
  };
  const auto rounds_of = [&](const Strands& strands) {
    return ceil_divide(strands.packs(), int64_t{strands.sharers} * packs_per_round(strands.lanes, narrow));
  };
  Strands strands = strands_of(Strands::lanes_for(dtype, lines_.extent, lines_.inner));
  narrow = narrow && rounds_of(strands) <= kLongestFloatSum / 4;
  if (!narrow) strands = strands_of(1);
  const bool aligned = alignment_of({run.input(0), run.input(1), run.output(0)}) == kAccessBytes;
  with_traits<Single>(dtype, narrow, strands.lanes > 1, [&]<class Traits>(Traits) {
    using T = typename Traits::Element;
    using Index = typename Traits::Index;
    const auto start = [&]<bool kAcross>(std::bool_constant<kAcross>) {
      const Lines<Traits, kAcross> lines{StrandMapping<Index>(strands),
                                         static_cast<Index>(rounds_of(strands)), aligned};
      if (!run.problem().has_input(1))
        return launch(Queue::of(run), strands.blocks(),
                      Exponentiate<Traits, kAcross>{lines, run.input<T>(0), run.output<T>(0)});
      launch(Queue::of(run), strands.blocks(),
             Differentiate<Traits, kAcross>{lines, run.input<T>(0), run.input<T>(1), run.output<T>(0)});
    };
    strands.are_rows() ? start(std::false_type()) : start(std::bool_constant<(Traits::kLanes > 1)>());
  });
}

}  // namespace kernels::gpu
