// Copies between the rows of a plane and a tile of the compute type. See RowShape.
#if defined(KERNELS_CPU_DEPTHWISE_ROW_STAGING) == defined(HWY_TARGET_TOGGLE)
#ifdef KERNELS_CPU_DEPTHWISE_ROW_STAGING
#undef KERNELS_CPU_DEPTHWISE_ROW_STAGING
#else
#define KERNELS_CPU_DEPTHWISE_ROW_STAGING
#endif

#include "conv/depthwise/row_tiling.hpp"
#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {

using depthwise::RowShape;

// Calls move(pixel) for each group of kCount pixels. The last group overlaps the one before it.
template <int64_t kCount, class Move>
HWY_INLINE void for_each_group(int64_t pixels, const Move& move) {
  for (int64_t pixel = 0; pixel < pixels - kCount; pixel += kCount) move(pixel);
  move(pixels - kCount);
}

// Each phase has a vector of pixels or more. The tile's padding is not touched.
template <class T>
void load_rows(const void* from, Compute<T>* tile, const RowShape& row_shape, int64_t rows) {
  const Tag<T> d;
  const RowShape shape = row_shape;
  const T* row = static_cast<const T*>(from);
  for (tile += shape.margin; rows > 0; --rows, row += shape.pixels, tile += shape.pitch()) {
    if (shape.phases == 1) {
      convert_row(row, tile, shape.pixels);
      continue;
    }
    for_each_group<kLanes<T>>(shape.pixels / 2, [&](int64_t pair) HWY_ATTR {
      const auto lower = load(d, row + 2 * pair);
      const auto upper = load(d, row + 2 * pair + kLanes<T>);
      hn::StoreU(hn::ConcatEven(d, upper, lower), d, tile + pair);
      hn::StoreU(hn::ConcatOdd(d, upper, lower), d, tile + shape.phase_pitch + pair);
    });
    if (shape.pixels % 2 != 0) tile[shape.pixels / 2] = load_one(row + shape.pixels - 1);
  }
}

template <class T>
void store_rows(void* to, const Compute<T>* tile, const RowShape& row_shape, int64_t rows) {
  const Tag<T> d;
  const RowShape shape = row_shape;
  T* row = static_cast<T*>(to);
  for (tile += shape.margin; rows > 0; --rows, row += shape.pixels, tile += shape.pitch()) {
    if (shape.phases == 1) {
      convert_row(tile, row, shape.pixels);
      continue;
    }
    for_each_group<kLanes<T>>(shape.pixels / 2, [&](int64_t pair) HWY_ATTR {
      const auto even = hn::LoadU(d, tile + pair);
      const auto odd = hn::LoadU(d, tile + shape.phase_pitch + pair);
      store(hn::InterleaveWholeLower(d, even, odd), d, row + 2 * pair);
      store(hn::InterleaveWholeUpper(d, even, odd), d, row + 2 * pair + kLanes<T>);
    });
    if (shape.pixels % 2 != 0) store_one(tile[shape.pixels / 2], row + shape.pixels - 1);
  }
}

template <class T>
Compute<T> read_element(const void* from, int64_t index) {
  return load_one(static_cast<const T*>(from) + index);
}

template <class T>
void write_element(void* to, int64_t index, Compute<T> value) {
  store_one(value, static_cast<T*>(to) + index);
}

// Hides the dtype, so that the code above it exists only for float and double.
template <class Real>
struct RowFormat {
  void (*load)(const void*, Real*, const RowShape&, int64_t rows);
  void (*store)(void*, const Real*, const RowShape&, int64_t rows);
  Real (*read)(const void*, int64_t index);
  void (*write)(void*, int64_t index, Real);
  int64_t element_bytes;

  template <class T>
  static RowFormat of() {
    return {load_rows<T>, store_rows<T>, read_element<T>, write_element<T>, sizeof(T)};
  }
};

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
