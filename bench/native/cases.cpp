#include "cases.hpp"

#include <hwy/base.h>

#include <fstream>
#include <map>
#include <random>

namespace kernels::bench {
namespace {

// Multiples of 1/128 in [-1, 1), which every dtype holds exactly.
void fill(const Tensor& tensor) {
  std::minstd_rand random(tensor.size());
  const int64_t count = tensor.size();
  const auto fill_with = [&](auto* data, auto convert) {
    for (int64_t i = 0; i < count; ++i)
      data[i] = convert(static_cast<float>(random() >> 8U & 255U) / 128 - 1);
  };
  if (tensor.dtype() == DType::float32) return fill_with(tensor.data<float>(), std::identity());
  if (tensor.dtype() == DType::float64) return fill_with(tensor.data<double>(), std::identity());
  fill_with(tensor.data<hwy::bfloat16_t>(), hwy::BF16FromF32);
}

// Each pixel's own position, which lies within any larger plane.
Tensor indices_like(const Runtime& runtime, const Tensor& x, Layout layout) {
  Tensor indices = runtime.empty(x.shape(), DType::int32, kHost, layout);
  const int64_t plane = x.size() / x.shape()[0] / x.shape()[1], step = indices.strides().back();
  for (int64_t i = 0; i < x.size(); ++i) indices.data<int32_t>()[i] = static_cast<int32_t>(i / step % plane);
  return indices;
}

Attr attr_of(const std::string& name, const nlohmann::json& value) {
  if (value.is_array()) return {name, value.get<Shape>()};
  if (value.is_string()) return {name, value.get<std::string>()};
  if (value.is_boolean()) return {name, value.get<bool>()};
  return value.is_number_integer() ? Attr(name, value.get<int64_t>()) : Attr(name, value.get<double>());
}

}  // namespace

nlohmann::json read_layers(const std::filesystem::path& file) {
  return nlohmann::json::parse(std::ifstream(file));
}

std::string family_of(const nlohmann::json& layer) {
  for (const auto& [word, family] : {std::pair("depthwise", "depthwise"),
                                     {"conv", "dense"},
                                     {"pool", "pooling"},
                                     {"fold", "unfold"},
                                     {"norm", "norm"}}) {
    if (layer["op"].get<std::string>().find(word) != std::string::npos) return family;
  }
  return "slice";
}

std::vector<Call> calls_of(const Runtime& runtime, const nlohmann::json& layer, const Column& column,
                           bool with_data) {
  const std::string op = layer["op"];
  const bool has_layout = family_of(layer) != "unfold" && family_of(layer) != "slice";
  if (!has_layout && column.dtype == DType::float32 && column.layout == Layout::NHWC) return {};
  const auto make = [&](const Shape& shape) {
    const Layout layout = has_layout ? column.layout : Layout::NCHW;
    if (!with_data) return Tensor(nullptr, column.dtype, shape, dense_strides(shape, layout));
    Tensor tensor = runtime.empty(shape, column.dtype, kHost, layout);
    fill(tensor);
    return tensor;
  };
  Call forward{"forward", runtime.find(op, "cpu"), {make(layer["x"])}, {}};
  if (layer.contains("filter")) forward.inputs.push_back(make(layer["filter"]));
  const KernelsSchema& schema = forward.kernel.schema();
  // The ops whose gradient is that of the bias too are timed with one.
  const KernelsSchema& wanted = runtime.schema(schema.gradient);
  const auto has_role = [](const KernelsSchema& op, KernelsRole role) {
    return std::ranges::count(std::span(op.input_meanings, op.num_inputs), role, &KernelsMeaning::role) > 0;
  };
  if (layer.contains("filter") && has_role(wanted, KERNELS_ROLE_BIAS))
    forward.inputs.push_back(make({layer["filter"][0].get<int64_t>()}));
  if (has_role(schema, KERNELS_ROLE_INDICES))
    forward.inputs.push_back(indices_like(runtime, forward.inputs[0], column.layout));
  for (const auto& [name, value] : layer["attrs"].items()) forward.attrs.push_back(attr_of(name, value));

  const std::vector<Tensor> outputs = with_data
                                          ? forward.kernel(forward.inputs, forward.attrs, {.threads = 1})
                                          : forward.kernel.infer(forward.inputs, forward.attrs);
  std::map<std::string, Tensor> known;
  for (size_t i = 0; i < forward.inputs.size(); ++i) known[schema.inputs[i].name] = forward.inputs[i];
  for (size_t i = 0; i < outputs.size(); ++i) known[schema.outputs[i].name] = outputs[i];
  Call gradient{"gradient", runtime.find(schema.gradient, "cpu"), {}, forward.attrs};
  for (const KernelsMeaning& meaning : std::span(wanted.input_meanings, wanted.num_inputs))
    gradient.inputs.push_back(meaning.is_gradient != 0 ? make(outputs[0].shape()) : known[meaning.primal]);
  return {forward, gradient};
}

}  // namespace kernels::bench
