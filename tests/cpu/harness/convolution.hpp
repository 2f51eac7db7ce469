// Runs one convolution pass on the CPU backend, and compares it with the reference backend's in float64.
#pragma once

#include "cpu/harness/comparer.hpp"

namespace cpu_test {

inline constexpr std::array kPasses{"conv_forward", "conv_input_grad", "conv_filter_grad",
                                    "conv_forward_bias", "conv_input_grad_bias"};
inline constexpr std::array kLayouts{Layout::NCHW, Layout::NHWC};

struct Axis {
  int64_t in = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  int64_t span() const { return dilation * (kernel - 1) + 1; }
  int64_t out() const { return (in + before + after - span()) / stride + 1; }
};

struct Case {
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
  std::string text() const;
};

// One list for each input, in row-major order.
using Values = std::vector<std::vector<double>>;

Values filled(const Case& test, double value);
Values small_integers(const Case& test, std::mt19937& random);
std::vector<double> expected(const Case& test, const Values& inputs);

// A prepared call. Each tensor and the workspace touch an inaccessible page, before them or after.
class Call {
 public:
  Call(const Case& test, const Values& inputs, bool guard_before = false, const std::string& backend = "cpu");

  const kernels::Plan& plan() const { return *plan_; }
  // Safe on several threads at once.
  std::vector<double> run() const;

 private:
  Case test_;
  bool guard_before_;
  std::vector<kernels::Tensor> inputs_;
  std::optional<kernels::Plan> plan_;
};

// The first element that is not the expected one rounded to the dtype, or "". Winograd need only be near.
std::string mismatch(const Case& test, const std::vector<double>& got, const std::vector<double>& wanted);

// Requires that there is no mismatch. False if the kernel that the options name declines.
bool check(const Case& test, const Values& inputs, bool guard_before = false);

}  // namespace cpu_test
