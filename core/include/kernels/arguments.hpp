// What a C++ call is made of: tensors, attributes and options.
#pragma once

#include <kernels/kernels.h>

#include <concepts>
#include <cstddef>
#include <kernels/attr.hpp>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

namespace kernels {

using Shape = std::vector<int64_t>;

// The strides of a dense tensor. Layout::NHWC puts axis 1 innermost: an [N, C, H, W] shape, channels last.
inline Shape dense_strides(const Shape& shape, Layout layout = Layout::NCHW) {
  Shape strides(shape.size());
  uint64_t next = 1;  // unsigned, so that a shape too large is the runtime's to refuse
  const auto place = [&](size_t axis) {
    strides[axis] = static_cast<int64_t>(next);
    if (shape[axis] > 1) next *= static_cast<uint64_t>(shape[axis]);
  };
  const bool channels_last = layout == Layout::NHWC && shape.size() > 2;
  if (channels_last) place(1);
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (!channels_last || axis != 1) place(axis);
  }
  return strides;
}

namespace detail {

template <class T>
constexpr bool can_hold(DType dtype) {
  if constexpr (std::is_void_v<T>) {
    return true;
  } else {
    const uint8_t kind = to_dlpack(dtype).code;
    const bool same_size = sizeof(T) == size_of(dtype);
    const bool is_half = dtype == DType::float16 || dtype == DType::bfloat16;
    if (dtype == DType::any) return true;
    if (std::is_same_v<T, bool>) return dtype == DType::bool_;
    if (sizeof(T) == 1) return true;
#if defined(__FLT16_MAX__) && defined(__x86_64__)  // GCC 12 has the macro without the type on aarch64
    if (std::is_same_v<T, _Float16>) return dtype == DType::float16;
#endif
    if (is_half) return same_size;
    if (std::is_floating_point_v<T>)
      return kind == kDLFloat ? same_size : kind == kDLComplex && 2 * sizeof(T) == size_of(dtype);
    if (std::is_integral_v<T> || std::is_enum_v<T>) return same_size && (kind == kDLInt || kind == kDLUInt);
    return same_size && kind == kDLComplex;
  }
}

[[noreturn]] inline void refuse_read_only() {
  throw Error(KERNELS_INVALID_ARGUMENT, "a tensor over const data cannot be an output");
}

}  // namespace detail

// A DLTensor that holds its own shape and strides. Copies share the data. A default one is an absent tensor.
class Tensor {
 public:
  Tensor() = default;

  // A view of the caller's memory. Strides count elements; none means row-major.
  Tensor(void* data, DType dtype, Shape shape, Shape strides = {}, DLDevice device = kHost,
         uint64_t byte_offset = 0, std::shared_ptr<void> owner = nullptr) {
    if (strides.empty()) strides = dense_strides(shape);
    if (strides.size() != shape.size()) {
      throw Error(KERNELS_INVALID_ARGUMENT, "a tensor needs as many strides as it has axes");
    }
    auto body = std::make_shared<Body>(Body{{}, std::move(shape), std::move(strides), std::move(owner)});
    body->dlpack = {data,
                    device,
                    static_cast<int32_t>(body->shape.size()),
                    to_dlpack(dtype),
                    body->shape.data(),
                    body->strides.data(),
                    byte_offset};
    body_ = std::move(body);
  }

  // A view of memory that is only to be read. It is refused as an output.
  template <class T>
    requires std::is_const_v<T>
  Tensor(T* data, DType dtype, Shape shape, Shape strides = {}, DLDevice device = kHost,
         uint64_t byte_offset = 0, std::shared_ptr<void> owner = nullptr)
      : Tensor(const_cast<void*>(static_cast<const void*>(data)), dtype, std::move(shape), std::move(strides),
               device, byte_offset, std::move(owner)) {
    body_->is_read_only = true;
  }

  // `owner`, if given, is kept for as long as the tensor.
  explicit Tensor(const DLTensor& tensor, std::shared_ptr<void> owner = nullptr)
      : Tensor(tensor.data, from_dlpack(tensor.dtype), Shape(tensor.shape, tensor.shape + tensor.ndim),
               tensor.strides ? Shape(tensor.strides, tensor.strides + tensor.ndim) : Shape(), tensor.device,
               tensor.byte_offset, std::move(owner)) {}

  // Another view of the same memory, which starts `offset` elements from this one's start. It must lie
  // within the tensor that all these views began with.
  Tensor view(Shape shape, Shape strides = {}, int64_t offset = 0) const {
    const Tensor made(dlpack().data, dtype(), std::move(shape), std::move(strides), device(),
                      dlpack().byte_offset + static_cast<uint64_t>(offset) * size_of(dtype()));
    made.body_->is_read_only = is_read_only();
    made.body_->whole = body().whole ? body().whole : body_;
    made.body_->start = body().start + static_cast<long double>(offset);
    const auto [least, most] = made.body_->whole->reach();
    const auto [first, last] = made.body_->reach();
    if (dlpack().data != nullptr && first <= last && (first < least || last > most)) {
      throw Error(KERNELS_INVALID_ARGUMENT, "view: it reaches outside the tensor's memory");
    }
    return made;
  }

  explicit operator bool() const { return body_ != nullptr; }
  const DLTensor& dlpack() const { return body().dlpack; }
  const Shape& shape() const { return body().shape; }
  const Shape& strides() const { return body().strides; }
  DType dtype() const { return from_dlpack(dlpack().dtype); }
  DLDevice device() const { return dlpack().device; }
  bool is_read_only() const { return body().is_read_only; }

  int64_t size() const {
    int64_t count = 1;
    for (const int64_t extent : shape()) count *= extent;
    return count;
  }

  // The address of the first element. Throws unless T suits the dtype: its own type, an integer of either
  // sign, any 16-bit type for a 16-bit float, or the type of a complex number's parts. void and bytes suit
  // all.
  template <class T = void>
  T* data() const {
    if (!detail::can_hold<std::remove_cv_t<std::remove_all_extents_t<T>>>(dtype())) {
      throw Error(KERNELS_INVALID_ARGUMENT,
                  std::string("data<T>(): the tensor holds ") + name_of(dtype()) + ", and T is another type");
    }
    return static_cast<T*>(kernels_address({dlpack().data, dlpack().byte_offset}));
  }

 private:
  struct Body {
    DLTensor dlpack;
    Shape shape;
    Shape strides;
    std::shared_ptr<void> owner;
    bool is_read_only = false;
    // Of a view: the tensor that it began with, and where it starts in that one. Floats cannot overflow.
    std::shared_ptr<const Body> whole = nullptr;
    long double start = 0;

    // The offsets of the first and the last element in memory. Without elements, the last is the lower.
    std::array<long double, 2> reach() const {
      std::array ends{start, start};
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] <= 0) return {0, -1};
        ends[strides[axis] < 0 ? 0 : 1] += static_cast<long double>(strides[axis]) * (shape[axis] - 1);
      }
      return ends;
    }
  };

  const Body& body() const {
    if (!body_) throw Error(KERNELS_INVALID_ARGUMENT, "the tensor is absent");
    return *body_;
  }

  std::shared_ptr<Body> body_;  // unchanged once the tensor is made
};

// One tensor of a call, not owned: a Tensor, a DLTensor, a pointer to either, or nullptr for none.
struct Argument {
  const DLTensor* tensor = nullptr;
  bool is_read_only = false;

  Argument() = default;
  Argument(std::nullptr_t) {}
  Argument(const DLTensor& given) : tensor(&given) {}
  Argument(const DLTensor* given) : tensor(given) {}
  Argument(const Tensor& given)
      : tensor(given ? &given.dlpack() : nullptr), is_read_only(given && given.is_read_only()) {}
  Argument(const Tensor* given) : Argument(given ? Argument(*given) : Argument()) {}

  const DLTensor* as_output() const {
    if (is_read_only) detail::refuse_read_only();
    return tensor;
  }
};

// The inputs or the outputs of a call, in schema order: {x, filter, nullptr}, or a vector.
class Arguments {
 public:
  Arguments() : tensors_{} {}
  Arguments(std::initializer_list<Argument> tensors) { assign(tensors); }
  template <std::convertible_to<Argument> T>
  Arguments(const std::vector<T>& tensors) {
    assign(tensors);
  }

  const DLTensor* const* data() const { return tensors_.data(); }
  size_t size() const { return size_; }
  const DLTensor* const* as_outputs() const {
    if (has_read_only_) detail::refuse_read_only();
    return data();
  }

 private:
  template <class Range>
  void assign(const Range& tensors) {
    if (tensors.size() > tensors_.size())
      throw Error(KERNELS_INVALID_ARGUMENT, "no op has that many tensors");
    for (const auto& tensor : tensors) {
      const Argument argument(tensor);
      tensors_[size_++] = argument.tensor;
      has_read_only_ |= argument.is_read_only;
    }
  }

  std::array<const DLTensor*, KERNELS_MAX_TENSORS> tensors_;  // set up to `size_`
  size_t size_ = 0;
  bool has_read_only_ = false;
};

// The attributes of a call, not owned: a braced list, or Attrs.
class AttrList : public std::span<const Attr> {
 public:
  AttrList() = default;
  AttrList(std::initializer_list<Attr> attrs) : std::span<const Attr>(attrs.begin(), attrs.size()) {}
  AttrList(const Attrs& attrs) : std::span<const Attr>(attrs) {}
};

namespace detail {

inline void check(KernelsStatus status) {
  if (status != KERNELS_OK) throw Error(status, kernels_last_error());
}

}  // namespace detail

// The packed copies of one constant filter, for plans to share; see kernels_shared_filter_create. Copies of
// this object are the same one.
class SharedFilter {
 public:
  explicit SharedFilter(Argument filter) {
    KernelsSharedFilter* shared = nullptr;
    detail::check(kernels_shared_filter_create(filter.tensor, &shared));
    shared_.reset(shared, kernels_shared_filter_destroy);
  }

  size_t bytes() const { return kernels_shared_filter_bytes(get()); }
  KernelsSharedFilter* get() const { return shared_.get(); }

 private:
  std::shared_ptr<KernelsSharedFilter> shared_;
};

// Lends any object with a member parallel_for(size_t tasks, Task task), where task(i) runs task i.
template <class Pool>
KernelsThreadPool lend(Pool& pool) {
  return {&pool, [](void* context, size_t tasks, KernelsTask task, void* argument) {
            static_cast<Pool*>(context)->parallel_for(tasks, [=](size_t index) { task(argument, index); });
          }};
}

// See KernelsOptions. Give them by name: {.outputs = {"bias_grad"}, .threads = 1}.
struct Options {
  std::vector<std::string> outputs = {};  // the outputs for the runtime to lay out; none means the usual ones
  int threads = 0;
  std::optional<size_t> workspace_limit = {};
  bool allow_tf32 = false;
  bool deterministic = true;
  bool constant_filter = false;
  std::string kernel = {};
  bool allow_winograd = false;
  int lent_threads = 0;
  const KernelsThreadPool* thread_pool = nullptr;
  const SharedFilter* shared_filter = nullptr;
};

// See KernelsRunOptions.
struct RunOptions {
  void* stream = nullptr;
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
  const KernelsThreadPool* thread_pool = nullptr;
  std::vector<KernelsRunAttr> attrs = {};

  KernelsRunOptions raw() const {
    return {sizeof(KernelsRunOptions),
            stream,
            {workspace, 0},
            workspace_bytes,
            thread_pool,
            attrs.data(),
            attrs.size()};
  }
};

}  // namespace kernels
