#include "cpu/harness/convolution.hpp"

#include <catch2/catch_test_macros.hpp>
#include <functional>

namespace cpu_test {
namespace {

template <class Field>
Shape column(const Pass& test, const Field& field, Shape shape = {}) {
  for (const Axis& axis : test.axes) shape.push_back(std::invoke(field, axis));
  return shape;
}

Shape input_shape(const Pass& test) {
  return column(test, &Axis::in, {test.batch, test.groups * test.group_in});
}
Shape out_shape(const Pass& test) {
  return column(test, &Axis::out, {test.batch, test.groups * test.group_out});
}
Shape filter_shape(const Pass& test) {
  return column(test, &Axis::kernel, {test.groups * test.group_out, test.group_in});
}

conformance::Case case_of(const Pass& test, Random* views) {
  if (test.options.kernel == "cpu.onednn" && !KERNELS_HAS_ONEDNN) SKIP("built without oneDNN");
  const bool filter_grad = test.pass == "conv_filter_grad";
  std::vector<Tensor> inputs;
  for (const Shape& shape : test.input_shapes()) {
    const Layout layout = inputs.size() == 1 && !filter_grad ? test.filter_layout : test.layout;
    inputs.emplace_back(nullptr, test.dtype, shape, kernels::dense_strides(shape, layout));
  }
  conformance::Case chosen = conformance::case_of(runtime(), test.pass, inputs, test.attrs(), test.options);
  chosen.outputs[0]->strides =
      kernels::dense_strides(test.output_shape(), filter_grad ? test.filter_layout : test.layout);
  if (!chosen.id.mode.allow_winograd) chosen.tolerance.accuracy = conformance::Accuracy::exact_sums;
  if (views != nullptr && views->percent(40)) cut_from_larger_images(*views, chosen);
  return chosen;
}

Arrays arrays_of(const Pass& test, const Values& inputs) {
  Arrays arrays;
  for (const Shape& shape : test.input_shapes())
    arrays.emplace_back(test.dtype, shape, inputs[arrays.size()]);
  return arrays;
}

}  // namespace

std::vector<Shape> Pass::input_shapes() const {
  if (pass == "conv_filter_grad") return {input_shape(*this), out_shape(*this)};
  std::vector<Shape> shapes{pass.starts_with("conv_forward") ? input_shape(*this) : out_shape(*this),
                            filter_shape(*this)};
  if (pass.ends_with("_bias")) shapes.push_back({output_shape()[1]});
  return shapes;
}

Shape Pass::output_shape() const {
  return pass == "conv_filter_grad"         ? filter_shape(*this)
         : pass.starts_with("conv_forward") ? out_shape(*this)
                                            : input_shape(*this);
}

kernels::Attrs Pass::attrs() const {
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

Values filled(const Pass& test, double value) {
  Values values;
  for (const Shape& shape : test.input_shapes())
    values.emplace_back(static_cast<size_t>(conformance::product(shape)), value);
  return values;
}

Values small_integers(const Pass& test, Random& random) {
  Values values = filled(test, 0);
  for (std::vector<double>& input : values) {
    for (double& value : input) value = static_cast<double>(random.between(-3, 3));
  }
  return values;
}

Call::Call(const Pass& test, const Values& inputs, Random* views)
    : PreparedCall(case_of(test, views), arrays_of(test, inputs), views != nullptr && views->percent(50)) {}

bool check(const Pass& test, const Values& inputs, Random* views) {
  std::optional<Call> call;
  try {
    call.emplace(test, inputs, views);
  } catch (const kernels::Error& error) {
    if (error.status() != KERNELS_DECLINED || test.options.kernel.empty()) throw;
    return false;
  }
  const std::string fault = call->fault();
  INFO(fault);
  REQUIRE(fault.empty());
  return true;
}

}  // namespace cpu_test
