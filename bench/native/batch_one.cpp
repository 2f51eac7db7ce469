// Times ResNet-50's layers at batch 1 with a constant filter, in float32 NHWC, against oneDNN called directly
// with prepacked weights. Set OMP_PROC_BIND=true. An argument names the kernel of ours to use where it can.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <kernels/kernels.hpp>
#include <oneapi/dnnl/dnnl.hpp>

namespace {

struct Layer {
  int64_t in_channels, out_channels, size, kernel, stride;
};

constexpr Layer kLayers[] = {
    {3, 64, 224, 7, 2},     {64, 64, 56, 1, 1},    {64, 64, 56, 3, 1},    {64, 256, 56, 1, 1},
    {256, 64, 56, 1, 1},    {256, 128, 56, 1, 1},  {128, 128, 56, 3, 2},  {128, 512, 28, 1, 1},
    {256, 512, 56, 1, 2},   {512, 128, 28, 1, 1},  {128, 128, 28, 3, 1},  {512, 256, 28, 1, 1},
    {256, 256, 28, 3, 2},   {256, 1024, 14, 1, 1}, {512, 1024, 28, 1, 2}, {1024, 256, 14, 1, 1},
    {256, 256, 14, 3, 1},   {1024, 512, 14, 1, 1}, {512, 512, 14, 3, 2},  {512, 2048, 7, 1, 1},
    {1024, 2048, 14, 1, 2}, {2048, 512, 7, 1, 1},  {512, 512, 7, 3, 1}};

template <class Body>
double microseconds(const Body& body) {
  const auto start = std::chrono::steady_clock::now();
  body();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

// Our speed over oneDNN's.
double compare(const kernels::Runtime& runtime, const Layer& layer, const std::string& kernel) {
  using Memory = dnnl::memory;
  using Tag = Memory::format_tag;
  const int64_t pad = layer.kernel / 2, out_size = (layer.size - 1) / layer.stride + 1;
  const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  dnnl::stream stream(engine);
  const auto filled = [&](const Memory::dims& dims, Tag tag) {
    Memory memory({dims, Memory::data_type::f32, tag}, engine);
    auto* data = static_cast<float*>(memory.get_data_handle());
    for (size_t i = 0; i < memory.get_desc().get_size() / sizeof(float); ++i) {
      data[i] = static_cast<float>(i % 23) / 23 - 0.5F;
    }
    return memory;
  };
  const Memory input = filled({1, layer.in_channels, layer.size, layer.size}, Tag::nhwc);
  const Memory output = filled({1, layer.out_channels, out_size, out_size}, Tag::nhwc);
  Memory filter = filled({layer.out_channels, layer.in_channels, layer.kernel, layer.kernel}, Tag::oihw);

  const dnnl::convolution_forward::primitive_desc description(
      engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct, input.get_desc(),
      {filter.get_desc().get_dims(), Memory::data_type::f32, Tag::any}, output.get_desc(),
      {layer.stride, layer.stride}, {pad, pad}, {pad, pad});
  Memory packed(description.weights_desc(), engine);
  dnnl::reorder(filter, packed).execute(stream, filter, packed);
  const dnnl::convolution_forward convolution(description);
  const std::unordered_map<int, Memory> arguments{
      {DNNL_ARG_SRC, input}, {DNNL_ARG_WEIGHTS, packed}, {DNNL_ARG_DST, output}};

  const auto view = [](const Memory& memory) {
    return kernels::Tensor(memory.get_data_handle(), kernels::DType::float32, memory.get_desc().get_dims(),
                           memory.get_desc().get_strides());
  };
  const kernels::Tensor x = view(input), w = view(filter), y = view(output);
  const kernels::Plan plan = runtime.find("conv2d", "cpu")
                                 .prepare({x, w}, {{"strides", layer.stride}, {"paddings", pad}},
                                          {.constant_filter = true, .kernel = kernel}, {y});

  // The best of several turns each.
  double ours = INFINITY, theirs = INFINITY;
  for (int turn = 0; turn < 4; ++turn) {
    for (int i = 0; i < 6; ++i) ours = std::min(ours, microseconds([&] { plan.run({x, w}, {y}); }));
    for (int i = 0; i < 6; ++i) {
      theirs = std::min(theirs, microseconds([&] { convolution.execute(stream, arguments); }));
    }
  }
  std::printf("%4ld -> %4ld at %3ld, kernel %ld, stride %ld: %6.0f us, oneDNN %6.0f us, %.2fx  %s\n",
              layer.in_channels, layer.out_channels, layer.size, layer.kernel, layer.stride, ours, theirs,
              theirs / ours, plan.summary().c_str());
  return theirs / ours;
}

}  // namespace

int main(int argc, char** argv) {
  const kernels::Runtime runtime;
  double logs = 0;
  for (const Layer& layer : kLayers) logs += std::log(compare(runtime, layer, argc > 1 ? argv[1] : ""));
  std::printf("geometric mean: %.2fx\n", std::exp(logs / std::size(kLayers)));
}
