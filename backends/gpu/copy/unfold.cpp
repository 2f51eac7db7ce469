// unfold. It moves words, not numbers. A thread has one patch in a few planes, and taps of one row of the
// window.
#include "copy/copy.hpp"
#include "copy/exchange.hpp"

namespace kernels::gpu {
namespace {

template <class Word>
using SpreadWords = KernelTraits<Word, int32_t, void, 4, false>;
template <class Word>
using WideWords = KernelTraits<Word, int64_t, void, 1, false>;

template <class Traits>
struct PatchRows {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;

  struct Row {
    Channels<Traits> image;
    Channels<Traits> columns;
    Index y;       // -1 in the padding
    Index x;       // of tap 0
    Index target;  // likewise
  };

  ThreadMapping<Traits> mapping;
  SlidingAxis<Index> down;
  SlidingAxis<Index> across;
  Divisor<Index> patches;
  Divisor<Index> patches_per_row;
  const T* image;
  T* columns;

  PatchRows(const plugin::Patches& problem, int64_t runs, const Run& run)
      : mapping({1, problem.batch * problem.channels, false},
                problem.out_plane() * runs * problem.axes[1].kernel),
        down(problem.axes[1]),
        across(problem.axes[2]),
        patches(problem.out_plane()),
        patches_per_row(problem.axes[2].out),
        image(run.input<T>(0)),
        columns(run.output<T>(0)) {}

  GPU_INLINE Row row(const typename ThreadMapping<Traits>::Place& place, Index patch, Index tap_row) const {
    const Index target = tap_row * across.kernel * patches.value() + patch;
    const Index x = across.start(patches_per_row.take(patch));
    const Index y = down.start(patch) + tap_row * down.dilation.value();
    return {mapping.channels(place, down.in * across.in),
            mapping.channels(place, down.kernel * across.kernel * patches.value()),
            y < down.in ? most<Index>(y, -1) : -1, x, target};
  }
};

// With a stride of 1, neighbouring patches are neighbours in the image too.
template <class Traits>
struct CopyPatches {
  using Index = typename Traits::Index;
  using Words = Pack<typename Traits::Element, Traits::kLanes>;

  PatchRows<Traits> rows;

  GPU_INLINE void operator()(Index item) const {
    const auto place = rows.mapping.locate(item);
    Index tap_row = place.position;
    const Index patch = rows.patches.take(tap_row);
    const auto row = rows.row(place, patch, tap_row);
    const SlidingAxis<Index>& across = rows.across;
    in_batches<Traits::kLanes == 1 ? 1 : 3>(
        across.kernel,
        [&](Index tap) {
          const Index x = row.x + tap * across.dilation.value();
          return row.y >= 0 && x >= 0 && x < across.in ? row.image.load(rows.image, row.y * across.in + x)
                                                       : Words{};
        },
        [&](const Words& words, Index tap) {
          row.columns.store(rows.columns, row.target + tap * rows.patches.value(), words);
        });
  }
};

template <class Traits>
struct ExchangePatches {
  using Index = int32_t;
  using Shared = RunExchange<Traits>;
  using Words = Pack<typename Traits::Element, Traits::kLanes>;

  PatchRows<Traits> rows;
  RunLengths<Traits> lengths;
  Index plane_step;  // between a thread's lanes in the image

  GPU_INLINE auto locate(Index item, Reach<Index>& taps) const {
    const auto place = rows.mapping.locate(item);
    Index rest = place.position;
    const Index patch = rows.patches.take(rest);
    taps = lengths.take(rest);
    return rows.row(place, patch, rest);
  }

  GPU_INLINE void operator()(const Warp<Index>& warp, Shared& shared) const {
    const SlidingAxis<Index>& across = rows.across;
    warp.each([&](int thread) { shared.runs[thread] = {}; });
    warp.each_item([&](int thread, Index item) {
      Reach<Index> taps;
      const auto row = locate(item, taps);
      if (row.y < 0) return;
      shared.runs[thread] = {row.image.offset(row.y * across.in),
                             row.x + taps.first * across.dilation.value(), taps.count, row.image.lanes};
    });
    warp.each([&](int thread) {
      shared.for_each_element(thread, lengths.bits, [&](int owner, int i, const auto& run) {
        const Index x = i < run.count ? run.x + i * across.dilation.value() : -1;
        const Channels<Traits> source{run.row, plane_step, 1, run.planes};
        shared.put(owner, i, x >= 0 && x < across.in ? source.load(rows.image, x) : Words{});
      });
    });
    warp.each_item([&](int thread, Index item) {
      Reach<Index> taps;
      const auto row = locate(item, taps);
      GPU_NO_UNROLL
      for (int i = 0; i < taps.count; ++i) {
        row.columns.store(rows.columns, row.target + taps.position(i) * rows.patches.value(),
                          shared.get(thread, i));
      }
    });
  }
};

template <class Traits>
void copy_patches(const plugin::Patches& patches, const Run& run) {
  const PatchRows<Traits> rows(patches, 1, run);
  launch(Queue::of(run), rows.mapping.items(), CopyPatches<Traits>{rows});
}

template <class Traits>
void exchange_patches(const plugin::Patches& patches, const Run& run) {
  const RunLengths<Traits> lengths(patches.axes[2].kernel);
  const PatchRows<Traits> rows(patches, lengths.runs.value(), run);
  launch(Queue::of(run), rows.mapping.items(),
         ExchangePatches<Traits>{rows, lengths, rows.mapping.lane_step(patches.in_plane())});
}

}  // namespace

void ImageToColumns::run(const Run& run) const {
  const auto copy = [&](auto word) {
    using Word = decltype(word);
    const plugin::Axis& across = patches_.axes[2];
    if (!has_narrow_sizes(patches_, patches_.batch * patches_.channels))
      return copy_patches<WideWords<Word>>(patches_, run);
    if constexpr (sizeof(Word) <= 8) {
      if (across.kernel > 1 && across.stride > across.dilation)
        return exchange_patches<SpreadWords<Word>>(patches_, run);
    }
    copy_patches<SpreadWords<Word>>(patches_, run);
  };
  // A complex number may be aligned to its components only.
  if (patches_.dtype == DType::complex128) return copy(Pack<uint64_t, 2>{});
  if (patches_.dtype == DType::complex64) return copy(Pack<uint32_t, 2>{});
  if (patches_.dtype == DType::float64) return copy(uint64_t{});
  if (patches_.dtype == DType::float32) return copy(uint32_t{});
  return copy(uint16_t{});
}

}  // namespace kernels::gpu
