// unfold and fold.
#include "sites.hpp"
#include "sliding.hpp"

namespace kernels::gpu {
namespace {

// A thread has `lanes` neighbouring patches, and some taps of one row of the window. Its neighbours have the
// taps between those, so that a warp reads whole sectors at any stride.
template <class T, class IndexType, int lanes>
struct CopyPatches {
  using Index = IndexType;

  SlidingAxis<Index> rows;
  SlidingAxis<Index> columns;
  Divisor<Index> sharers;
  Divisor<Index> packs;
  Divisor<Index> window_rows;
  Divisor<Index> patches_per_row;
  const T* image;
  T* out;

  GPU_INLINE void operator()(Index item) const {
    const Index first_tap = sharers.take(item);
    const Index patch = packs.take(item) * lanes;
    T* const target = out + item * columns.kernel * packs.value() * lanes + patch;
    const Index below = window_rows.take(item) * rows.dilation.value();
    const T* const plane = image + item * rows.in * columns.in;

    Index row_offsets[lanes];  // -1 in the padding
    Index starts[lanes];
    Index row = patch;
    Index column = patches_per_row.take(row);
    GPU_UNROLL
    for (int i = 0; i < lanes; ++i) {
      const Index y = rows.start(row) + below;
      row_offsets[i] = y >= 0 && y < rows.in ? y * columns.in : -1;
      starts[i] = columns.start(column);
      if (++column == columns.out) {
        column = 0;
        ++row;
      }
    }
    GPU_NO_UNROLL
    for (Index tap = first_tap; tap < columns.kernel; tap += sharers.value()) {
      Pack<T, lanes> values{};
      GPU_UNROLL
      for (int i = 0; i < lanes; ++i) {
        const Index x = starts[i] + tap * columns.dilation.value();
        if (row_offsets[i] >= 0 && x >= 0 && x < columns.in) values.lane[i] = plane[row_offsets[i] + x];
      }
      store(target + tap * packs.value() * lanes, values);
    }
  }
};

template <class T, class Index, int lanes>
void copy_patches(const plugin::Patches& patches, const Run& run) {
  const plugin::Axis& rows = patches.axes[1];
  const plugin::Axis& columns = patches.axes[2];
  const int64_t sharers =
      std::clamp<int64_t>(columns.stride / columns.dilation, 1, std::min<int64_t>(columns.kernel, 16));
  const int64_t packs = patches.out_plane() / lanes;
  launch(Queue::of(run), patches.batch * patches.channels * rows.kernel * packs * sharers,
         CopyPatches<T, Index, lanes>{SlidingAxis<Index>(rows), SlidingAxis<Index>(columns),
                                      Divisor<Index>(sharers), Divisor<Index>(packs),
                                      Divisor<Index>(rows.kernel), Divisor<Index>(columns.out),
                                      run.input<T>(0), run.output<T>(0)});
}

// Takes the widest stores that divide a row of the columns.
template <class T, int lanes = kAccessBytes / sizeof(T)>
void copy_narrow_patches(const plugin::Patches& patches, const Run& run) {
  if constexpr (lanes == 1 || lanes * sizeof(T) < 8) {
    copy_patches<T, int32_t, 1>(patches, run);
  } else if (patches.out_plane() % lanes == 0 && alignment_of({run.output(0)}) % (lanes * sizeof(T)) == 0) {
    copy_patches<T, int32_t, lanes>(patches, run);
  } else {
    copy_narrow_patches<T, lanes / 2>(patches, run);
  }
}

// A thread gathers one pixel from the patches that cover it.
template <class F>
struct SumPatches {
  using Index = typename F::Index;
  using Sum = typename F::Sum;

  Sites<F> sites;
  SlidingAxis<Index> rows;
  SlidingAxis<Index> columns;
  Divisor<Index> width;
  const typename F::Element* patches;
  typename F::Element* image;

  GPU_INLINE void operator()(Index item) const {
    const auto site = sites.locate(item);
    Index y = site.position;
    const Reach<Index> across = columns.outputs(width.take(y));
    const Reach<Index> down = rows.outputs(y);
    const Channels<F> source = sites.channels(site, rows.kernel * columns.kernel * rows.out * columns.out);
    Pack<typename F::Total, F::kLanes> sums{};
    GPU_NO_UNROLL
    for (Index i = 0; i < down.count; ++i) {
      for (Index j = 0; j < across.count; ++j) {
        const Index tap = down.tap_of(i) * columns.kernel + across.tap_of(j);
        const auto values =
            source.load(patches, (tap * rows.out + down.position(i)) * columns.out + across.position(j));
        GPU_UNROLL
        for (int k = 0; k < F::kLanes; ++k) sums.lane[k] += convert<Sum>(values.lane[k]);
      }
    }
    sites.channels(site, rows.in * columns.in)
        .store(image, site.position, convert<typename F::Element>(sums));
  }
};

template <class F>
void sum_patches(const plugin::Patches& patches, const Planes& planes, const Run& run) {
  using Index = typename F::Index;
  using T = typename F::Element;
  const Sites<F> sites(planes, patches.in_plane());
  launch(Queue::of(run), sites.items(),
         SumPatches<F>{sites, SlidingAxis<Index>(patches.axes[1]), SlidingAxis<Index>(patches.axes[2]),
                       Divisor<Index>(patches.axes[2].in), run.input<T>(0), run.output<T>(0)});
}

bool is_narrow(const plugin::Patches& patches, int64_t planes) {
  return fits_narrow(
      {planes * patches.in_plane(), planes * patches.taps() * patches.out_plane(), padded_extent(patches)});
}

}  // namespace

void ImageToColumns::run(const Run& run) const {
  const auto copy = [&](auto element) {
    using T = decltype(element);
    if (is_narrow(patches_, patches_.batch * patches_.channels)) return copy_narrow_patches<T>(patches_, run);
    copy_patches<T, int64_t, 1>(patches_, run);
  };
  // A complex number may be aligned to its components only.
  if (patches_.dtype == DType::complex128) return copy(Pack<uint64_t, 2>{});
  if (patches_.dtype == DType::complex64) return copy(Pack<uint32_t, 2>{});
  if (patches_.dtype == DType::float64) return copy(uint64_t{});
  if (patches_.dtype == DType::float32) return copy(uint32_t{});
  return copy(uint16_t{});
}

void ColumnsToImage::run(const Run& run) const {
  // The components of complex numbers are two channels, last.
  const int64_t count = patches_.batch * patches_.channels;
  const Planes planes =
      kComplexes.contains(patches_.dtype) ? Planes{count, 2, true} : Planes{1, count, false};
  const bool narrow =
      is_narrow(patches_, planes.batch * planes.channels) && patches_.taps() <= kLongestFloatSum;
  with_float(patches_.dtype, [&](auto element) {
    using T = decltype(element);
    if (narrow) return sum_patches<Spread<T>>(patches_, planes, run);
    sum_patches<Wide<T>>(patches_, planes, run);
  });
}

}  // namespace kernels::gpu
