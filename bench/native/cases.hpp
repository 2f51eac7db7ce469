// The benchmark's layers as calls through the C++ API.
#pragma once

#include <filesystem>
#include <kernels/kernels.hpp>
#include <nlohmann/json.hpp>

namespace kernels::bench {

struct Column {
  const char* name;
  DType dtype;
  Layout layout;
};

inline constexpr std::array kColumns{
    Column{"f32-nchw", DType::float32, Layout::NCHW}, Column{"f32-nhwc", DType::float32, Layout::NHWC},
    Column{"bf16-nhwc", DType::bfloat16, Layout::NHWC}, Column{"f64-nchw", DType::float64, Layout::NCHW}};

struct Call {
  const char* direction;
  Kernel kernel;
  std::vector<Tensor> inputs;
  Attrs attrs;
};

// The entries of a file such as workloads.json.
nlohmann::json read_layers(const std::filesystem::path& file);
// "dense", "depthwise", "pooling", "norm", "unfold" or "slice".
std::string family_of(const nlohmann::json& layer);

// A layer's forward call and its gradient, on seeded values or on descriptors alone. None where the layer has
// no layout, and the column would repeat another.
std::vector<Call> calls_of(const Runtime& runtime, const nlohmann::json& layer, const Column& column,
                           bool with_data);

}  // namespace kernels::bench
