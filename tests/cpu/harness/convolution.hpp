// Convolution passes of a test's own choosing, written as the sizes of a layer.
#pragma once

#include "conformance/case_spec.hpp"
#include "cpu/harness/comparer.hpp"

namespace cpu_test {

inline constexpr std::array kPasses{"conv_forward", "conv_input_grad", "conv_filter_grad",
                                    "conv_forward_bias", "conv_input_grad_bias"};
inline constexpr std::array kLayouts{Layout::NCHW, Layout::NHWC};

using Axis = conformance::Slide;

struct Pass {
  int64_t batch;
  int64_t group_in;
  int64_t group_out;
  std::vector<Axis> axes;
  int64_t groups = 1;
  std::string pass = kPasses[0];
  DType dtype = DType::float32;
  Layout layout = Layout::NCHW;
  Layout filter_layout = Layout::NCHW;
  kernels::Options options = {};

  std::vector<Shape> input_shapes() const;
  Shape output_shape() const;
  kernels::Attrs attrs() const;
};

// One list for each input, in row-major order.
using Values = std::vector<std::vector<double>>;

Values filled(const Pass& test, double value);
Values small_integers(const Pass& test, Random& random);

class Call : public PreparedCall {
 public:
  // With `views`, it often cuts the images from larger ones, and varies the side of their unmapped page.
  Call(const Pass& test, const Values& inputs, Random* views = nullptr);

  // The result, in row-major order.
  std::vector<double> run() const { return results().front().numbers(); }
  // It is empty if the result of small integers is exact. Winograd's need only be near.
  std::string fault() const { return fault_in(results()); }
};

// Requires that there is no such fault. Returns false if the kernel that the options name declines.
bool check(const Pass& test, const Values& inputs, Random* views = nullptr);

}  // namespace cpu_test
