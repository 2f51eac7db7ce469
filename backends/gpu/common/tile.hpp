// Register tiles, for square windows whose size and stride are known at compile time. A thread computes a
// tile of a target image from the patch of a source image under it, and loads each element of that patch
// once.
//
// Both directions are one correlation. Forward, the source advances by the stride, `down`. In an input
// gradient the target does, `up`, and the window is mirrored.
#pragma once

#include "common/sliding.hpp"
#include "common/thread_mapping.hpp"

namespace kernels::gpu {

// tests/gpu/instruction_budget.py reads these parameters from the names of the compiled kernels.
template <class ElementType, bool channels_last, int kernel, int down, int up, int rows, int columns,
          int lanes>
struct Tile {
  using Element = ElementType;
  using Sum = Real<Element>;
  using Sums = Pack<Sum, lanes>;
  static constexpr bool kChannelsLast = channels_last;
  static constexpr int kKernel = kernel, kDown = down, kUp = up;
  static constexpr int kRows = rows, kColumns = columns, kLanes = lanes;
  // How far a tile's first window starts before a source. With the usual padding, tiles then start at 0.
  static constexpr int kPhase = kernel / 2 % up;
  static constexpr int kPatchRows = ((rows - 1) * down + kernel - 1 - kPhase) / up + 1;
  static constexpr int kPatchColumns = ((columns - 1) * down + kernel - 1 - kPhase) / up + 1;

  // On either axis, the tap with which a target of the tile meets a source of the patch.
  static constexpr GPU_INLINE int tap(int target, int source) { return source * up + kPhase - target * down; }
  // The reverse, which is -1 where the tap falls between two sources.
  static constexpr GPU_INLINE int source(int target, int tap) {
    return (target * down + tap - kPhase) % up == 0 ? (target * down + tap - kPhase) / up : -1;
  }
  static constexpr GPU_INLINE bool meets(int target, int source) {
    return tap(target, source) >= 0 && tap(target, source) < kernel;
  }

  // Calls visit(tile row, tile column, patch column) for each term that row i of the patch holds. A target
  // gets its terms from left to right, or the reverse.
  template <bool reversed = false, class Visit>
  static GPU_INLINE void for_each_meeting(int i, const Visit& visit) {
    GPU_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (!meets(r, i)) continue;
      GPU_UNROLL
      for (int n = 0; n < kPatchColumns; ++n) {
        const int j = reversed ? kPatchColumns - 1 - n : n;
        GPU_UNROLL
        for (int c = 0; c < columns; ++c) {
          if (meets(c, j)) visit(r, c, j);
        }
      }
    }
  }
};

// Where channels are first, tiles are narrow, so that neighbouring threads read neighbouring addresses. Where
// they are last, a thread has two channels, which any even number of them allows. `size` is 1 or, for
// convolution, whose weights a larger tile amortises, 2.
template <class T, bool channels_last, int kernel, int down, int up, int size>
using TileFor = std::conditional_t<
    channels_last, Tile<T, true, kernel, down, up, 2 * size, 4 / down, sizeof(T) < 8 ? 2 : 1>,
    Tile<T, false, kernel, down, up, sizeof(T) < 8 && down == 1 ? 8 * size : 8, size == 2 ? 2 : 2 / down, 1>>;

// pointer + step, in one instruction. nvcc would rather add up the steps, and then spend four on each
// address.
template <class T>
GPU_INLINE T* advance(T* pointer, int32_t step) {
#ifdef __CUDA_ARCH__
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pointer) : "r"(step), "n"(sizeof(T)));
  __builtin_assume(__isGlobal(pointer));
  return pointer;
#else
  return pointer + step;
#endif
}

// The lanes at an address if `present`, and else `fill`.
template <class To, int lanes, class T>
GPU_INLINE Pack<To, lanes> load_or(const T* at, bool present, T fill) {
  if constexpr (sizeof(T) == 2 && lanes == 2) {
    // As one word, a pair takes two instructions to widen. As two numbers it takes five.
    uint16_t bits;
    memcpy(&bits, &fill, sizeof bits);
    const uint32_t word = present ? *reinterpret_cast<const uint32_t*>(at) : bits * 0x10001U;
    if constexpr (std::is_same_v<T, __half>) {
      __half2 pair;
      memcpy(static_cast<void*>(&pair), &word, sizeof word);
      return {{__low2float(pair), __high2float(pair)}};
    } else {
      const uint32_t widened[] = {word << 16, word & 0xFFFF0000U};
      Pack<To, lanes> values;
      memcpy(static_cast<void*>(&values), widened, sizeof values);
      return values;
    }
  } else {
    Pack<T, lanes> elements;
    GPU_UNROLL
    for (T& element : elements.lane) element = fill;
    if (present) elements = load<lanes>(at);
    return convert<To>(elements);
  }
}

struct TileWindow {
  int kernel;
  int stride;

  bool fits(const plugin::Axis& axis) const {
    return axis.kernel == kernel && axis.stride == stride && axis.dilation == 1 && axis.pad_before < kernel;
  }
};

// Whether tiles can take a problem, given that they are compiled for its window.
inline bool can_tile(const plugin::Geometry& geometry, const Planes& planes) {
  constexpr int64_t kOverhang = 64;  // offsets are computed for fewer rows than this outside an image
  if (!fits_narrow({planes.batch * planes.channels * std::max(geometry.in_plane(), geometry.out_plane()),
                    padded_extent(geometry)})) {
    return false;
  }
  const int64_t row =
      std::max(geometry.axes[2].in, geometry.axes[2].out) * (planes.channels_last ? planes.channels : 1);
  const plugin::Axis& depth = geometry.axes[0];
  return depth.dilation == 1 && depth.stride <= 2 && depth.pad_before < depth.kernel &&
         fits_narrow({row * kOverhang}) && (!planes.channels_last || planes.channels % 2 == 0);
}

// Calls visit(Tile{}) and returns true if the problem has one of these windows.
template <class T, bool backward, int size, TileWindow... windows, class Visit>
bool with_tile(const plugin::Geometry& geometry, const Planes& planes, const Visit& visit) {
  const auto try_window = [&]<TileWindow window>() {
    if (!window.fits(geometry.axes[1]) || !window.fits(geometry.axes[2])) return false;
    constexpr int kDown = backward ? 1 : window.stride, kUp = backward ? window.stride : 1;
    if (planes.channels_last) {
      visit(TileFor<T, true, window.kernel, kDown, kUp, size>{});
    } else {
      visit(TileFor<T, false, window.kernel, kDown, kUp, size>{});
    }
    return true;
  };
  return can_tile(geometry, planes) && (try_window.template operator()<windows>() || ...);
}

// Whether these tensors allow the loads and stores of a tile's lanes.
template <class Tile>
bool lanes_are_aligned(std::initializer_list<const void*> pointers) {
  return alignment_of(pointers) % (Tile::kLanes * sizeof(typename Tile::Element)) == 0;
}

// One of a tile's two images. In NCHW a volume is one channel of a sample, and in NHWC a whole sample.
template <class Tile>
struct TiledImage {
  int32_t depth;
  int32_t height;
  int32_t width;
  int32_t channels;

  GPU_INLINE int32_t column_step() const { return Tile::kChannelsLast ? channels : 1; }
  GPU_INLINE int32_t row_step() const { return width * column_step(); }
  GPU_INLINE int32_t offset(int32_t volume, int32_t channel, int32_t z, int32_t y, int32_t x) const {
    return (((volume * depth + z) * height + y) * width + x) * column_step() +
           (Tile::kChannelsLast ? channel : 0);
  }
  GPU_INLINE bool has_layer(int32_t z) const {
    return static_cast<uint32_t>(z) < static_cast<uint32_t>(depth);
  }
  GPU_INLINE bool has_row(int32_t y) const {
    return static_cast<uint32_t>(y) < static_cast<uint32_t>(height);
  }
  GPU_INLINE bool has_column(int32_t x) const {
    return static_cast<uint32_t>(x) < static_cast<uint32_t>(width);
  }

  template <class T>
  GPU_INLINE T* next_column(T* pointer) const {
    return Tile::kChannelsLast ? advance(pointer, channels) : pointer + 1;
  }

  // Reads a row from the address of (y, x), and moves that `rows` down. Outside the image it reads `fill`.
  template <class To, class T, int columns>
  GPU_INLINE void read_row(const T*& row, int32_t y, int32_t x, T fill,
                           Pack<To, Tile::kLanes> (&values)[columns], int rows = 1) const {
    const T* at = row;
    GPU_UNROLL
    for (int j = 0; j < columns; ++j, at = next_column(at)) {
      values[j] = load_or<To, Tile::kLanes>(at, has_row(y) && has_column(x + j), fill);
    }
    row = advance(row, rows * row_step());
  }

  // Writes what the image has of a tile. With `whole_rows`, each of its rows is one aligned store.
  template <class T, class From>
  GPU_INLINE void write(T* row, int32_t y, int32_t x, bool whole_rows,
                        const Pack<From, Tile::kLanes> (&values)[Tile::kRows][Tile::kColumns]) const {
    if constexpr (!Tile::kChannelsLast && Tile::kColumns == 2) {
      if (whole_rows) [[likely]] {
        GPU_UNROLL
        for (int r = 0; r < Tile::kRows; ++r, row = advance(row, row_step())) {
          const Pack<From, 2> pair{{values[r][0].lane[0], values[r][1].lane[0]}};
          if (has_row(y + r)) store(row, convert<T>(pair));
        }
        return;
      }
    }
    GPU_UNROLL
    for (int r = 0; r < Tile::kRows; ++r, row = advance(row, row_step())) {
      T* at = row;
      GPU_UNROLL
      for (int c = 0; c < Tile::kColumns; ++c, at = next_column(at)) {
        if (has_row(y + r) && has_column(x + c)) store(at, convert<T>(values[r][c]));
      }
    }
  }
};

// Where the window of target 0 starts. In an input gradient the window is mirrored.
inline int32_t window_origin(const plugin::Axis& axis, bool backward) {
  return static_cast<int32_t>(backward ? axis.pad_before - (axis.kernel - 1) : -axis.pad_before);
}

// The window along the depth, whose size is known only at run time. It is mirrored as the tile's is.
struct DepthWindow {
  int32_t kernel;
  int32_t down;
  int32_t up_bits;
  int32_t origin;

  DepthWindow(const plugin::Axis& axis, bool backward)
      : kernel(static_cast<int32_t>(axis.kernel)),
        down(backward ? 1 : static_cast<int32_t>(axis.stride)),
        up_bits(backward && axis.stride == 2 ? 1 : 0),
        origin(window_origin(axis, backward)) {}

  // A target layer meets source layers with every tap, or with every second one.
  GPU_INLINE int32_t first_tap(int32_t z) const { return (z * down + origin) & up_bits; }
  GPU_INLINE int32_t last_tap(int32_t z) const {
    return kernel - 1 - ((z * down + origin + kernel - 1) & up_bits);
  }
  GPU_INLINE int32_t tap_step() const { return 1 << up_bits; }
  GPU_INLINE int32_t source(int32_t z, int32_t tap) const { return (z * down + origin + tap) >> up_bits; }
};

// Lays tiles over the target.
template <class Tile>
class TileMapping {
 public:
  struct Place {
    int32_t volume;
    int32_t channel;  // of the first lane
    int32_t z, y, x;  // of the tile's corner
    int32_t patch_y, patch_x;
  };

  // The sources under a tile, in one layer.
  struct Patch {
    int32_t offset;
    int32_t z, y, x;
  };

  TiledImage<Tile> source;
  TiledImage<Tile> target;
  DepthWindow depth;

  TileMapping(const plugin::Geometry& geometry, const Planes& planes, bool backward)
      : source(image(geometry, planes, backward ? &plugin::Axis::out : &plugin::Axis::in)),
        target(image(geometry, planes, backward ? &plugin::Axis::in : &plugin::Axis::out)),
        depth(geometry.axes[0], backward),
        batch_(static_cast<int32_t>(planes.batch)),
        block_packs_(packs_per_block(planes.channels / Tile::kLanes)),
        blocks_(planes.channels / Tile::kLanes / block_packs_.value()),
        layers_(target.depth),
        rows_(geometry.axes[1], backward, Tile::kRows),
        columns_(geometry.axes[2], backward, Tile::kColumns) {}

  int64_t tiles_per_channel() const {
    return int64_t{batch_} * target.depth * rows_.tiles.value() * columns_.tiles.value();
  }
  int64_t items() const { return tiles_per_channel() * (target.channels / Tile::kLanes); }

  // Whether TiledImage::write may store whole rows into these tensors.
  bool has_whole_rows(std::initializer_list<const void*> targets) const {
    return columns_.shift == 0 && target.width % Tile::kColumns == 0 && alignment_of(targets) == kAccessBytes;
  }

  GPU_INLINE Place locate(int32_t item) const {
    const int32_t pack = Tile::kChannelsLast ? block_packs_.take(item) : 0;
    Place place = take_position(item);
    const int32_t block = blocks_.take(item);
    return with_channel(place, item,
                        Tile::kChannelsLast ? (block * block_packs_.value() + pack) * Tile::kLanes : block);
  }

  // One of a channel's tiles_per_channel().
  GPU_INLINE Place locate(int32_t tile, int32_t channel) const {
    const Place place = take_position(tile);
    return with_channel(place, tile, channel);
  }

  GPU_INLINE int32_t tile_offset(const Place& place) const {
    return target.offset(place.volume, place.channel, place.z, place.y, place.x);
  }

  // A layer outside the source has all its rows outside. That needs no branch, and keeps the compiler from
  // moving each load's condition out of the loop over layers, into registers that a tile cannot spare.
  GPU_INLINE Patch patch(const Place& place, int32_t tap) const {
    const int32_t z = depth.source(place.z, tap);
    const bool inside = source.has_layer(z);
    return {source.offset(place.volume, place.channel, inside ? z : 0, place.patch_y, place.patch_x),
            inside ? z : 0, inside ? place.patch_y : source.height, place.patch_x};
  }

 private:
  struct Axis {
    int32_t shift;   // the first tile starts this far before the target
    int32_t origin;  // of the first patch
    Divisor<int32_t> tiles;

    Axis(const plugin::Axis& axis, bool backward, int length) {
      const int32_t start = window_origin(axis, backward) + Tile::kPhase;
      shift = std::abs(start) % Tile::kUp;
      origin = (start - shift) / Tile::kUp;
      tiles = Divisor<int32_t>(ceil_divide((backward ? axis.in : axis.out) + shift, length));
    }

    GPU_INLINE void take(int32_t& rest, int length, int32_t& tile_start, int32_t& patch_start) const {
      const int32_t tile = tiles.take(rest);
      tile_start = tile * length - (Tile::kUp > 1 ? shift : 0);
      patch_start = tile * (length * Tile::kDown / Tile::kUp) + origin;
    }
  };

  static TiledImage<Tile> image(const plugin::Geometry& geometry, const Planes& planes,
                                int64_t plugin::Axis::* side) {
    const auto extent = [&](size_t i) { return static_cast<int32_t>(geometry.axes[i].*side); };
    return {extent(0), extent(1), extent(2), static_cast<int32_t>(planes.channels)};
  }

  // Where channels are last, threads cover a block of them and then move on along the row, so that patches
  // overlap within one multiprocessor's cache. A block is a whole number of sectors, or all channels.
  static int64_t packs_per_block(int64_t packs) {
    if (!Tile::kChannelsLast) return 1;
    const auto block = static_cast<int64_t>(std::gcd<uint64_t, uint64_t>(packs, kWarpThreads));
    return block * Tile::kLanes * sizeof(typename Tile::Element) >= kSectorBytes ? block : packs;
  }

  GPU_INLINE Place take_position(int32_t& rest) const {
    Place place{};
    columns_.take(rest, Tile::kColumns, place.x, place.patch_x);
    rows_.take(rest, Tile::kRows, place.y, place.patch_y);
    place.z = layers_.take(rest);
    return place;
  }

  GPU_INLINE Place with_channel(Place place, int32_t sample, int32_t channel) const {
    place.volume = Tile::kChannelsLast ? sample : sample * target.channels + channel;
    place.channel = channel;
    return place;
  }

  int32_t batch_;
  Divisor<int32_t> block_packs_;
  Divisor<int32_t> blocks_;
  Divisor<int32_t> layers_;
  Axis rows_;
  Axis columns_;
};

}  // namespace kernels::gpu
