// Max, average and adaptive pooling with their backwards, and unpooling, over `Axes` spatial axes.
#include <cmath>

#include "adapters/common/scan.hpp"
#include "adapters/pytorch/ops.hpp"

namespace kernels::pytorch {
namespace {

// The input of an op, which need not have a batch axis.
class Images {
 public:
  Images(const View& given, size_t axes) : given_(given), axes_(axes), batched_(given.rank() == axes + 2) {
    require(batched_ || given.rank() == axes + 1, "an input of the wrong rank");
    batch_ = with_batch(given);
  }

  const View& batch() const { return batch_; }
  size_t axes() const { return axes_; }
  bool is_3d() const { return axes_ == 3; }
  Layout layout() const { return suggested_layout(given_); }

  View with_batch(const View& tensor) const {
    require(tensor.rank() == given_.rank(), "tensors of different ranks");
    // For one 3-D image, strides that would be channels last in 2-D are an error in some of PyTorch's ops.
    require(batched_ || suggested_layout(tensor) == Layout::NCHW, "channels last without a batch axis");
    return batched_ ? tensor : tensor.unsqueezed(0);
  }

  // A result for a batch of this shape.
  Tensor allocate(const Ints& shape, Layout layout, DType dtype = DType::any) const {
    return {given_, shape.from(batched_ ? 0 : 1), layout, dtype};
  }

 private:
  View given_, batch_;
  size_t axes_;
  bool batched_;
};

// The attributes of our op, and the memory format of PyTorch's results.
class Windows {
 public:
  Windows(const Windows&) = delete;
  Windows& operator=(const Windows&) = delete;

  AttrList attrs() const { return std::span(attrs_).first(count_); }
  Layout layout() const { return layout_; }
  void add(const KernelsAttr& attribute) { attrs_[count_++] = attribute; }

 protected:
  explicit Windows(Layout layout) : layout_(layout) {}

 private:
  std::array<KernelsAttr, 7> attrs_;
  size_t count_ = 0;
  Layout layout_;
};

// From the arguments kernel_size, stride and padding, which start at `first`.
class Sliding : public Windows {
 protected:
  Sliding(const Arguments& arguments, size_t first, size_t axes, Layout layout)
      : Windows(layout),
        size_(arguments.per_axis(first, axes)),
        strides_(arguments.length(first + 1) == 0 ? size_ : arguments.per_axis(first + 1, axes)),
        paddings_(arguments.per_axis(first + 2, axes)) {
    for (size_t axis = 0; axis < axes; ++axis) {
      require(paddings_[axis] <= size_[axis] / 2, "padding of more than half the window");
      require(std::max(size_[axis], strides_[axis]) <= INT32_MAX, "a window or stride beyond 32 bits");
    }
    add(attr("kernel_size", size_));
    add(attr("strides", strides_));
    add(attr("paddings", paddings_));
  }

  Ints size_, strides_, paddings_;
};

class MaxWindows : public Sliding {
 public:
  MaxWindows(const Arguments& arguments, size_t first, const Images& x)
      : Sliding(arguments, first, x.axes(), x.layout()),
        dilations_(arguments.per_axis(first + 3, size_.size())) {
    for (size_t axis = 0; axis < size_.size(); ++axis) {
      // A window may then miss the input, and PyTorch gives it an index outside itself.
      require(dilations_[axis] <= x.batch().shape[2 + axis], "a dilation wider than the input");
      // PyTorch's forward pass can then give an index outside its window, which our gather would miss.
      require(x.batch().on_host() || x.layout() == Layout::NCHW || dilations_[axis] == 1,
              "a dilated window, channels last");
    }
    add(attr("dilations", dilations_));
    add(attr("ceil_mode", arguments.flag(first + 4)));
  }

 private:
  Ints dilations_;
};

class AverageWindows : public Sliding {
 public:
  AverageWindows(const Arguments& arguments, size_t first, const Images& x)
      : Sliding(arguments, first, x.axes(), x.is_3d() ? Layout::NCHW : x.layout()) {
    require(arguments.is_none(first + 5), "divisor_override");
    for (size_t axis = 0; x.is_3d() && axis < 3; ++axis) {
      require(size_[axis] <= x.batch().shape[2 + axis], "a window larger than the input");
      require(!x.batch().on_host() || size_of(x.batch().dtype) > 2, "PyTorch has no 16-bit avg_pool3d");
    }
    add(attr("ceil_mode", arguments.flag(first + 3)));
    add(attr("exclusive", !arguments.flag(first + 4)));
  }
};

class AdaptiveWindows : public Windows {
 public:
  AdaptiveWindows(const Ints& output_size, const Images& x)
      : Windows(x.is_3d() ? Layout::NCHW : x.layout()), size_(output_size) {
    require(size_.size() == x.axes(), "a list of the wrong length");
    add(attr("kernel_size", size_));
    add(attr("adaptive", true));
  }

 private:
  Ints size_;
};

Results maximum(const Settings& settings, const Images& x, Windows&& windows) {
  // Of several NaNs in a window, PyTorch gives the last one's index, and we the first one's. Looking for them
  // would wait for a device, so only the host's tensors come here.
  windows.add(attr("mask_dtype", "int64"));
  Call call(settings, x.is_3d() ? "max_pool3d_with_index" : "max_pool2d_with_index", {x.batch()},
            windows.attrs());
  const Ints shape = call.output_shape(0b11);
  Results results{x.allocate(shape, windows.layout()), x.allocate(shape, windows.layout(), DType::int64)};
  const View out = x.with_batch(results[0]), indices = x.with_batch(results[1]);
  call.run({out, indices});
  // In 3-D and channels last, the index that PyTorch gives a window of -inf leaves out the depth.
  const double limit = x.is_3d() && windows.layout() == Layout::NHWC ? 1e38 : INFINITY;
  require(!adapters::has_magnitude_above(out, limit, kThreadPool), "a maximum that is not finite");
  return results;
}

Results average(const Settings& settings, const Images& x, Windows&& windows) {
  windows.add(attr("pooling_type", "avg"));
  Call call(settings, x.is_3d() ? "pool3d" : "pool2d", {x.batch()}, windows.attrs());
  Results results{x.allocate(call.output_shape(), windows.layout())};
  const View out = x.with_batch(results[0]);
  call.run({out});
  return results;
}

// `forward_result` is the mask, or the output.
Results gradient(const Settings& settings, const char* op, const Images& x, const View& forward_result,
                 const View& out_grad, const Windows& windows) {
  Results results{x.allocate(x.batch().shape, windows.layout())};
  const View second = x.with_batch(forward_result), third = x.with_batch(out_grad);
  const View x_grad = x.with_batch(results[0]);
  Call(settings, op, {x.batch(), second, third}, windows.attrs()).run({x_grad});
  return results;
}

Results maximum_gradient(const Settings& settings, const Images& x, const View& indices, const View& out_grad,
                         const Windows& windows) {
  const char* op = x.is_3d() ? "max_pool3d_with_index_grad" : "max_pool2d_with_index_grad";
  return gradient(settings, op, x, indices, out_grad, windows);
}

Results average_gradient(const Settings& settings, const Images& x, const View& out_grad, Windows&& windows) {
  windows.add(attr("pooling_type", "avg"));
  // An average's gradient reads only the shape of the output.
  return gradient(settings, x.is_3d() ? "pool3d_grad" : "pool2d_grad", x, out_grad, out_grad, windows);
}

template <size_t Axes>
struct Pooling {
  static Results max(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(0), Axes);
    return maximum(settings, x, MaxWindows(arguments, 1, x));
  }

  static Results max_backward(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(1), Axes);
    return maximum_gradient(settings, x, arguments.tensor(7), arguments.tensor(0),
                            MaxWindows(arguments, 2, x));
  }

  static Results adaptive_max(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(0), Axes);
    return maximum(settings, x, AdaptiveWindows(arguments.ints(1), x));
  }

  static Results adaptive_max_backward(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(1), Axes);
    const View out_grad = arguments.tensor(0);
    return maximum_gradient(settings, x, arguments.tensor(2), out_grad,
                            AdaptiveWindows(x.with_batch(out_grad).shape.from(2), x));
  }

  static Results avg(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(0), Axes);
    return average(settings, x, AverageWindows(arguments, 1, x));
  }

  static Results avg_backward(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(1), Axes);
    return average_gradient(settings, x, arguments.tensor(0), AverageWindows(arguments, 2, x));
  }

  static Results adaptive_avg(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(0), Axes);
    return average(settings, x, AdaptiveWindows(arguments.ints(1), x));
  }

  static Results adaptive_avg_backward(const Settings& settings, const Arguments& arguments) {
    const Images x(arguments.tensor(1), Axes);
    const View out_grad = arguments.tensor(0);
    return average_gradient(settings, x, out_grad, AdaptiveWindows(x.with_batch(out_grad).shape.from(2), x));
  }

  static Results unpool(const Settings& settings, const Arguments& arguments) {
    require(!algorithms_must_be_deterministic(), "PyTorch calls it nondeterministic");
    const Images x(arguments.tensor(0), Axes);
    const View indices = x.with_batch(arguments.tensor(1));
    const Ints size = arguments.ints(2);
    require(size.size() == Axes, "a list of the wrong length");
    if constexpr (Axes == 3) {
      const Ints strides = arguments.ints(3);
      require(strides.size() == 3 && std::ranges::min(strides) > 0 && arguments.length(4) == 3,
              "a wrong stride or padding");
    }
    // We skip an index of -1, which is an error for PyTorch.
    require(indices.dtype == DType::int64, "indices that are not int64");
    require(indices.is_dense(Layout::NCHW) || indices.is_dense(Layout::NHWC), "indices that are not dense");
    require(!indices.on_host() || !adapters::has_negative(indices, kThreadPool), "a negative index");

    const std::array attrs{attr("output_size", size)};
    Call call(settings, Axes == 3 ? "unpool3d" : "unpool", {x.batch(), indices}, attrs);
    const bool keeps_layout = Axes == 2 && indices.on_host();
    Results results{x.allocate(call.output_shape(), keeps_layout ? x.layout() : Layout::NCHW)};
    const View out = x.with_batch(results[0]);
    call.run({out});
    return results;
  }
};

constexpr Op kPoolingOps[] = {
    {"max_pool2d_with_indices", kSignature<"TLLLLB">, Pooling<2>::max, kCpu},
    {"max_pool3d_with_indices", kSignature<"TLLLLB">, Pooling<3>::max, kCpu},
    {"max_pool2d_with_indices_backward", kSignature<"TTLLLLBT">, Pooling<2>::max_backward},
    {"max_pool3d_with_indices_backward", kSignature<"TTLLLLBT">, Pooling<3>::max_backward},
    {"adaptive_max_pool2d", kSignature<"TL">, Pooling<2>::adaptive_max, kCpu},
    {"adaptive_max_pool3d", kSignature<"TL">, Pooling<3>::adaptive_max, kCpu},
    {"adaptive_max_pool2d_backward", kSignature<"TTT">, Pooling<2>::adaptive_max_backward},
    {"adaptive_max_pool3d_backward", kSignature<"TTT">, Pooling<3>::adaptive_max_backward},
    {"avg_pool2d", kSignature<"TLLLBBi">, Pooling<2>::avg},
    {"avg_pool3d", kSignature<"TLLLBBi">, Pooling<3>::avg},
    {"avg_pool2d_backward", kSignature<"TTLLLBBi">, Pooling<2>::avg_backward},
    {"avg_pool3d_backward", kSignature<"TTLLLBBi">, Pooling<3>::avg_backward},
    {"_adaptive_avg_pool2d", kSignature<"TL">, Pooling<2>::adaptive_avg},
    {"_adaptive_avg_pool3d", kSignature<"TL">, Pooling<3>::adaptive_avg},
    {"_adaptive_avg_pool2d_backward", kSignature<"TT">, Pooling<2>::adaptive_avg_backward},
    {"_adaptive_avg_pool3d_backward", kSignature<"TT">, Pooling<3>::adaptive_avg_backward},
    {"max_unpool2d", kSignature<"TTL">, Pooling<2>::unpool},
    {"max_unpool3d", kSignature<"TTLLL">, Pooling<3>::unpool},
};

}  // namespace

std::vector<Entry*> pooling_ops() { return entries_of<kPoolingOps>(); }

}  // namespace kernels::pytorch
