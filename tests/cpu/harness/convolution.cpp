#include "cpu/harness/convolution.hpp"

#include <hwy/base.h>

#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <functional>
#include <numeric>
#include <sstream>

namespace cpu_test {
namespace {

template <class Field>
Shape column(const Case& test, const Field& field, Shape shape = {}) {
  for (const Axis& axis : test.axes) shape.push_back(std::invoke(field, axis));
  return shape;
}

Shape input_shape(const Case& test) {
  return column(test, &Axis::in, {test.batch, test.groups * test.group_in});
}
Shape out_shape(const Case& test) {
  return column(test, &Axis::out, {test.batch, test.groups * test.group_out});
}
Shape filter_shape(const Case& test) {
  return column(test, &Axis::kernel, {test.groups * test.group_out, test.group_in});
}

int64_t size_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Tensor make_tensor(const Shape& shape, DType dtype, Layout layout, bool guard_before) {
  const auto memory = fenced(size_of(shape) * kernels::size_of(dtype), !guard_before);
  return {memory.get(), dtype, shape, kernels::dense_strides(shape, layout), kernels::kHost, 0, memory};
}

template <class Visit>
auto with_type(DType dtype, const Visit& visit) {
  return dtype == DType::float16    ? visit(hwy::float16_t{})
         : dtype == DType::bfloat16 ? visit(hwy::bfloat16_t{})
         : dtype == DType::float32  ? visit(float{})
                                    : visit(double{});
}

// Calls visit(row-major index, element).
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  const Shape& shape = tensor.shape();
  const int64_t channels = shape.size() > 1 ? shape[1] : 1, plane = tensor.size() / shape[0] / channels;
  const bool last = shape.size() > 1 && tensor.strides()[1] == 1;
  with_type(tensor.dtype(), [&]<class T>(T) {
    T* data = tensor.data<T>();
    for (int64_t n = 0, i = 0; n < shape[0]; ++n) {
      for (int64_t c = 0; c < channels; ++c) {
        for (int64_t p = 0; p < plane; ++p, ++i) visit(i, data[last ? (n * plane + p) * channels + c : i]);
      }
    }
  });
}

}  // namespace

std::vector<Shape> Case::input_shapes() const {
  if (pass == "conv_filter_grad") return {input_shape(*this), out_shape(*this)};
  std::vector<Shape> shapes{pass.starts_with("conv_forward") ? input_shape(*this) : out_shape(*this),
                            filter_shape(*this)};
  if (pass.ends_with("_bias")) shapes.push_back({output_shape()[1]});
  return shapes;
}

Shape Case::output_shape() const {
  return pass == "conv_filter_grad"         ? filter_shape(*this)
         : pass.starts_with("conv_forward") ? out_shape(*this)
                                            : input_shape(*this);
}

kernels::Attrs Case::attrs() const {
  Shape paddings;
  for (const Axis& axis : axes) paddings.insert(paddings.end(), {axis.before, axis.after});
  return {{"input_size", column(*this, &Axis::in)},
          {"output_size", column(*this, &Axis::out)},
          {"kernel_size", column(*this, &Axis::kernel)},
          {"strides", column(*this, &Axis::stride)},
          {"dilations", column(*this, &Axis::dilation)},
          {"paddings", paddings},
          {"groups", groups},
          {"in_channels", groups * group_in},
          {"out_channels", groups * group_out}};
}

std::string Case::text() const {
  std::ostringstream out;
  out << pass << " on \"" << options.kernel << "\", " << dtype << ' ' << layout << ", filter "
      << filter_layout << (options.constant_filter ? " and constant, " : ", ") << options.threads
      << " threads: {" << batch << ", " << group_in << ", " << group_out << ", {";
  for (const Axis& axis : axes) {
    out << '{' << axis.in << ", " << axis.kernel << ", " << axis.stride << ", " << axis.dilation << ", "
        << axis.before << ", " << axis.after << "},";
  }
  out << "}, " << groups << '}';
  return out.str();
}

Values filled(const Case& test, double value) {
  Values values;
  for (const Shape& shape : test.input_shapes()) values.emplace_back(size_of(shape), value);
  return values;
}

Values small_integers(const Case& test, std::mt19937& random) {
  Values values = filled(test, 0);
  for (std::vector<double>& input : values) {
    for (double& value : input) value = static_cast<double>(random() % 7) - 3;
  }
  return values;
}

std::vector<double> expected(const Case& test, const Values& inputs) {
  return Call({test.batch, test.group_in, test.group_out, test.axes, test.groups, test.pass, DType::float64},
              inputs, false, "reference")
      .run();
}

Call::Call(const Case& test, const Values& inputs, bool guard_before, const std::string& backend)
    : test_(test), guard_before_(guard_before) {
  if (test.options.kernel == "cpu.onednn" && !KERNELS_HAS_ONEDNN) SKIP("built without oneDNN");
  const bool filter_grad = test.pass == "conv_filter_grad";
  for (const Shape& shape : test.input_shapes()) {
    const std::vector<double>& values = inputs[inputs_.size()];
    inputs_.push_back(make_tensor(shape, test.dtype,
                                  inputs_.size() == 1 && !filter_grad ? test.filter_layout : test.layout,
                                  guard_before));
    for_each_element(inputs_.back(),
                     [&]<class T>(int64_t i, T& element) { element = hwy::ConvertScalarTo<T>(values[i]); });
  }
  const Shape shape = test.output_shape();
  const Tensor output(nullptr, test.dtype, shape,
                      kernels::dense_strides(shape, filter_grad ? test.filter_layout : test.layout));
  plan_ = runtime().op(test.pass, backend).prepare(inputs_, test.attrs(), test.options, {output});
}

std::vector<double> Call::run() const {
  const Tensor output =
      make_tensor(test_.output_shape(), test_.dtype,
                  test_.pass == "conv_filter_grad" ? test_.filter_layout : test_.layout, guard_before_);
  const size_t bytes = (plan_->workspace_bytes() + 255) / 256 * 256;
  const auto workspace = fenced(bytes, !guard_before_);
  plan_->run(inputs_, {output}, {.workspace = workspace.get(), .workspace_bytes = bytes});
  std::vector<double> values(output.size());
  for_each_element(output,
                   [&](int64_t i, auto element) { values[i] = hwy::ConvertScalarTo<double>(element); });
  return values;
}

std::string mismatch(const Case& test, const std::vector<double>& got, const std::vector<double>& wanted) {
  // A bias that is added in a pass of its own rounds again.
  const bool rounds_twice = kernels::size_of(test.dtype) == 2 && test.pass == "conv_input_grad_bias";
  // Winograd's fractions leave an error far below 1, which can still tip the rounding to 16 bits.
  const bool transformed = test.options.kernel == "cpu.winograd";
  const double absolute = !transformed ? 0 : test.dtype == DType::float64 ? 1e-9 : 0.03;
  const double relative = rounds_twice || (transformed && kernels::size_of(test.dtype) == 2) ? 1.0 / 120 : 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double rounded = with_type(test.dtype, [&]<class T>(T) {
      return hwy::ConvertScalarTo<double>(hwy::ConvertScalarTo<T>(wanted[i]));
    });
    if (got[i] == rounded || (std::isnan(got[i]) && std::isnan(rounded))) continue;
    if (std::isfinite(rounded) && std::abs(got[i] - rounded) <= absolute + relative * std::abs(rounded))
      continue;
    std::ostringstream out;
    out << "element " << i << " is " << got[i] << ", not " << rounded;
    return out.str();
  }
  return "";
}

bool check(const Case& test, const Values& inputs, bool guard_before) {
  INFO(test.text());
  std::optional<Call> call;
  try {
    call.emplace(test, inputs, guard_before);
  } catch (const kernels::Error& error) {
    if (error.status() != KERNELS_DECLINED || test.options.kernel.empty()) throw;
    return false;
  }
  INFO(call->plan().summary());
  const std::string wrong = mismatch(test, call->run(), expected(test, inputs));
  INFO(wrong);
  REQUIRE(wrong.empty());
  return true;
}

}  // namespace cpu_test
