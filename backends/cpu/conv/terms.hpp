// The terms of one result of a convolution pass, without those that fall on padding.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu {

// A result is the sum of first[i] * second[j], over the pass's two inputs. Offsets count elements.
struct Terms {
  struct Step {
    int64_t count = 0;
    int64_t first = 0;
    int64_t second = 0;
  };

  int64_t first = 0;
  int64_t second = 0;
  std::array<Step, 4> steps;  // outermost first
};

// The results of a pass, numbered so that neighbours tend to meet the same elements of the inputs.
class Results {
 public:
  // `outer` and `inner` are an image and a channel, or the filter's output and input channels. `at` is a
  // position or a tap.
  struct Result {
    int64_t outer = 0;
    int64_t inner = 0;
    std::array<int64_t, 3> at{};
  };

  explicit Results(const Layer& layer);

  int64_t count() const { return outer_ * extents_[0] * extents_[1] * extents_[2] * inner_; }
  Result operator[](int64_t index) const;
  // Of the output, which is dense.
  Result at_offset(int64_t offset) const;
  void advance(Result& result) const;

  int64_t offset(const Result& result) const {
    return result.outer * strides_[0] + result.at[0] * strides_[kDepth] + result.at[1] * strides_[kHeight] +
           result.at[2] * strides_[kWidth] + result.inner * inner_stride_;
  }
  Terms terms(const Result& result) const;

 private:
  const Layer& layer_;
  ImageView first_, second_;
  int64_t outer_, inner_, inner_stride_;
  std::array<int64_t, 3> extents_;
  Dims strides_;
};

}  // namespace kernels::cpu
