// Max and average pooling, and their gradients, with 16-byte accesses where channels are first. A thread has
// one pack of a row, which works for the usual windows: a stride of 1 or 2, and taps from one column before a
// multiple of the stride to two after it. Sums have the order that they have in pool.cpp and pool_grad.cpp.
#include "forms.hpp"
#include "passes.hpp"
#include "windows.hpp"

namespace kernels::gpu {
namespace {

constexpr int kFirstOffset = -1;
constexpr int kLastOffset = 2;
constexpr int kMargin = 2;

// Whole packs of a row, and up to kMargin elements on either side.
template <class T, int lanes, int packs = 1>
struct Line {
  static constexpr int kInner = lanes * packs;

  T elements[kInner + 2 * kMargin];

  // Reads a margin only from `lowest` to `highest`, counted from `start`. All that it does not read is
  // `fill`.
  GPU_INLINE Line(const T* row, int32_t width, int32_t start, int lowest, int highest, T fill) {
    GPU_UNROLL
    for (int i = -kMargin; i < kInner + kMargin; ++i) {
      const bool wanted = (i < 0 && i >= lowest && start + i >= 0) || (i >= kInner && i <= highest);
      elements[kMargin + i] = wanted && start + i < width ? row[start + i] : fill;
    }
    GPU_UNROLL
    for (int first = 0; first < kInner; first += lanes) {
      if (start + first >= width) break;
      const Pack<T, lanes> pack = load<lanes>(row + start + first);
      GPU_UNROLL
      for (int i = 0; i < lanes; ++i) elements[kMargin + first + i] = pack.lane[i];
    }
  }

  GPU_INLINE T operator[](int i) const { return elements[kMargin + i]; }
};

// What both directions know, and how their threads are laid over the tensor that they write.
struct RowPacks {
  Windows<int32_t> windows;
  Coordinates<int32_t> coordinates;  // whose width counts packs
  Divisor<int32_t> depth;
  int first_offset;
  int last_offset;
  bool exclusive;

  RowPacks(const PoolingPass& pass, int64_t plugin::Axis::* extent, int lanes)
      : windows(pass.pooling),
        coordinates(pass.pooling.axes[1].*extent, pass.pooling.axes[2].*extent / lanes),
        depth(pass.pooling.axes[0].*extent),
        first_offset(-windows.axes[2].before),
        last_offset(windows.axes[2].kernel - 1 + first_offset),
        exclusive(pass.exclusive) {}

  // Returns the plane.
  GPU_INLINE int32_t locate(int32_t item, int32_t (&at)[3]) const {
    coordinates.split(item, at);
    int32_t plane = at[0];
    at[0] = depth.take(plane);
    return plane;
  }

  template <class Sum>
  GPU_INLINE Sum counted_taps(int axis, int32_t output) const {
    return static_cast<Sum>(most(windows.axes[axis].counted_taps(output, exclusive), 1));
  }
};

template <class T, bool max, int stride>
struct ReduceRows {
  using Index = int32_t;
  using Sum = Real<T>;
  static constexpr int kLanes = Packed<T>::kLanes;

  RowPacks packs;
  const T* x;
  T* out;
  void* mask;
  bool long_mask;

  GPU_INLINE void operator()(Index item) const {
    const Windows<Index>& windows = packs.windows;
    const Index height = windows.axes[1].in;
    const Index width = windows.axes[2].in;
    Index at[3];
    const T* const plane = x + packs.locate(item, at) * windows.in_plane;
    const Index start = at[2] * kLanes * stride;
    const Box<Index> box{{windows.axes[0].inputs(at[0]), windows.axes[1].inputs(at[1])}};
    const Index first_row = (box.axes[0].first * height + box.axes[1].first) * width;
    const bool empty = box.axes[0].count == 0 || box.axes[1].count == 0;

    // Padding is read as this, which changes no sum and beats no value.
    const Sum nothing = max ? -INFINITY : 0;
    Pack<Sum, kLanes> values;
    Pack<Index, kLanes> winners;
    GPU_UNROLL
    for (int i = 0; i < kLanes; ++i) {
      values.lane[i] = nothing;
      winners.lane[i] = empty ? -1 : first_row + most(start + i * stride + packs.first_offset, 0);
    }
    box.for_each_row([&](Index z, Index y) {
      const Index row = (z * height + y) * width;
      const Line<T, kLanes, stride> line(plane + row, width, start, packs.first_offset,
                                         (kLanes - 1) * stride + packs.last_offset, convert<T>(nothing));
      GPU_UNROLL
      for (int offset = kFirstOffset; offset <= kLastOffset; ++offset) {
        if (offset < packs.first_offset || offset > packs.last_offset) continue;
        GPU_UNROLL
        for (int i = 0; i < kLanes; ++i) {
          const auto element = convert<Sum>(line[i * stride + offset]);
          if (!max) values.lane[i] += element;
          if (max && beats(element, values.lane[i])) {
            values.lane[i] = element;
            winners.lane[i] = row + start + i * stride + offset;
          }
        }
      }
    });

    if constexpr (!max) {
      const Sum row_taps = packs.counted_taps<Sum>(0, at[0]) * packs.counted_taps<Sum>(1, at[1]);
      GPU_UNROLL
      for (int i = 0; i < kLanes; ++i)
        values.lane[i] /= row_taps * packs.counted_taps<Sum>(2, at[2] * kLanes + i);
    }
    if (out) store(out + item * kLanes, convert<T>(values));
    if (max && long_mask) {
      store(static_cast<int64_t*>(mask) + item * kLanes, convert<int64_t>(winners));
    } else if (max && mask) {
      store(static_cast<int32_t*>(mask) + item * kLanes, winners);
    }
  }
};

template <class T, bool max, int stride, class Position>
struct GatherRows {
  using Index = int32_t;
  using Sum = Real<T>;
  static constexpr int kLanes = Packed<T>::kLanes;
  static constexpr int kWindows = kLanes / stride;

  RowPacks packs;
  const Position* mask;
  const T* out_grad;
  T* x_grad;

  GPU_INLINE void operator()(Index item) const {
    const Windows<Index>& windows = packs.windows;
    const Index width = windows.axes[2].out;
    Index at[3];
    const Index plane = packs.locate(item, at) * windows.out_plane;
    const Index position = (at[0] * windows.axes[1].in + at[1]) * windows.axes[2].in + at[2] * kLanes;
    const Index start = at[2] * kWindows;
    const int lowest = -(packs.last_offset / stride);
    const int highest = (kLanes - 1 - packs.first_offset) / stride;

    Pack<Sum, kLanes> sums{};
    const Box<Index> box{{windows.axes[0].outputs(at[0]), windows.axes[1].outputs(at[1])}};
    box.for_each_row([&](Index z, Index y) {
      const Index row = plane + (z * windows.axes[1].out + y) * width;
      const Line<T, kWindows> gradients(out_grad + row, width, start, lowest, highest, convert<T>(0.0F));
      // Calls add(lane, window) for each window of the row that covers a lane.
      const auto for_each_cover = [&](const auto& add) {
        GPU_UNROLL
        for (int offset = kFirstOffset; offset <= kLastOffset; ++offset) {
          if (offset < packs.first_offset || offset > packs.last_offset) continue;
          GPU_UNROLL
          for (int i = 0; i < kLanes; ++i) {
            if ((i - offset) % stride == 0) add(i, (i - offset) / stride);
          }
        }
      };
      if constexpr (max) {
        const Line<Position, kWindows> winners(mask + row, width, start, lowest, highest, -1);
        for_each_cover([&](int i, int window) {
          if (winners[window] == position + i) sums.lane[i] += convert<Sum>(gradients[window]);
        });
      } else {
        const Sum row_taps = packs.counted_taps<Sum>(0, z) * packs.counted_taps<Sum>(1, y);
        Sum weights[kMargin + kWindows + 1] = {};
        GPU_UNROLL
        for (int i = -kMargin / stride; i <= kWindows; ++i) {
          if (i < lowest || i > highest || start + i < 0 || start + i >= width) continue;
          weights[kMargin + i] = 1 / (row_taps * packs.counted_taps<Sum>(2, start + i));
        }
        for_each_cover([&](int i, int window) {
          sums.lane[i] = std::fma(convert<Sum>(gradients[window]), weights[kMargin + window], sums.lane[i]);
        });
      }
    });
    store(x_grad + item * kLanes, convert<T>(sums));
  }
};

// Calls visit(T{}, max, stride), the last two as types.
template <class Visit>
void with_variant(const PoolingPass& pass, const Visit& visit) {
  with_float(pass.pooling.dtype, [&](auto element) {
    const auto with_stride = [&](auto max) {
      if (pass.pooling.axes[2].stride == 1) return visit(element, max, std::integral_constant<int, 1>{});
      visit(element, max, std::integral_constant<int, 2>{});
    };
    if (pass.reduction == Reduction::max) return with_stride(std::true_type{});
    with_stride(std::false_type{});
  });
}

template <class T, bool max, int stride, class Position>
void gather_rows(const PoolingPass& pass, const Run& run) {
  using Body = GatherRows<T, max, stride, Position>;
  launch(Queue::of(run), pass.planes.channels * pass.pooling.in_plane() / Body::kLanes,
         Body{{pass, &plugin::Axis::in, Body::kLanes},
              run.input<Position>(0),
              run.input<T>(max ? 1 : 0),
              run.output<T>(0)});
}

bool has_usual_rows(const PoolingPass& pass) {
  const plugin::Axis& row = pass.pooling.axes[2];
  return pass.narrow && !pass.planes.channels_last && pass.pooling.window == Window::sliding &&
         (pass.reduction == Reduction::max || pass.reduction == Reduction::mean) && row.stride <= 2 &&
         row.dilation == 1 && -row.pad_before >= kFirstOffset &&
         row.kernel - 1 - row.pad_before <= kLastOffset;
}

}  // namespace

bool try_pool_rows(const PoolingPass& pass, const Run& run) {
  const plugin::Pooling& pooling = pass.pooling;
  if (!has_usual_rows(pass) || !can_pack(pooling.dtype, pooling.axes[2].in, {run.input(0)}) ||
      !can_pack(pooling.dtype, pooling.axes[2].out, {run.output(0), run.output(1)})) {
    return false;
  }
  with_variant(pass, [&](auto element, auto max, auto stride) {
    using T = decltype(element);
    using Body = ReduceRows<T, decltype(max)::value, decltype(stride)::value>;
    launch(Queue::of(run), pass.planes.channels * pooling.out_plane() / Body::kLanes,
           Body{{pass, &plugin::Axis::out, Body::kLanes},
                run.input<T>(0),
                run.output<T>(0),
                run.output(1),
                pass.long_mask});
  });
  return true;
}

bool try_pool_grad_rows(const PoolingPass& pass, const Run& run) {
  const plugin::Pooling& pooling = pass.pooling;
  const plugin::Axis& row = pooling.axes[2];
  if (!has_usual_rows(pass) || !can_pack(pooling.dtype, row.in, {run.output(0)}) ||
      !can_pack(pooling.dtype, row.out * row.stride, {run.input(0), run.input(1)})) {
    return false;
  }
  with_variant(pass, [&](auto element, auto max, auto stride) {
    using T = decltype(element);
    constexpr bool kMax = decltype(max)::value;
    constexpr int kStride = decltype(stride)::value;
    if (pass.long_mask) return gather_rows<T, true, kStride, int64_t>(pass, run);
    gather_rows<T, kMax, kStride, int32_t>(pass, run);
  });
  return true;
}

}  // namespace kernels::gpu
