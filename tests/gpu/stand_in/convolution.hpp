// A convolution, computed from what cuDNN's descriptors say of it and from nothing else.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cudnn_graph.h>

#include <array>
#include <optional>
#include <vector>

namespace kernels::gpu::stand_in {

struct DescribedTensor {
  cudnnDataType_t type;
  std::vector<int64_t> shape;
  std::vector<int64_t> strides;
  void* data;

  template <class Visit>
  auto with_elements(const Visit& visit) const {
    if (type == CUDNN_DATA_HALF) return visit(static_cast<__half*>(data));
    if (type == CUDNN_DATA_BFLOAT16) return visit(static_cast<__nv_bfloat16*>(data));
    if (type == CUDNN_DATA_FLOAT) return visit(static_cast<float*>(data));
    return visit(static_cast<double*>(data));
  }

  // The number of elements from the first to the last.
  int64_t span() const {
    int64_t last = 0;
    for (size_t i = 0; i < shape.size(); ++i) last += (shape[i] - 1) * strides[i];
    return last + 1;
  }
  size_t bytes() const {
    return span() * with_elements([](auto* elements) { return sizeof *elements; });
  }
  int64_t plane() const {
    int64_t count = 1;
    for (size_t i = 2; i < shape.size(); ++i) count *= shape[i];
    return count;
  }
};

// An operation after the convolution: it adds a tensor whose axes of extent 1 are broadcast, or else is ReLU.
using DescribedPointwise = std::optional<DescribedTensor>;

struct DescribedConvolution {
  enum Role { x, w, y };

  std::array<DescribedTensor, 3> tensors;
  Role result;
  std::vector<int64_t> paddings, strides, dilations;
  std::vector<DescribedPointwise> pointwise;

  // The result at this offset in y, given its sum.
  double finish(double sum, int64_t offset) const {
    for (const DescribedPointwise& addend : pointwise) {
      if (!addend) {
        sum = sum < 0 ? 0 : sum;
        continue;
      }
      int64_t at = 0;
      for (size_t i = 0; i < addend->shape.size(); ++i) {
        at += offset / tensors[y].strides[i] % addend->shape[i] * addend->strides[i];
      }
      sum +=
          addend->with_elements([&](auto* elements) -> double { return static_cast<float>(elements[at]); });
    }
    return sum;
  }

  // Calls visit(offsets) with the offsets in x, w and y of each term.
  template <class Visit>
  void for_each_term(const Visit& visit) const {
    const auto &input = tensors[x], &filter = tensors[w], &output = tensors[y];
    const int64_t group_out = output.shape[1] / (input.shape[1] / filter.shape[1]);
    for (int64_t pair = 0; pair < output.plane() * filter.plane(); ++pair) {
      std::array<int64_t, 3> pixels{};
      bool inside = true;
      int64_t positions = pair / filter.plane(), taps = pair % filter.plane();
      for (size_t i = input.shape.size() - 1; i >= 2;
           positions /= output.shape[i], taps /= filter.shape[i--]) {
        const int64_t position = positions % output.shape[i], tap = taps % filter.shape[i];
        const int64_t at = position * strides[i - 2] - paddings[i - 2] + tap * dilations[i - 2];
        inside = inside && at >= 0 && at < input.shape[i];
        pixels = {pixels[x] + at * input.strides[i], pixels[w] + tap * filter.strides[i],
                  pixels[y] + position * output.strides[i]};
      }
      for (int64_t n = 0; inside && n < output.shape[0]; ++n) {
        for (int64_t o = 0; o < output.shape[1]; ++o) {
          const int64_t first =
              pixels[x] + n * input.strides[0] + o / group_out * filter.shape[1] * input.strides[1];
          for (int64_t c = 0; c < filter.shape[1]; ++c) {
            visit(std::array{first + c * input.strides[1],
                             pixels[w] + o * filter.strides[0] + c * filter.strides[1],
                             pixels[y] + n * output.strides[0] + o * output.strides[1]});
          }
        }
      }
    }
  }

  void run() const {
    const int a = (result + 1) % 3, b = (result + 2) % 3;
    tensors[result].with_elements([&]<class T>(T* out) {
      using Number = std::conditional_t<sizeof(T) == 2, float, T>;
      const auto *first = static_cast<const T*>(tensors[a].data),
                 *second = static_cast<const T*>(tensors[b].data);
      std::vector<double> sums(tensors[result].span());
      for_each_term([&](const std::array<int64_t, 3>& at) {
        sums[at[result]] += double{static_cast<Number>(first[at[a]])} * static_cast<Number>(second[at[b]]);
      });
      for (size_t i = 0; i < sums.size(); ++i)
        out[i] = static_cast<T>(static_cast<Number>(finish(sums[i], i)));
    });
  }
};

}  // namespace kernels::gpu::stand_in
