// What the two directions of layer norm share: a thread's packs of one row.
#pragma once

#include "norm/norm.hpp"
#include "norm/numbers.hpp"

namespace kernels::gpu {

inline constexpr int kRowThreads = 256;

// Declines unless the sets are rows, and a block holds one with `values` elements in each thread.
inline Strands plan_rows(const plugin::Normalization& sets, int values) {
  require(sets.plane == 1 && sets.groups == 1 && !sets.across_batch,
          "needs sets that are the rows of a matrix");
  require(fits_narrow({sets.batch * sets.channels}), "needs 32-bit indices");
  const int64_t lanes = Strands::lanes_for(sets.dtype, sets.channels, 1);
  const auto packs = static_cast<int>(lanes == 1 ? values / 2 : values / lanes);
  require(sets.channels <= kRowThreads * packs * lanes, "needs rows that fit a block's registers");
  return {sets.batch, sets.channels, 1, lanes, kRowThreads, packs};
}

template <class Traits, int kValues>
struct RowPacks {
  using Index = int32_t;
  using T = typename Traits::Element;
  using Place = StrandMapping<Index>::Place;
  static constexpr int kThreads = kRowThreads, kLanes = Traits::kLanes;
  static constexpr int kPacks = kLanes == 1 ? kValues / 2 : kValues / kLanes;
  using Packs = Pack<Pack<T, kLanes>, kPacks>;

  StrandMapping<Index> mapping;
  bool aligned;
  float inverse_length;
  float epsilon;
  bool inverse_deviation;

  // Calls visit(pack, column) for each pack that the thread has.
  template <class Visit>
  GPU_INLINE void for_each_pack(const Place& place, const Visit& visit) const {
    GPU_UNROLL
    for (int pack = 0; pack < kPacks; ++pack) {
      const Index own = pack * mapping.sharers + place.sharer;
      if (own < place.packs) visit(pack, own * kLanes);
    }
  }

  GPU_INLINE Packs fetch(const T* data, const Place& place) const {
    Packs packs{};
    data += place.first;
    if (aligned) {
      for_each_pack(place, [&](int pack, Index column) { packs.lane[pack] = load<kLanes>(data + column); });
    } else {
      for_each_pack(place,
                    [&](int pack, Index column) { packs.lane[pack] = load<kLanes>(data + column, false); });
    }
    return packs;
  }
};

// Calls visit(RowPacks{...}) with the traits of the problem.
template <int kValues, class Visit>
void with_row_packs(const plugin::Normalization& sets, const Strands& rows,
                    std::initializer_list<const void*> images, const Visit& visit) {
  with_traits<Single>(sets.dtype, true, rows.lanes > 1, [&]<class Traits>(Traits) {
    if constexpr (std::is_same_v<typename Traits::Sum, float>) {
      visit(RowPacks<Traits, kValues>{StrandMapping<int32_t>(rows), alignment_of(images) == kAccessBytes,
                                      1 / static_cast<float>(sets.channels), static_cast<float>(sets.epsilon),
                                      sets.inverse_deviation});
    }
  });
}

}  // namespace kernels::gpu
