// A tensor while a call is planned: its form, and where a run will find it.
#pragma once

#include <kernels/arguments.hpp>

namespace kernels::ops {

// Arithmetic on extents and positions, which refuses results past kLargestSize. The bound leaves kernels room
// to add a few of them without overflow.
inline constexpr int64_t kLargestSize = int64_t{1} << 61;
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
// The product of the extents. Those that are not 0 must multiply within the bound, too.
int64_t checked_product(std::span<const int64_t> extents);

// The bytes that a view touches, relative to its first element.
struct ByteRange {
  int64_t begin = 0;
  int64_t end = 0;
};

struct Value {
  DType dtype = DType::any;
  Shape shape;
  Shape strides;
  size_t slot = 0;  // which buffer of a run holds it
  int64_t byte_offset = 0;
  KernelsBuffer constant = {};  // the buffer in that slot, if it is a constant filter's

  size_t rank() const { return shape.size(); }
  int64_t count() const { return checked_product(shape); }
  bool empty() const { return count() == 0; }
  int64_t dense_bytes() const { return checked_multiply(count(), static_cast<int64_t>(size_of(dtype))); }
  Shape spatial() const { return {shape.begin() + 2, shape.end()}; }
  ByteRange byte_range() const;

  // Axes of extent 1 may have any stride.
  bool has_strides(const Shape& other) const;
  bool is_dense(Layout layout) const { return has_strides(dense_strides(shape, layout)); }
  // If it is an image of the kind that KERNELS_OUTER_STRIDES describes, its strides, where an axis of extent
  // 1 has that of a dense image.
  std::optional<Shape> outer_strides(Layout layout) const;
  // Whether it fills its byte range, with rising addresses, in some order of its axes.
  bool is_dense_in_any_order() const { return permuted(axes_by_stride()).is_dense(Layout::NCHW); }
  bool has_form_of(const Value& other) const {
    return dtype == other.dtype && shape == other.shape && has_strides(other.strides);
  }
  // The layout that its strides are closest to; NCHW where both fit. Only an image has one at rank 3.
  Layout memory_order(bool is_image = false) const;
  // Whether each element has an address of its own, by the test that the sorted strides nest.
  bool strides_nest() const;

  // Its axes, outermost in memory first.
  std::vector<size_t> axes_by_stride() const;
  // Axis i of the result is axis order[i] of this one.
  Value permuted(const std::vector<size_t>& order) const;
  // The positions [first, first + count) of an axis.
  Value narrowed(size_t axis, int64_t first, int64_t count) const;
  Value reversed(size_t axis) const;
  // The same elements in row-major order under another shape, unless no strides can say that.
  std::optional<Value> reshaped(const Shape& extents) const;
  // Broadcast as in NumPy, with strides of 0.
  Value expanded(const Shape& extents) const;
  // Between [N, spatial..., C] and [N, C, spatial...].
  Value channels_to_front() const;
  Value channels_to_back() const;

  // A descriptor that points into this object.
  DLTensor descriptor(DLDevice device) const;
};

// Whether two views of one buffer may share a byte, when `b` starts `distance` bytes after `a`. It sees that
// slices along one axis are apart, in any memory order.
bool may_overlap(const Value& a, const Value& b, int64_t distance);

using MaybeValue = std::optional<Value>;

// The shape that two are broadcast to as in NumPy, if there is one.
std::optional<Shape> broadcast(Shape shape, const Shape& other);

Shape permute(const Shape& items, const std::vector<size_t>& order);

// Checks a caller's descriptor. `name` is for the error.
Value read_tensor(const DLTensor& tensor, std::string_view name);

}  // namespace kernels::ops
