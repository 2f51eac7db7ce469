#include "ops/value.hpp"

#include <algorithm>
#include <numeric>

#include "ops/text.hpp"

namespace kernels::ops {
namespace {

int64_t within_bound(bool overflowed, int64_t result) {
  if (overflowed || result > kLargestSize || result < -kLargestSize) {
    refuse("a size overflows: extents, positions and byte counts must stay within 2^61");
  }
  return result;
}

uint64_t magnitude(int64_t stride) {
  return stride < 0 ? 0 - static_cast<uint64_t>(stride) : static_cast<uint64_t>(stride);
}

// The bytes that a view touches, apart from steps that are multiples of `period`. 0 leaves none out.
ByteRange range_within(const Value& view, int64_t period) {
  const auto element = static_cast<int64_t>(size_of(view.dtype));
  ByteRange range{0, element};
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const int64_t reach =
        checked_multiply(checked_multiply(view.shape[axis] - 1, view.strides[axis]), element);
    if (reach == 0 || (period != 0 && view.strides[axis] * element % period == 0)) continue;
    int64_t& side = reach < 0 ? range.begin : range.end;
    side = checked_add(side, reach);
  }
  return range;
}

// Whether the two views lie in different parts of every stretch of `period` bytes.
bool interleave(const Value& a, const Value& b, int64_t distance, int64_t period) {
  const ByteRange first = range_within(a, period), second = range_within(b, period);
  const int64_t gap = ((distance % period + second.begin - first.begin) % period + period) % period;
  return gap >= first.end - first.begin && second.end - second.begin <= period - gap;
}

std::vector<size_t> identity(size_t rank) {
  std::vector<size_t> order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

}  // namespace

int64_t checked_add(int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflowed = __builtin_add_overflow(a, b, &result);
  return within_bound(overflowed, result);
}

int64_t checked_multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  const bool overflowed = __builtin_mul_overflow(a, b, &result);
  return within_bound(overflowed, result);
}

int64_t checked_product(std::span<const int64_t> extents) {
  int64_t product = 1;
  for (const int64_t extent : extents) product = checked_multiply(product, std::max<int64_t>(extent, 1));
  return std::find(extents.begin(), extents.end(), 0) == extents.end() ? product : 0;
}

ByteRange Value::byte_range() const { return empty() ? ByteRange{} : range_within(*this, 0); }

bool may_overlap(const Value& a, const Value& b, int64_t distance) {
  if (a.empty() || b.empty()) return false;
  const ByteRange first = a.byte_range(), second = b.byte_range();
  if (distance >= first.end - second.begin || distance <= first.begin - second.end) return false;
  for (const Value* view : {&a, &b}) {
    for (size_t axis = 0; axis < view->rank(); ++axis) {
      if (view->shape[axis] == 1 || view->strides[axis] == 0) continue;
      const auto period = static_cast<int64_t>(magnitude(view->strides[axis]) * size_of(view->dtype));
      if (interleave(a, b, distance, period)) return false;
    }
  }
  return true;
}

bool Value::has_strides(const Shape& other) const {
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other[axis]) return false;
  }
  return true;
}

std::optional<Shape> Value::outer_strides(Layout layout) const {
  if (rank() < 2 || empty()) return std::nullopt;
  Shape found(rank());
  int64_t next = 1;
  // Gives an axis the least stride that the axes inside it allow, or its own if that may be larger.
  const auto place = [&](size_t axis, bool may_have_gaps) {
    found[axis] = may_have_gaps && shape[axis] > 1 ? std::max(strides[axis], next) : next;
    next = found[axis] * shape[axis];
  };
  const bool channels_last = layout == Layout::NHWC;
  if (channels_last) {
    place(1, false);
    // The innermost axis that has two pixels tells how far apart they are.
    for (size_t axis = 2; axis < rank() && shape[1] > 1; ++axis) {
      if (shape[axis] > 1) next = std::max(strides[axis], shape[1]);
    }
  }
  for (size_t axis = rank(); axis-- > 2;) {
    if (next > kLargestSize / shape[axis]) return std::nullopt;
    place(axis, false);
  }
  if (!channels_last) place(1, next > 1);
  if (next > kLargestSize / shape[0]) return std::nullopt;
  place(0, true);
  return has_strides(found) ? std::optional(found) : std::nullopt;
}

Layout Value::memory_order(bool is_image) const {
  if (rank() < (is_image ? 3 : 4) || rank() > 5 || shape[1] <= 1 || strides[1] == 0) return Layout::NCHW;
  bool channels_innermost = false;
  for (size_t axis = 2; axis < rank(); ++axis) {
    if (shape[axis] <= 1 || strides[axis] == 0) continue;
    if (magnitude(strides[axis]) <= magnitude(strides[1])) return Layout::NCHW;
    channels_innermost = true;
  }
  return channels_innermost ? Layout::NHWC : Layout::NCHW;
}

bool Value::strides_nest() const {
  if (empty()) return true;
  const Value sorted = permuted(axes_by_stride());
  uint64_t reach = 0;
  for (size_t axis = rank(); axis-- > 0;) {
    if (sorted.shape[axis] == 1) continue;
    if (magnitude(sorted.strides[axis]) <= reach) return false;
    reach += magnitude(sorted.strides[axis]) * static_cast<uint64_t>(sorted.shape[axis] - 1);
  }
  return true;
}

std::vector<size_t> Value::axes_by_stride() const {
  // An axis of extent 1 goes outermost, out of the way of inner loops.
  const auto key = [&](size_t axis) { return shape[axis] <= 1 ? UINT64_MAX : magnitude(strides[axis]); };
  std::vector<size_t> order = identity(rank());
  std::sort(order.begin(), order.end(),
            [&](size_t a, size_t b) { return key(a) != key(b) ? key(a) > key(b) : a < b; });
  return order;
}

std::optional<Shape> broadcast(Shape shape, const Shape& other) {
  if (other.size() > shape.size()) shape.insert(shape.begin(), other.size() - shape.size(), 1);
  for (size_t axis = 0; axis < other.size(); ++axis) {
    int64_t& extent = shape[shape.size() - other.size() + axis];
    if (extent == 1) extent = other[axis];
    if (other[axis] != 1 && other[axis] != extent) return std::nullopt;
  }
  checked_product(shape);
  return shape;
}

Shape permute(const Shape& items, const std::vector<size_t>& order) {
  Shape result(order.size());
  std::transform(order.begin(), order.end(), result.begin(), [&](size_t axis) { return items[axis]; });
  return result;
}

Value Value::permuted(const std::vector<size_t>& order) const {
  return {dtype, permute(shape, order), permute(strides, order), slot, byte_offset, constant};
}

Value Value::narrowed(size_t axis, int64_t first, int64_t count) const {
  Value part = *this;
  part.shape[axis] = count;
  if (!part.empty()) part.byte_offset += first * strides[axis] * static_cast<int64_t>(size_of(dtype));
  return part;
}

Value Value::reversed(size_t axis) const {
  if (shape[axis] <= 1) return *this;
  Value mirror = narrowed(axis, shape[axis] - 1, shape[axis]);
  mirror.strides[axis] = -strides[axis];
  return mirror;
}

std::optional<Value> Value::reshaped(const Shape& extents) const {
  Value view{dtype, extents, dense_strides(extents), slot, byte_offset, constant};
  if (count() <= 1) return view;
  // From the innermost axis outwards, each new axis takes its positions from a run of old axes that continue
  // each other.
  size_t next = rank();
  int64_t left = 1, stride = 0;
  for (size_t axis = extents.size(); axis-- > 0;) {
    while (left % extents[axis] != 0) {
      if (shape[--next] == 1) continue;
      if (left == 1) stride = strides[next];
      if (strides[next] != __int128_t{stride} * left) return std::nullopt;
      left *= shape[next];
    }
    view.strides[axis] = stride;
    left /= extents[axis];
    if (left > 1) stride *= extents[axis];
  }
  return view;
}

Value Value::expanded(const Shape& extents) const {
  Value view{dtype, extents, Shape(extents.size()), slot, byte_offset, constant};
  for (size_t axis = 0; axis < rank(); ++axis) {
    if (shape[axis] != 1) view.strides[extents.size() - rank() + axis] = strides[axis];
  }
  return view;
}

Value Value::channels_to_front() const {
  std::vector<size_t> order = identity(rank());
  if (rank() > 2) std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return permuted(order);
}

Value Value::channels_to_back() const {
  std::vector<size_t> order = identity(rank());
  if (rank() > 2) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return permuted(order);
}

DLTensor Value::descriptor(DLDevice device) const {
  // At rank 0 the vectors have no storage, but readers are promised pointers.
  static constexpr int64_t kNoAxes = 0;
  const auto pointer = [](const Shape& items) {
    return const_cast<int64_t*>(items.empty() ? &kNoAxes : items.data());
  };
  return {constant.data,
          device,
          static_cast<int32_t>(rank()),
          to_dlpack(dtype),
          pointer(shape),
          pointer(strides),
          constant.data == nullptr ? 0 : constant.byte_offset + byte_offset};
}

Value read_tensor(const DLTensor& tensor, std::string_view name) {
  if (tensor.ndim < 0 || tensor.ndim > KERNELS_MAX_RANK) {
    refuse(name, " has rank ", tensor.ndim, "; the rank must be 0 to ", int{KERNELS_MAX_RANK});
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) refuse(name, " has a null shape");
  Value value;
  value.dtype = from_dlpack(tensor.dtype);
  if (value.dtype == DType::any) {
    refuse(name, " has an unknown dtype: DLPack code ", tensor.dtype.code, ", ", tensor.dtype.bits, " bits, ",
           tensor.dtype.lanes, " lanes");
  }
  value.shape.assign(tensor.shape, tensor.shape + tensor.ndim);
  if (std::any_of(value.shape.begin(), value.shape.end(), [](int64_t extent) { return extent < 0; })) {
    refuse(name, " ", value.shape, " has a negative extent");
  }
  value.strides = dense_strides(value.shape);
  for (size_t axis = 0; tensor.strides != nullptr && axis < value.rank(); ++axis) {
    if (value.shape[axis] > 1) value.strides[axis] = tensor.strides[axis];
  }
  try {
    value.dense_bytes();
    value.byte_range();
  } catch (const Error& error) {
    refuse(name, " ", value.shape, ": ", error.what());
  }
  return value;
}

}  // namespace kernels::ops
