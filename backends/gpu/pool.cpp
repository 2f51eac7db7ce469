// Forward pooling. A thread reduces one window or, where windows are large and few, a share of one.
#include "sites.hpp"
#include "windows.hpp"

namespace kernels::gpu {
namespace {

constexpr int64_t kMostParts = 256;
constexpr int64_t kFewestTapsPerPart = 32;
constexpr int64_t kWarpThreads = 32;

// What a thread has made of its share of a window.
struct Partial {
  double value;
  int64_t position;
};

// The last step of a reduction, and its stores.
template <class F, Reduction kind>
struct Results {
  using Index = typename F::Index;
  using Sum = typename F::Sum;

  Windows<Index> windows;
  Coordinates<Index> coordinates;
  bool exclusive;
  double power;
  typename F::Element* out;
  void* mask;
  bool long_mask;

  GPU_INLINE void write(const Channels<F>& channels, Index position, Pack<Sum, F::kLanes> values,
                        const Pack<Index, F::kLanes>& winners, const Pack<Sum, F::kLanes>& scales) const {
    Sum taps = 1;
    if constexpr (kind == Reduction::mean) {
      Index at[3];
      coordinates.split(position, at);
      GPU_UNROLL
      for (int i = 0; i < 3; ++i) taps *= most<Index>(windows.axes[i].counted_taps(at[i], exclusive), 1);
    }
    GPU_UNROLL
    for (int i = 0; i < F::kLanes; ++i) {
      Sum& value = values.lane[i];
      if constexpr (kind == Reduction::mean) value /= taps;
      if constexpr (kind == Reduction::euclidean) {
        value = std::sqrt(value);
        if (scales.lane[i] != 1) value /= scales.lane[i];
      }
      if constexpr (kind == Reduction::power) value = winners.lane[i] < 0 ? 0 : std::pow(value, 1 / power);
    }
    if (out) channels.store(out, position, convert<typename F::Element>(values));
    if constexpr (kind == Reduction::max) {
      if (long_mask) {
        channels.store(static_cast<int64_t*>(mask), position, convert<int64_t>(winners));
      } else if (mask) {
        channels.store(static_cast<int32_t*>(mask), position, convert<int32_t>(winners));
      }
    }
  }
};

template <class F, Reduction kind>
struct ReduceWindows {
  using Index = typename F::Index;
  using Sum = typename F::Sum;
  using Elements = Pack<typename F::Element, F::kLanes>;

  Sites<F> sites;
  Results<F, kind> results;
  Divisor<Index> parts[3];
  const typename F::Element* x;
  Partial* partials;  // null where a thread has a whole window

  // Squares can leave float32's range although the 2-norm does not. Those lanes are summed again, scaled.
  static constexpr bool kSquaresLeaveRange =
      kind == Reduction::euclidean && sizeof(Sum) == 4 && !std::is_same_v<typename F::Element, __half>;

  // Returns whether any lane needs a scale other than 1.
  static GPU_INLINE bool find_scales(const Pack<Sum, F::kLanes>& squares, Pack<Sum, F::kLanes>& scales) {
    bool any = false;
    GPU_UNROLL
    for (int i = 0; i < F::kLanes; ++i) {
      scales.lane[i] = squares.lane[i] < 0x1p-90F ? 0x1p90F : squares.lane[i] == INFINITY ? 0x1p-90F : 1;
      any |= scales.lane[i] != 1;
    }
    return any;
  }

  // Gives each lane's maximum, and moves its winner there, or else the sum of its terms.
  GPU_INLINE Pack<Sum, F::kLanes> reduce(const Box<Index>& box, const Channels<F>& source,
                                         const Pack<Sum, F::kLanes>& scales,
                                         Pack<Index, F::kLanes>& winners) const {
    Pack<std::conditional_t<kind == Reduction::max, Sum, typename F::Total>, F::kLanes> values{};
    if constexpr (kind == Reduction::max) {
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) values.lane[i] = -INFINITY;
    }
    const auto take = [&](const Elements& elements, Index tap) {
      GPU_UNROLL
      for (int i = 0; i < F::kLanes; ++i) {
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
      box.template for_each_column<kFetchBatch<F>>(
          [&](Index column) { return source.load(x, row + column); },
          [&](const Elements& elements, Index column) { take(elements, row + column); });
    });
    return convert<Sum>(values);
  }

  // Leaves the window's output position in `position`.
  GPU_INLINE Box<Index> share(Index& position) const {
    Index part[3] = {};
    if (partials) {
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
      if (!partials) continue;
      reach = reach.part(part[i], reach.count);
      reach.count = parts[i].ceil(reach.count);
      if (reach.count > 1) reach.step *= parts[i].value();
    }
    return box;
  }

  GPU_INLINE void operator()(Index item) const {
    const auto site = sites.locate(item);
    const Windows<Index>& windows = results.windows;
    const Index height = windows.axes[1].in;
    const Index width = windows.axes[2].in;
    Index position = site.position;
    const Box<Index> box = share(position);
    const bool empty = box.axes[0].count == 0 || box.axes[1].count == 0 || box.axes[2].count == 0;

    const Channels<F> source = sites.channels(site, windows.in_plane);
    Pack<Sum, F::kLanes> values;
    Pack<Index, F::kLanes> winners;
    Pack<Sum, F::kLanes> scales;
    GPU_UNROLL
    for (int i = 0; i < F::kLanes; ++i) {
      winners.lane[i] =
          empty ? -1 : (box.axes[0].first * height + box.axes[1].first) * width + box.axes[2].first;
      scales.lane[i] = 1;
    }
    GPU_NO_UNROLL
    for (bool is_first = true;; is_first = false) {
      values = reduce(box, source, scales, winners);
      if (!kSquaresLeaveRange || !is_first || !find_scales(values, scales)) break;
    }

    if (!partials) {
      return results.write(sites.channels(site, windows.out_plane), position, values, winners, scales);
    }
    const Channels<F> shares =
        sites.channels(site, windows.out_plane * parts[0].value() * parts[1].value() * parts[2].value());
    GPU_UNROLL
    for (int i = 0; i < F::kLanes; ++i) {
      double value = values.lane[i];
      if (kSquaresLeaveRange && scales.lane[i] != 1) value *= scales.lane[i] > 1 ? 0x1p-180 : 0x1p180;
      if (i < shares.lanes) partials[shares.offset(site.position, i)] = {value, winners.lane[i]};
    }
  }
};

template <class F, Reduction kind>
struct MergePartials {
  using Index = typename F::Index;

  Sites<F> sites;
  Results<F, kind> results;
  Index parts;
  const Partial* partials;

  GPU_INLINE void operator()(Index item) const {
    const auto site = sites.locate(item);
    const Channels<F> shares = sites.channels(site, results.windows.out_plane * parts);
    Partial whole = partials[shares.offset(site.position * parts)];
    for (Index i = 1; i < parts; ++i) {
      const Partial next = partials[shares.offset(site.position * parts + i)];
      if (kind != Reduction::max) {
        whole.value += next.value;
      } else if (next.position >= 0 && !beats(whole.value, next.value) &&
                 (beats(next.value, whole.value) || next.position < whole.position)) {
        whole = next;
      }
    }
    results.write(sites.channels(site, results.windows.out_plane), site.position, {{whole.value}},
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
  std::array<int64_t, 3> taps{};
  for (size_t i = 0; i < 3; ++i) {
    taps[i] = most_taps(pooling.axes[i], pooling.window);
    if (pooling.window == Window::fractional) starts_bytes_ += (pooling.axes[i].out + 1) * sizeof(int64_t);
  }
  const auto share = [&](size_t i) { return ceil_divide(taps[i], parts_[i]); };
  const auto taps_per_part = [&] { return share(0) * share(1) * share(2); };
  while (parts() < kMostParts && taps_per_part() >= 2 * kFewestTapsPerPart &&
         (outputs() * parts() < 4 * kFullDevice || taps_per_part() > kLongestFloatSum)) {
    // Where channels are first, sharing a row among a warp is what coalesces its loads.
    size_t axis = 2;
    if (planes.channels_last || parts_[2] >= kWarpThreads || share(2) < 2) {
      for (size_t i = 0; i < 2; ++i) axis = share(i) > share(axis) ? i : axis;
    }
    parts_[axis] *= 2;
    if (workspace_bytes() > problem.raw().workspace_limit) {
      parts_[axis] /= 2;
      break;
    }
  }
  narrow = narrow && fits_narrow({outputs() * parts()}) &&
           (reduction == Reduction::max || taps_per_part() <= kLongestFloatSum);
}

size_t Pool::partials_bytes() const { return parts() > 1 ? outputs() * parts() * sizeof(Partial) : 0; }

template <class F, Reduction kind>
void Pool::run_as(const Run& run) const {
  using T = typename F::Element;
  using Index = typename F::Index;
  auto* const starts = run.workspace<int64_t>();
  const auto results = [&](auto form) {
    using Other = decltype(form);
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
  auto* const partials =
      parts() > 1 ? reinterpret_cast<Partial*>(run.workspace<char>() + starts_bytes_) : nullptr;
  const Sites<F> sites(planes, pooling.out_plane() * parts());
  launch(queue, sites.items(),
         ReduceWindows<F, kind>{
             sites,
             results(F{}),
             {Divisor<Index>(parts_[0]), Divisor<Index>(parts_[1]), Divisor<Index>(parts_[2])},
             run.input<T>(0),
             partials});
  if (!partials) return;
  const Sites<Wide<T>> windows(planes, pooling.out_plane());
  launch(queue, windows.items(),
         MergePartials<Wide<T>, kind>{windows, results(Wide<T>{}), parts(), partials});
}

void Pool::run(const Run& run) const {
  if (parts() == 1 && try_pool_rows(*this, run)) return;
  const bool packed = planes.channels_last &&
                      can_pack(pooling.dtype, planes.channels, {run.input(0), run.output(0), run.output(1)});
  with_form<Spread>(pooling.dtype, narrow, packed, [&](auto form) {
    using F = decltype(form);
    if (reduction == Reduction::max) return run_as<F, Reduction::max>(run);
    if (reduction == Reduction::mean) return run_as<F, Reduction::mean>(run);
    if (reduction == Reduction::euclidean) return run_as<F, Reduction::euclidean>(run);
    // Other powers leave the range of float32 too easily.
    return run_as<Wide<typename F::Element>, Reduction::power>(run);
  });
}

}  // namespace kernels::gpu
