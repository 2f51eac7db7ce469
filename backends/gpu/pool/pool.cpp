// Forward pooling with any window. A thread reduces one window or, where windows are large, a share of one.
// Shares are merged within a warp, and then through the workspace.
#include "pool/pool.hpp"
#include "pool/windows.hpp"

namespace kernels::gpu {
namespace {

constexpr int64_t kMostParts = 256;
constexpr int64_t kFewestTapsPerPart = 32;
// Where channels are first, a warp shares windows of this many taps that start this far apart, since threads
// with a window each would use a fraction of every sector.
constexpr int64_t kFewestTapsPerWarpShare = 4;
constexpr int64_t kNearestSharedWindows = 4;

// What a thread has made of its share of a window.
struct Partial {
  double value;
  int64_t position;
};

// Whether a share's maximum replaces another's. A share with no taps has no position.
template <class Sum, class Index>
GPU_INLINE bool wins(Sum value, Index position, Sum held, Index held_position) {
  if (position < 0 || held_position < 0) return position >= 0;
  return !beats(held, value) && (beats(value, held) || position < held_position);
}

// The last step of a reduction, and its stores.
template <class Traits, Reduction kind>
struct Results {
  using Index = typename Traits::Index;
  using Sum = typename Traits::Sum;

  Windows<Index> windows;
  Coordinates<Index> coordinates;
  bool exclusive;
  double power;
  typename Traits::Element* out;
  void* mask;
  bool long_mask;

  GPU_INLINE void write(const Channels<Traits>& channels, Index position, Pack<Sum, Traits::kLanes> values,
                        const Pack<Index, Traits::kLanes>& winners,
                        const Pack<Sum, Traits::kLanes>& scales) const {
    Sum taps = 1;
    if constexpr (kind == Reduction::mean) {
      Index at[3];
      coordinates.split(position, at);
      GPU_UNROLL
      for (int i = 0; i < 3; ++i) taps *= most<Index>(windows.axes[i].counted_taps(at[i], exclusive), 1);
    }
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      Sum& value = values.lane[i];
      if constexpr (kind == Reduction::mean) value = average(value, taps, 1 / taps);
      if constexpr (kind == Reduction::euclidean) {
        value = std::sqrt(value);
        if (scales.lane[i] != 1) value /= scales.lane[i];
      }
      if constexpr (kind == Reduction::power) value = winners.lane[i] < 0 ? 0 : std::pow(value, 1 / power);
    }
    if (out) channels.store(out, position, convert<typename Traits::Element>(values));
    if constexpr (kind == Reduction::max) {
      if (long_mask) {
        channels.store(static_cast<int64_t*>(mask), position, convert<int64_t>(winners));
      } else if (mask) {
        channels.store(static_cast<int32_t*>(mask), position, convert<int32_t>(winners));
      }
    }
  }
};

template <class Traits, Reduction kind>
struct ReduceWindows {
  using Index = typename Traits::Index;
  using Sum = typename Traits::Sum;
  using Elements = Pack<typename Traits::Element, Traits::kLanes>;

  struct Reduced {
    Pack<Sum, Traits::kLanes> values;
    Pack<Index, Traits::kLanes> winners;
    Pack<Sum, Traits::kLanes> scales;
  };

  ThreadMapping<Traits> mapping;
  Results<Traits, kind> results;
  bool shared;
  Divisor<Index> parts[3];
  Divisor<Index> sharers;
  Index partials_per_plane;
  const typename Traits::Element* x;
  Partial* partials;  // null where a thread or a warp has a whole window

  // Squares can leave float32's range although the 2-norm does not. Those lanes are summed again, scaled.
  static constexpr bool kSquaresLeaveRange =
      kind == Reduction::euclidean && sizeof(Sum) == 4 && !std::is_same_v<typename Traits::Element, __half>;

  // Returns whether any lane needs a scale other than 1.
  static GPU_INLINE bool find_scales(const Pack<Sum, Traits::kLanes>& squares,
                                     Pack<Sum, Traits::kLanes>& scales) {
    bool any = false;
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      scales.lane[i] = squares.lane[i] < 0x1p-90F ? 0x1p90F : squares.lane[i] > 0x1p100F ? 0x1p-90F : 1;
      any |= scales.lane[i] != 1;
    }
    return any;
  }

  // Gives each lane's maximum, and moves its winner there, or else the sum of its terms.
  GPU_INLINE Pack<Sum, Traits::kLanes> reduce(const Box<Index>& box, const Channels<Traits>& source,
                                              const Pack<Sum, Traits::kLanes>& scales,
                                              Pack<Index, Traits::kLanes>& winners) const {
    Pack<std::conditional_t<kind == Reduction::max, Sum, typename Traits::Total>, Traits::kLanes> values{};
    if constexpr (kind == Reduction::max) {
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) values.lane[i] = -INFINITY;
    }
    const auto take = [&](const Elements& elements, Index tap) {
      GPU_UNROLL
      for (int i = 0; i < Traits::kLanes; ++i) {
        auto element = convert<Sum>(elements.lane[i]);
        if (kSquaresLeaveRange) element *= scales.lane[i];
        auto& value = values.lane[i];
        if constexpr (kind == Reduction::mean) value += element;
        if constexpr (kind == Reduction::euclidean) value += element * element;
        if constexpr (kind == Reduction::power) value += std::pow(element, results.power);
        Index& winner = winners.lane[i];
        if constexpr (kind == Reduction::max) {
          if (!beats(element, value)) continue;
          value = element;
          winner = tap;
        }
      }
    };
    box.for_each_row([&](Index z, Index y) {
      const Index row = (z * results.windows.axes[1].in + y) * results.windows.axes[2].in;
      box.template for_each_column<kFetchBatch<Traits>>(
          [&](Index column) { return source.load(x, row + column); },
          [&](const Elements& elements, Index column) { take(elements, row + column); });
    });
    return convert<Sum>(values);
  }

  GPU_INLINE Box<Index> share(Index position) const {
    Index part[3] = {};
    if (shared) {
      GPU_UNROLL
      for (int i = 2; i >= 0; --i) part[i] = parts[i].take(position);
    }
    Index at[3];
    results.coordinates.split(position, at);
    Box<Index> box;
    GPU_UNROLL
    for (int i = 0; i < 3; ++i) {
      Reach<Index>& reach = box.axes[i];
      reach = results.windows.axes[i].inputs(at[i]);
      if (!shared) continue;
      reach = reach.part(part[i], reach.count);
      reach.count = parts[i].ceil(reach.count);
      if (reach.count > 1) reach.step *= parts[i].value();
    }
    return box;
  }

  GPU_INLINE Reduced reduce_share(Index item) const {
    const auto place = mapping.locate(item);
    const Windows<Index>& windows = results.windows;
    const Index height = windows.axes[1].in;
    const Index width = windows.axes[2].in;
    const Box<Index> box = share(place.position);
    const bool empty = box.axes[0].count == 0 || box.axes[1].count == 0 || box.axes[2].count == 0;

    const Channels<Traits> source = mapping.channels(place, windows.in_plane);
    Reduced own;
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      own.winners.lane[i] =
          empty ? -1 : (box.axes[0].first * height + box.axes[1].first) * width + box.axes[2].first;
      own.scales.lane[i] = 1;
    }
    GPU_NO_UNROLL
    for (bool is_first = true;; is_first = false) {
      own.values = reduce(box, source, own.scales, own.winners);
      if (!kSquaresLeaveRange || !is_first || !find_scales(own.values, own.scales)) break;
    }
    return own;
  }

  static GPU_INLINE void merge(Reduced& own, const Reduced& other) {
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      Sum& value = own.values.lane[i];
      Index& winner = own.winners.lane[i];
      Sum addend = other.values.lane[i];
      if constexpr (kind == Reduction::max) {
        if (!wins(addend, other.winners.lane[i], value, winner)) continue;
        value = addend;
        winner = other.winners.lane[i];
      } else {
        if constexpr (kSquaresLeaveRange) {
          // The smaller scale is that of the larger squares.
          const Sum scale = least(own.scales.lane[i], other.scales.lane[i]);
          const auto rescale = [&](Sum squares, Sum from) {
            return from == scale ? squares : from == 1 || scale == 1 ? squares * 0x1p-90F * 0x1p-90F : 0;
          };
          value = rescale(value, own.scales.lane[i]);
          addend = rescale(addend, other.scales.lane[i]);
          own.scales.lane[i] = scale;
        }
        value += addend;
        winner = most(winner, other.winners.lane[i]);
      }
    }
  }

  GPU_INLINE void write(Index item, const Reduced& own) const {
    const auto place = mapping.locate(item);
    Index position = place.position;
    if (!Traits::kAdjacent && sharers.take(position) != 0) return;
    if (!partials) {
      return results.write(mapping.channels(place, results.windows.out_plane), position, own.values,
                           own.winners, own.scales);
    }
    const Channels<Traits> shares = mapping.channels(place, partials_per_plane);
    GPU_UNROLL
    for (int i = 0; i < Traits::kLanes; ++i) {
      double value = own.values.lane[i];
      if (kSquaresLeaveRange && own.scales.lane[i] != 1) value *= own.scales.lane[i] > 1 ? 0x1p-180 : 0x1p180;
      if (i < shares.lanes) partials[shares.offset(position, i)] = {value, own.winners.lane[i]};
    }
  }

  GPU_INLINE void operator()(const Warp<Index>& warp) const {
    PerThread<Reduced> reduced{};
    warp.each_item([&](int thread, Index item) { reduced[thread] = reduce_share(item); });
    if constexpr (!Traits::kAdjacent) {
      warp.reduce(reduced, static_cast<int>(sharers.value()), 1,
                  [](Reduced& own, const Reduced& other) { merge(own, other); });
    }
    warp.each_item([&](int thread, Index item) { write(item, reduced[thread]); });
  }
};

template <class Traits, Reduction kind>
struct MergePartials {
  using Index = typename Traits::Index;

  ThreadMapping<Traits> mapping;
  Results<Traits, kind> results;
  Index parts;
  const Partial* partials;

  GPU_INLINE void operator()(Index item) const {
    const auto place = mapping.locate(item);
    const Channels<Traits> shares = mapping.channels(place, results.windows.out_plane * parts);
    Partial whole = partials[shares.offset(place.position * parts)];
    for (Index i = 1; i < parts; ++i) {
      const Partial next = partials[shares.offset(place.position * parts + i)];
      if (kind != Reduction::max) {
        whole.value += next.value;
      } else if (wins(next.value, next.position, whole.value, whole.position)) {
        whole = next;
      }
    }
    results.write(mapping.channels(place, results.windows.out_plane), place.position, {{whole.value}},
                  {{whole.position}}, {{1}});
  }
};

// No window has more taps than this on an axis.
int64_t most_taps(const plugin::Axis& axis, Window window) {
  const bool fixed = window == Window::sliding || (window == Window::fractional && axis.kernel > 0);
  return std::min(axis.in, fixed ? axis.kernel : axis.in / axis.out + 2);
}

}  // namespace

PoolingPass::PoolingPass(const Problem& problem)
    : pooling(problem),
      planes(Planes::merged(pooling.batch, pooling.channels, pooling.layout)),
      narrow(fits_narrow({largest_index(pooling)})) {
  if (problem.reducer() == plugin::Reducer::max) {
    const DLTensor* mask =
        problem.direction() == plugin::Direction::forward ? problem.raw().outputs[1] : &problem.input(0);
    long_mask = mask != nullptr && mask->dtype.bits == 64;
  } else if (problem.reducer() == plugin::Reducer::average) {
    reduction = Reduction::mean;
    exclusive = problem.flag("exclusive");
  } else {
    power = problem.real("norm_type");
    reduction = power == 2 ? Reduction::euclidean : Reduction::power;
  }
}

Pool::Pool(const Problem& problem) : PoolingPass(problem) {
  if (pooling.window == Window::fractional) {
    for (const plugin::Axis& axis : pooling.axes) starts_bytes_ += (axis.out + 1) * sizeof(int64_t);
  }
  share_windows(problem.raw().workspace_limit);
}

void Pool::share_windows(size_t workspace_limit) {
  const auto share = [&](size_t i) {
    return ceil_divide(most_taps(pooling.axes[i], pooling.window), parts_[i]);
  };
  const auto taps_per_part = [&] { return share(0) * share(1) * share(2); };
  const auto set_parts = [&](size_t axis, int64_t count) {
    parts_[axis] = count;
    if (!planes.channels_last) sharers_ = std::min<int64_t>(parts(), kWarpThreads);
  };

  size_t row = 2;  // the axis along which neighbours in memory lie
  while (row > 0 && pooling.axes[row].in == 1) --row;
  if (!planes.channels_last && pooling.axes[row].in / pooling.axes[row].out >= kNearestSharedWindows) {
    while (parts() < kWarpThreads && share(row) > 1 && taps_per_part() >= 2 * kFewestTapsPerWarpShare) {
      set_parts(row, 2 * parts_[row]);
    }
  }
  while (parts() < kMostParts && taps_per_part() >= 2 * kFewestTapsPerPart &&
         (outputs() * parts() < 4 * kFullDevice || taps_per_part() > kLongestFloatSum)) {
    size_t axis = 2;
    for (size_t i = 0; i < 2; ++i) axis = share(i) > share(axis) ? i : axis;
    set_parts(axis, 2 * parts_[axis]);
    if (workspace_bytes() > workspace_limit) {
      set_parts(axis, parts_[axis] / 2);
      break;
    }
  }
  narrow = narrow && fits_narrow({outputs() * parts()}) &&
           (reduction == Reduction::max || taps_per_part() <= kLongestFloatSum);
}

size_t Pool::partials_bytes() const { return partials() > 1 ? outputs() * partials() * sizeof(Partial) : 0; }

template <class Traits, Reduction kind>
void Pool::run_as(const Run& run) const {
  using T = typename Traits::Element;
  using Index = typename Traits::Index;
  auto* const starts = run.workspace<int64_t>();
  const auto results = [&](auto traits) {
    using Other = decltype(traits);
    Results<Other, kind> made{Windows<typename Other::Index>(pooling),
                              {pooling.axes[1].out, pooling.axes[2].out},
                              exclusive,
                              power,
                              run.output<T>(0),
                              run.output(1),
                              long_mask};
    const int64_t* next = starts;
    for (size_t i = 0; i < 3 && starts_bytes_ > 0; next += pooling.axes[i++].out + 1) {
      made.windows.axes[i].starts = next;
    }
    return made;
  };

  const Queue queue = Queue::of(run);
  if (starts_bytes_ > 0) place_fractional_windows(queue, pooling, run.random_u(), starts);
  auto* const shares =
      partials() > 1 ? reinterpret_cast<Partial*>(run.workspace<char>() + starts_bytes_) : nullptr;
  const ThreadMapping<Traits> mapping(planes, pooling.out_plane() * parts());
  using By = Divisor<Index>;
  launch(
      queue, mapping.items(),
      ReduceWindows<Traits, kind>{.mapping = mapping,
                                  .results = results(Traits{}),
                                  .shared = parts() > 1,
                                  .parts = {By(parts_[0]), By(parts_[1]), By(parts_[2])},
                                  .sharers = By(sharers_),
                                  .partials_per_plane = static_cast<Index>(pooling.out_plane() * partials()),
                                  .x = run.input<T>(0),
                                  .partials = shares});
  if (!shares) return;
  const ThreadMapping<Wide<T>> windows(planes, pooling.out_plane());
  launch(queue, windows.items(),
         MergePartials<Wide<T>, kind>{windows, results(Wide<T>{}), partials(), shares});
}

void Pool::run(const Run& run) const {
  if (pooling.window == Window::fractional && run.drew_random_u() && is_capturing(Queue::of(run))) {
    throw Error(
        KERNELS_INVALID_ARGUMENT,
        "a fractional pooling that draws its own u cannot be captured in a graph, since every replay would "
        "repeat that draw. Give it a random_u, or run it outside the graph");
  }
  if (parts() == 1 && try_pool_tiles(*this, run)) return;
  const bool packed = planes.channels_last &&
                      can_pack(pooling.dtype, planes.channels, {run.input(0), run.output(0), run.output(1)});
  with_traits<Spread>(pooling.dtype, narrow, packed, [&](auto traits) {
    using Traits = decltype(traits);
    if (reduction == Reduction::max) return run_as<Traits, Reduction::max>(run);
    if (reduction == Reduction::mean) return run_as<Traits, Reduction::mean>(run);
    if (reduction == Reduction::euclidean) return run_as<Traits, Reduction::euclidean>(run);
    // Other powers leave the range of float32 too easily.
    return run_as<Wide<typename Traits::Element>, Reduction::power>(run);
  });
}

}  // namespace kernels::gpu
