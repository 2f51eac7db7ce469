// In both directions of a resampling, a thread writes a *band* of rows in one column of a few channels. What
// it has gathered from one row of the other tensor then serves several of its own.
#pragma once

#include "common/thread_mapping.hpp"
#include "resample/resample.hpp"

namespace kernels::gpu {

template <class Traits>
struct Bands {
  using Index = typename Traits::Index;
  using T = typename Traits::Element;
  using Axis = plugin::ResampledAxis<Real<T>, Index>;
  static constexpr int kLanes = Traits::kLanes;
  static constexpr int64_t kMostRows = 8;

  struct Place {
    Channels<Traits> read, written;
    Index layer, first_row, end_row, column;
  };

  Bands(const plugin::Resampling& resampling, bool is_forward, const Run& run)
      : depth(resampling.axis<Real<T>, Index>(0)),
        height(resampling.axis<Real<T>, Index>(1)),
        width(resampling.axis<Real<T>, Index>(2)),
        from(run.input<T>(0)),
        to(run.output<T>(0)),
        read_plane_(static_cast<Index>(is_forward ? resampling.in_plane() : resampling.out_plane())),
        written_plane_(static_cast<Index>(is_forward ? resampling.out_plane() : resampling.in_plane())),
        rows_(is_forward ? height.out : height.in),
        // Bands are as long as leaves enough threads.
        band_rows_(static_cast<Index>(std::clamp<int64_t>(
            resampling.batch * resampling.channels * written_plane_ / kLanes / (2 * kFullDevice), 1,
            kMostRows))),
        columns_(is_forward ? width.out : width.in),
        bands_(ceil_divide(rows_, band_rows_)),
        mapping_(Planes::merged(resampling.batch, resampling.channels, resampling.layout),
                 int64_t{written_plane_} / rows_ * bands_.value()) {}

  int64_t items() const { return mapping_.items(); }

  GPU_INLINE Place locate(Index item) const {
    const auto place = mapping_.locate(item);
    Index layer = place.position;
    const Index column = columns_.take(layer), first_row = bands_.take(layer) * band_rows_;
    return {mapping_.channels(place, read_plane_),
            mapping_.channels(place, written_plane_),
            layer,
            first_row,
            least<Index>(first_row + band_rows_, rows_),
            column};
  }

  template <class Number>
  GPU_INLINE void write(const Place& place, Index row, const Pack<Number, kLanes>& values) const {
    place.written.store(to, (place.layer * rows_ + row) * columns_.value() + place.column,
                        convert<T>(values));
  }

  Axis depth, height, width;
  const T* from;
  T* to;

 private:
  Index read_plane_, written_plane_, rows_, band_rows_;
  Divisor<Index> columns_, bands_;
  ThreadMapping<Traits> mapping_;
};

// Launches Functor<Traits, is_linear> on the bands of the run's output.
template <template <class, bool> class Functor>
void launch_bands(const plugin::Resampling& resampling, bool has_short_sums, const Run& run) {
  const int64_t planes = resampling.batch * resampling.channels;
  const bool narrow =
      has_short_sums && fits_narrow({planes * resampling.in_plane(), planes * resampling.out_plane()});
  const bool packed = resampling.layout == Layout::NHWC &&
                      can_pack(resampling.dtype, resampling.channels, {run.input(0), run.output(0)});
  with_traits<Spread>(resampling.dtype, narrow, packed, [&]<class Traits>(Traits) {
    const Bands<Traits> bands(resampling, run.problem().direction() == plugin::Direction::forward, run);
    if (resampling.sampling == plugin::Sampling::linear)
      return launch(Queue::of(run), bands.items(), Functor<Traits, true>{bands});
    launch(Queue::of(run), bands.items(), Functor<Traits, false>{bands});
  });
}

}  // namespace kernels::gpu
