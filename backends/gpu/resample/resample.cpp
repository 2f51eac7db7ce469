// The forward pass of a resampling, along one axis after another.
#include "resample/bands.hpp"

namespace kernels::gpu {
namespace {

template <class Traits, bool kIsLinear>
struct Interpolate : Bands<Traits> {
  using Base = Bands<Traits>;
  using Base::depth, Base::height, Base::width;
  using typename Base::Index, typename Base::T;
  using Values = Pack<Real<T>, Base::kLanes>;

  GPU_INLINE static Values blend(Values first, const Values& second, Real<T> weight) {
    if (weight == 0) return first;
    GPU_UNROLL
    for (int i = 0; i < Base::kLanes; ++i)
      first.lane[i] = first.lane[i] * (1 - weight) + second.lane[i] * weight;
    return first;
  }

  GPU_INLINE void operator()(Index item) const {
    const auto place = this->locate(item);
    const auto layers = depth.taps(place.layer), columns = width.taps(place.column);
    const auto along_width = [&](Index layer, Index row) {
      const Index position = (layer * height.in + row) * width.in + columns.first;
      const Values first = convert<Real<T>>(place.read.load(this->from, position));
      if (!kIsLinear) return first;
      return blend(first,
                   convert<Real<T>>(place.read.load(this->from, position + (columns.weight != 0 ? 1 : 0))),
                   columns.weight);
    };
    const auto line = [&](Index row) {
      const Values first = along_width(layers.first, row);
      return kIsLinear && layers.weight != 0 ? blend(first, along_width(layers.first + 1, row), layers.weight)
                                             : first;
    };
    Values upper{}, lower{};
    Index upper_row = -1, lower_row = -1;
    GPU_NO_UNROLL
    for (Index row = place.first_row; row < place.end_row; ++row) {
      const auto rows = height.taps(row);
      if (rows.first != upper_row) upper = kIsLinear && rows.first == lower_row ? lower : line(rows.first);
      upper_row = rows.first;
      if (kIsLinear && rows.weight != 0 && lower_row != upper_row + 1)
        lower = line(lower_row = upper_row + 1);
      this->write(place, row, kIsLinear ? blend(upper, lower, rows.weight) : upper);
    }
  }
};

}  // namespace

void Resample::run(const Run& run) const { launch_bands<Interpolate>(resampling_, true, run); }

}  // namespace kernels::gpu
