// fold, as a gather: a thread adds up what the patches over a pixel hold for it, in a few planes.
#include "copy/copy.hpp"
#include "copy/exchange.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct PatchSums {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Place = typename ThreadMapping<Traits>::Place;

  ThreadMapping<Traits> mapping;
  SlidingAxis<Index> rows;
  SlidingAxis<Index> columns;
  const T* patches;
  T* image;

  PatchSums(const plugin::Patches& problem, const Planes& planes, int64_t positions, const Run& run)
      : mapping(planes, positions),
        rows(problem.axes[1]),
        columns(problem.axes[2]),
        patches(run.input<T>(0)),
        image(run.output<T>(0)) {}

  GPU_INLINE Channels<Traits> target(const Place& place) const {
    return mapping.channels(place, rows.in * columns.in);
  }

  GPU_INLINE Pack<T, Traits::kLanes> sum(const Place& place, const Reach<Index>& down, Index x) const {
    const Reach<Index> across = columns.outputs(x);
    const Channels<Traits> source =
        mapping.channels(place, rows.kernel * columns.kernel * rows.out * columns.out);
    Pack<typename Traits::Total, Traits::kLanes> sums{};
    GPU_NO_UNROLL
    for (Index i = 0; i < down.count; ++i) {
      in_batches<Traits::kLanes == 1 ? 1 : 3>(
          across.count,
          [&](Index j) {
            const Index tap = down.tap_of(i) * columns.kernel + across.tap_of(j);
            return source.load(patches,
                               (tap * rows.out + down.position(i)) * columns.out + across.position(j));
          },
          [&](const Pack<T, Traits::kLanes>& values, Index) {
            GPU_UNROLL
            for (int k = 0; k < Traits::kLanes; ++k)
              sums.lane[k] += convert<typename Traits::Sum>(values.lane[k]);
          });
    }
    return convert<T>(sums);
  }
};

// With a stride of 1, neighbouring pixels read neighbouring patches.
template <class Traits>
struct SumPatches {
  using Index = typename Traits::Index;

  PatchSums<Traits> sums;
  Divisor<Index> width;

  GPU_INLINE void operator()(Index item) const {
    const auto place = sums.mapping.locate(item);
    Index y = place.position;
    const Index x = width.take(y);
    sums.target(place).store(sums.image, place.position, sums.sum(place, sums.rows.outputs(y), x));
  }
};

// Otherwise those that do are a stride apart. The image is cut into cells of one stride by one stride, and a
// thread has a run of one row of a cell.
template <class Traits>
struct ExchangeSums {
  using Index = int32_t;
  using Shared = RunExchange<Traits>;

  PatchSums<Traits> sums;
  Divisor<Index> cell_columns;
  Divisor<Index> cell_rows;
  Index cell_height;
  RunLengths<Traits> lengths;
  Index plane_step;  // between a thread's lanes in the image

  GPU_INLINE void operator()(const Warp<Index>& warp, Shared& shared) const {
    warp.each([&](int thread) { shared.runs[thread] = {}; });
    warp.each_item([&](int thread, Index item) {
      const auto place = sums.mapping.locate(item);
      Index rest = place.position;
      const Index left = cell_columns.take(rest) * lengths.length;
      const Index top = cell_rows.take(rest) * cell_height;
      const Reach<Index> run = lengths.take(rest);
      const Index x = left + run.first, y = top + rest;
      if (y >= sums.rows.in) return;
      const Index count = least(run.count, sums.columns.in - x);
      const Channels<Traits> target = sums.target(place);
      shared.runs[thread] = {target.offset(y * sums.columns.in), x, count, target.lanes};
      const Reach<Index> down = sums.rows.outputs(y);
      GPU_NO_UNROLL
      for (int i = 0; i < count; ++i) shared.put(thread, i, sums.sum(place, down, x + i));
    });
    warp.each([&](int thread) {
      shared.for_each_element(thread, lengths.bits, [&](int owner, int i, const auto& run) {
        const Channels<Traits> target{run.row, plane_step, 1, run.planes};
        if (i < run.count) target.store(sums.image, run.x + i, shared.get(owner, i));
      });
    });
  }
};

template <class Traits>
void sum_patches(const plugin::Patches& patches, const Planes& planes, const Run& run) {
  const PatchSums<Traits> sums(patches, planes, patches.in_plane(), run);
  launch(Queue::of(run), sums.mapping.items(),
         SumPatches<Traits>{sums, Divisor<typename Traits::Index>(patches.axes[2].in)});
}

template <class Traits>
void exchange_sums(const plugin::Patches& patches, const Planes& planes, const Run& run) {
  const auto cell = [&](size_t i) { return std::min(patches.axes[i].stride, patches.axes[i].in); };
  const auto cells = [&](size_t i) { return ceil_divide(patches.axes[i].in, cell(i)); };
  const RunLengths<Traits> lengths(cell(2));
  const PatchSums<Traits> sums(patches, planes, cells(2) * cells(1) * lengths.runs.value() * cell(1), run);
  launch(Queue::of(run), sums.mapping.items(),
         ExchangeSums<Traits>{sums, Divisor<int32_t>(cells(2)), Divisor<int32_t>(cells(1)),
                              static_cast<int32_t>(cell(1)), lengths,
                              sums.mapping.lane_step(patches.in_plane())});
}

}  // namespace

void ColumnsToImage::run(const Run& run) const {
  // The components of complex numbers are two channels, last.
  const int64_t count = patches_.batch * patches_.channels;
  const Planes planes =
      kComplexes.contains(patches_.dtype) ? Planes{count, 2, true} : Planes{1, count, false};
  const bool narrow =
      has_narrow_sizes(patches_, planes.batch * planes.channels) && patches_.taps() <= kLongestFloatSum;
  // Whole cells cover less than twice the image on each axis.
  const bool exchanges = !planes.channels_last && patches_.axes[2].stride > 1 &&
                         fits_narrow({4 * ceil_divide(count, 4) * patches_.in_plane()});
  with_float(patches_.dtype, [&](auto element) {
    using T = decltype(element);
    if (!narrow) return sum_patches<Wide<T>>(patches_, planes, run);
    if (exchanges) return exchange_sums<Spread<T>>(patches_, planes, run);
    sum_patches<Spread<T>>(patches_, planes, run);
  });
}

}  // namespace kernels::gpu
