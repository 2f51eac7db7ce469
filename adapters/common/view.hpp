// A host's tensor as the adapters see it. Nothing here allocates, since a small call takes about a
// microsecond.
#pragma once

#include <algorithm>
#include <functional>
#include <kernels/types.hpp>
#include <numeric>
#include <span>

#include "adapters/common/attempt.hpp"

namespace kernels::adapters {

// A shape, strides, or an attribute with entries for each spatial axis. Any index stays inside its memory,
// since a declined call goes on with lists that may be too short.
class Ints {
 public:
  static constexpr size_t kCapacity = 6;

  Ints() = default;
  Ints(std::initializer_list<int64_t> values) : Ints(std::span(values)) {}
  template <class T>
  explicit Ints(std::span<const T> values) {
    for (const T value : values) push_back(value);
  }
  static Ints repeated(int64_t value, size_t count) {
    Ints ints;
    while (ints.size() < std::min(count, kCapacity)) ints.push_back(value);
    return ints;
  }

  void push_back(int64_t value) {
    if (require(size_ < kCapacity, "more than six axes")) values_[size_++] = value;
  }
  void insert(size_t position, int64_t value) {
    push_back(value);
    std::rotate(std::min(begin() + position, end() - 1), end() - 1, end());
  }
  void erase(size_t position) {
    if (position >= size_) return;
    std::shift_left(begin() + position, end(), 1);
    values_[--size_] = 0;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return begin() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return begin() + size_; }
  int64_t& operator[](size_t i) { return values_[std::min(i, kCapacity - 1)]; }
  int64_t operator[](size_t i) const { return values_[std::min(i, kCapacity - 1)]; }
  Ints from(size_t first) const { return Ints(std::span(begin() + std::min(first, size_), end())); }
  int64_t product() const { return std::accumulate(begin(), end(), int64_t{1}, std::multiplies()); }
  bool operator==(const Ints&) const = default;

 private:
  std::array<int64_t, kCapacity> values_{};
  size_t size_ = 0;
};

// The strides of a dense tensor whose shape is [N, C, spatial...].
inline Ints dense_strides(const Ints& shape, Layout layout = Layout::NCHW) {
  Ints strides = shape;
  const bool channels_last = layout == Layout::NHWC && shape.size() > 2;
  int64_t step = channels_last ? shape[1] : 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (channels_last && axis == 1) {
      strides[axis] = 1;
    } else {
      strides[axis] = step;
      step *= std::max<int64_t>(shape[axis], 1);
    }
  }
  return strides;
}

// A default view stands for an absent tensor.
struct View {
  void* data = nullptr;
  DLDevice device = kHost;
  DType dtype = DType::any;
  Ints shape;
  Ints strides;

  explicit operator bool() const { return dtype != DType::any; }
  size_t rank() const { return shape.size(); }
  bool on_host() const { return device.device_type == kDLCPU; }

  // The stride of an axis of extent 1 means nothing.
  bool has_strides(const int64_t* other) const {
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (shape[axis] != 1 && strides[axis] != other[axis]) return false;
    }
    return true;
  }
  bool is_dense(Layout layout) const { return has_strides(dense_strides(shape, layout).begin()); }

  // With a further axis of extent 1.
  View unsqueezed(size_t axis) const {
    View view = *this;
    view.strides.insert(axis, axis < rank() ? shape[axis] * strides[axis] : 1);
    view.shape.insert(axis, 1);
    return view;
  }

  // It points into this view.
  DLTensor dlpack() const {
    return {data,
            device,
            static_cast<int32_t>(rank()),
            to_dlpack(dtype),
            const_cast<int64_t*>(shape.begin()),
            const_cast<int64_t*>(strides.begin()),
            0};
  }
};

}  // namespace kernels::adapters
