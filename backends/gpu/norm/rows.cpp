// The forward pass of layer norm. A row stays in registers, so its variance is taken around its mean.
#include "norm/rows.hpp"

#include <cmath>

namespace kernels::gpu {
namespace {

constexpr int kForwardValues = 32;

template <class Rows>
struct StandardizeRows : Rows {
  using Rows::kThreads, Rows::kLanes, Rows::mapping, Rows::for_each_pack;
  using typename Rows::Index, typename Rows::T;
  static constexpr int kResidentBlocks = 4;

  struct Spread {
    float sum, largest;  // of the deviations from the row's first element, and of their magnitudes
  };
  struct Shared {
    Spread spreads[kThreads];
    float squares[kThreads];
  };

  const T* x;
  T* y;
  Numbers<T> scale, bias, saved_mean, saved_variance;

  // A power of two that keeps the squares of deviations in the range of float32.
  GPU_INLINE float magnifier(float largest) const {
    if (largest > 0x1p40F) return 0x1p-80F;
    return largest < 0x1p-40F && this->epsilon < static_cast<float>(kTinyEpsilon) ? 0x1p90F : 1;
  }

  GPU_INLINE void operator()(const Block<kThreads>& block, Shared& shared) const {
    PerThread<Pack<Pack<float, kLanes>, Rows::kPacks>, kThreads> deviations;
    PerThread<Spread, kThreads> spreads;
    PerThread<float, kThreads> origins, squares;
    const auto for_each_deviation = [&](int thread, const auto& visit) {
      for_each_pack(mapping.locate(block.number(), thread), [&](int pack, Index /*column*/) {
        GPU_UNROLL
        for (float& deviation : deviations[thread].lane[pack].lane) visit(deviation);
      });
    };
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      const T first = x[place.first];
      const auto packs = this->fetch(x, place);
      GPU_UNROLL
      for (int pack = 0; pack < Rows::kPacks; ++pack)
        deviations[thread].lane[pack] = convert<float>(packs.lane[pack]);
      origins[thread] = convert<float>(first);
      Spread& spread = spreads[thread] = {};
      for_each_deviation(thread, [&](float& deviation) {
        deviation -= origins[thread];
        spread = {spread.sum + deviation, std::fmax(spread.largest, std::abs(deviation))};
      });
    });
    mapping.reduce(block, spreads, shared.spreads, [](Spread& own, const Spread& other) {
      own = {own.sum + other.sum, std::fmax(own.largest, other.largest)};
    });
    block.each_alone([&](int thread) {
      const float offset = spreads[thread].sum * this->inverse_length,
                  factor = magnifier(spreads[thread].largest);
      squares[thread] = 0;
      for_each_deviation(thread, [&](float& deviation) {
        deviation = (deviation - offset) * factor;
        squares[thread] += deviation * deviation;
      });
    });
    mapping.reduce(block, squares, shared.squares, [](float& own, float other) { own += other; });
    block.each_alone([&](int thread) {
      const auto place = mapping.locate(block.number(), thread);
      const float factor = magnifier(spreads[thread].largest),
                  variance = squares[thread] * this->inverse_length;
      const float inverse = 1 / std::sqrt(variance + this->epsilon * factor * factor);
      if (place.packs > 0 && place.sharer == 0) {
        saved_mean.set(place.strand, origins[thread] + spreads[thread].sum * this->inverse_length);
        saved_variance.set(place.strand,
                           this->inverse_deviation ? inverse * factor : variance / factor / factor);
      }
      if (y == nullptr) return;
      for_each_pack(place, [&](int pack, Index column) {
        const auto scales = scale.template get_pack<kLanes>(column, 1);
        auto results = bias.template get_pack<kLanes>(column, 0);
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i)
          results.lane[i] += deviations[thread].lane[pack].lane[i] * inverse * scales.lane[i];
        store(y + place.first + column, convert<T>(results), this->aligned);
      });
    });
  }
};

}  // namespace

NormalizeRows::NormalizeRows(const Problem& problem)
    : sets_(problem), rows_(plan_rows(sets_, kForwardValues)) {}

void NormalizeRows::run(const Run& run) const {
  with_row_packs<kForwardValues>(
      sets_, rows_, {run.input(0), run.output(0)}, [&]<class Rows>(const Rows& rows) {
        using T = typename Rows::T;
        launch(Queue::of(run), rows_.blocks(),
               StandardizeRows<Rows>{rows, run.input<T>(0), run.output<T>(0), Numbers<T>::input(run, kScale),
                                     Numbers<T>::input(run, 2), Numbers<T>::output(run, 1),
                                     Numbers<T>::output(run, 2)});
      });
}

}  // namespace kernels::gpu
