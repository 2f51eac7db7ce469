// The gradients of layer norm, which read x and y_grad once.
#include <cmath>

#include "norm/rows.hpp"

namespace kernels::gpu {
namespace {

constexpr int kBackwardValues = 16, kResident = 2;
// Each of this many blocks writes a row of partial sums. They are all resident at once on an H100.
constexpr int64_t kUsualBlocks = 132 * kResident;

template <class Rows>
struct DifferentiateRows : Rows {
  using Rows::kThreads, Rows::kLanes, Rows::kPacks, Rows::mapping, Rows::for_each_pack;
  using typename Rows::Index, typename Rows::T, typename Rows::Packs;
  using Lanes = Pack<float, kLanes>;
  static constexpr int kResidentBlocks = kResident;

  struct Shared {
    Pack<float, 2> sums[kThreads];
    Lanes columns[kThreads];
  };
  struct Row {
    Packs x, y_grad;
    float mean, inverse;

    GPU_INLINE float normalized(int pack, int lane) const {
      return (convert<float>(x.lane[pack].lane[lane]) - mean) * inverse;
    }
    GPU_INLINE float gradient(int pack, int lane) const {
      return convert<float>(y_grad.lane[pack].lane[lane]);
    }
  };
  using Columns = PerThread<Pack<Lanes, kPacks>, kThreads>;

  Index tiles, blocks, length;
  const T* x;
  const T* y_grad;
  T* x_grad;
  const float* saved_mean;
  const float* saved_variance;
  Numbers<T> scale;
  float* partials;  // [2, blocks, length]: of scale_grad, and of bias_grad

  GPU_INLINE void operator()(const Block<kThreads>& block, Shared& shared) const {
    Columns scale_grads{}, bias_grads{};
    GPU_NO_UNROLL
    for (Index tile = block.number(); tile < tiles; tile += blocks) {
      PerThread<Row, kThreads> rows;
      PerThread<Pack<float, 2>, kThreads> sums;
      block.each_alone([&](int thread) {
        const auto place = mapping.locate(tile, thread);
        const Index set = place.packs > 0 ? place.strand : 0;
        Row& row = rows[thread] = {this->fetch(x, place), this->fetch(y_grad, place), saved_mean[set],
                                   saved_variance[set]};
        if (!this->inverse_deviation) row.inverse = 1 / std::sqrt(row.inverse + this->epsilon);
        sums[thread] = {};
        for_each_pack(place, [&](int pack, Index column) {
          const Lanes scales = scale.template get_pack<kLanes>(column, 1);
          GPU_UNROLL
          for (int i = 0; i < kLanes; ++i) {
            const float normalized = row.normalized(pack, i), gradient = row.gradient(pack, i);
            const float scaled = rounded_product(gradient, scales.lane[i]);
            sums[thread].lane[0] += scaled;
            sums[thread].lane[1] += scaled * normalized;
            scale_grads[thread].lane[pack].lane[i] += gradient * normalized;
            bias_grads[thread].lane[pack].lane[i] += gradient;
          }
        });
      });
      if (x_grad == nullptr) continue;
      mapping.reduce(block, sums, shared.sums, AddLanes());
      block.each_alone(
          [&](int thread) { write_row(mapping.locate(tile, thread), rows[thread], sums[thread]); });
    }
    if (partials == nullptr) return;
    write_partials(block, shared, scale_grads, partials + block.number() * length);
    write_partials(block, shared, bias_grads, partials + (blocks + block.number()) * length);
  }

  GPU_INLINE void write_row(const typename Rows::Place& place, const Row& row,
                            const Pack<float, 2>& sums) const {
    const float by_mean = sums.lane[0] * this->inverse_length,
                by_variance = sums.lane[1] * this->inverse_length;
    for_each_pack(place, [&](int pack, Index column) {
      Lanes results = scale.template get_pack<kLanes>(column, 1);
      GPU_UNROLL
      for (int i = 0; i < kLanes; ++i) {
        const float through = by_mean + row.normalized(pack, i) * by_variance;
        results.lane[i] = (rounded_product(row.gradient(pack, i), results.lane[i]) - through) * row.inverse;
      }
      store(x_grad + place.first + column, convert<T>(results), this->aligned);
    });
  }

  // Adds up the threads that have the same columns.
  GPU_INLINE void write_partials(const Block<kThreads>& block, Shared& shared, Columns& columns,
                                 float* to) const {
    GPU_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      PerThread<Lanes, kThreads> totals;
      block.each_alone([&](int thread) { totals[thread] = columns[thread].lane[pack]; });
      block.reduce(totals, mapping.per_block, mapping.sharers, shared.columns, AddLanes());
      block.each_alone([&](int thread) {
        const Index column = (pack * mapping.sharers + thread) * kLanes;
        if (thread < mapping.sharers && column < length) store(to + column, totals[thread]);
      });
    }
  }
};

}  // namespace

NormalizeRowsGrad::NormalizeRowsGrad(const Problem& problem)
    : sets_(problem), rows_(plan_rows(sets_, kBackwardValues)), blocks_(rows_.blocks()) {
  std::vector<Stream> sums;
  for (const size_t i : {1, 2}) {
    if (problem.has_output(i))
      sums.emplace_back(from_dlpack(problem.output(i).dtype), std::array{Stream::Axis{sets_.channels, 1}});
  }
  if (sums.empty()) return;
  blocks_ = std::min(blocks_, kUsualBlocks * ceil_divide(blocks_, kUsualBlocks * kLongestFloatSum / 2));
  totals_.emplace(AxisReduction::of_rows(DType::float32, blocks_, sets_.channels, std::move(sums)), 0);
}

void NormalizeRowsGrad::run(const Run& run) const {
  float* const partials = totals_ ? run.workspace<float>() : nullptr;
  with_row_packs<kBackwardValues>(
      sets_, rows_, {run.input(0), run.input(kYGrad), run.output(0)}, [&]<class Rows>(const Rows& rows) {
        using T = typename Rows::T;
        launch(Queue::of(run), blocks_,
               DifferentiateRows<Rows>{rows, static_cast<int32_t>(rows_.blocks()),
                                       static_cast<int32_t>(blocks_), static_cast<int32_t>(sets_.channels),
                                       run.input<T>(0), run.input<T>(kYGrad), run.output<T>(0),
                                       run.input<float>(kSavedMean), run.input<float>(kSavedVariance),
                                       Numbers<T>::input(run, kScale), partials});
      });
  if (!totals_) return;
  const float* bias_partials = partials + blocks_ * sets_.channels;
  if (run.output(1) == nullptr)
    return (*totals_)(Queue::of(run), std::array<const void*, 2>{bias_partials, run.output(2)}, nullptr);
  if (run.output(2) == nullptr)
    return (*totals_)(Queue::of(run), std::array<const void*, 2>{partials, run.output(1)}, nullptr);
  (*totals_)(Queue::of(run),
             std::array<const void*, 4>{partials, bias_partials, run.output(1), run.output(2)}, nullptr);
}

}  // namespace kernels::gpu
