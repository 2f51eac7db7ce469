#include "networks.hpp"

#include <algorithm>
#include <cmath>
#include <random>

namespace kernels::bench {
namespace {

struct Image {
  int value;
  int64_t channels;
};

// One row of a table of inverted residual blocks.
struct Block {
  int64_t kernel, expanded, out, squeezed, stride;
  const char* activation;
  int64_t dilation = 1;
};

class Builder {
 public:
  Builder(const Runtime& runtime, bool is_fused) : runtime_(runtime), is_fused_(is_fused) {}

  int call(const char* op, std::vector<int> values, std::vector<Tensor> constants = {}, Attrs attrs = {}) {
    network.calls.push_back({op, std::move(values), std::move(constants), std::move(attrs)});
    return static_cast<int>(network.calls.size());
  }

  Tensor weights(const Shape& shape, float low, float high) {
    Tensor tensor = runtime_.empty(shape, DType::float32);
    std::generate_n(tensor.data<float>(), tensor.size(),
                    [&] { return std::uniform_real_distribution(low, high)(random_); });
    network.weight_bytes += tensor.size() * sizeof(float);
    return tensor;
  }

  struct Layer {
    int64_t out, kernel = 1, stride = 1, groups = 1, dilation = 1;
    std::string activation = "identity";
    int residual = -1;
    bool has_norm = true;
  };

  Image layer(Image x, const Layer& layer) {
    const int64_t sources = x.channels / layer.groups;
    const float bound = std::sqrt(3.0F / static_cast<float>(sources * layer.kernel * layer.kernel));
    std::vector constants{weights({layer.out, sources, layer.kernel, layer.kernel}, -bound, bound)};
    if (is_fused_ || !layer.has_norm) constants.push_back(weights({layer.out}, -0.1F, 0.1F));
    Attrs attrs{{"strides", layer.stride},
                {"paddings", layer.kernel / 2 * layer.dilation},
                {"dilations", layer.dilation},
                {"groups", layer.groups}};
    const bool is_fusable = is_fused_ && layer.activation != "hardsigmoid";
    if (is_fusable) attrs.emplace_back("activation", layer.activation);
    int y = is_fusable && layer.residual >= 0
                ? call("fused_conv2d_add_act", {x.value, layer.residual}, constants, attrs)
                : call(is_fusable ? "fused_conv2d_add_act" : "conv2d", {x.value}, constants, attrs);
    if (!is_fused_ && layer.has_norm) {
      const auto vector = [&](float low, float high) { return weights({layer.out}, low, high); };
      y = call("batch_norm", {y},
               {vector(-0.1F, 0.1F), vector(0.8F, 1.2F), vector(0.8F, 1.2F), vector(-0.1F, 0.1F)},
               {{"is_test", true}});
    }
    if (!is_fused_ && layer.residual >= 0) y = call("add", {y, layer.residual});
    return {is_fusable || layer.activation == "identity" ? y : call(layer.activation.c_str(), {y}),
            layer.out};
  }

  Image mean(Image x) {
    return {call("pool2d", {x.value}, {}, {{"pooling_type", "avg"}, {"global_pooling", true}}), x.channels};
  }

  Image inverted_residual(Image x, const Block& block) {
    const bool is_efficientnet = block.activation == std::string("swish");
    Image y =
        block.expanded == x.channels ? x : layer(x, {.out = block.expanded, .activation = block.activation});
    y = layer(y, {y.channels, block.kernel, block.stride, y.channels, block.dilation, block.activation});
    if (block.squeezed > 0) {
      Image gate =
          layer(mean(y),
                {.out = block.squeezed, .activation = is_efficientnet ? "swish" : "relu", .has_norm = false});
      gate = layer(
          gate,
          {.out = y.channels, .activation = is_efficientnet ? "sigmoid" : "hardsigmoid", .has_norm = false});
      y.value = call("multiply", {y.value, gate.value});
    }
    return layer(y,
                 {.out = block.out, .residual = block.stride == 1 && block.out == x.channels ? x.value : -1});
  }

  int linear(int x, int64_t in, int64_t out) {
    const float bound = 1 / std::sqrt(static_cast<float>(in));
    return call("add", {call("matmul", {x}, {weights({out, in}, -bound, bound)}, {{"transpose_y", true}})},
                {weights({out}, -bound, bound)});
  }
  int features(Image x) { return call("reshape", {mean(x).value}, {}, {{"shape", {-1, x.channels}}}); }

  // MobileNetV2 and EfficientNet-B0. Each row has the expansion, kernel, result channels, repeats and first
  // stride.
  void stages(const char* activation, bool squeezes, std::initializer_list<std::array<int64_t, 5>> rows) {
    Image x = layer({0, 3}, {.out = 32, .kernel = 3, .stride = 2, .activation = activation});
    for (const auto& [expansion, kernel, out, repeats, stride] : rows) {
      for (int64_t i = 0; i < repeats; ++i)
        x = inverted_residual(x, {kernel, x.channels * expansion, out, squeezes ? x.channels / 4 : 0,
                                  i == 0 ? stride : 1, activation});
    }
    linear(features(layer(x, {.out = 1280, .activation = activation})), 1280, 1000);
  }

  // MobileNetV3-Large, and with `segments` the LR-ASPP network on its dilated form.
  void mobilenet_v3(bool segments) {
    const int64_t stride = segments ? 1 : 2, dilation = segments ? 2 : 1;
    constexpr const char *kRelu = "relu", *kSwish = "hardswish";
    const Block blocks[] = {{3, 16, 16, 0, 1, kRelu},
                            {3, 64, 24, 0, 2, kRelu},
                            {3, 72, 24, 0, 1, kRelu},
                            {5, 72, 40, 24, 2, kRelu},
                            {5, 120, 40, 32, 1, kRelu},
                            {5, 120, 40, 32, 1, kRelu},
                            {3, 240, 80, 0, 2, kSwish},
                            {3, 200, 80, 0, 1, kSwish},
                            {3, 184, 80, 0, 1, kSwish},
                            {3, 184, 80, 0, 1, kSwish},
                            {3, 480, 112, 120, 1, kSwish},
                            {3, 672, 112, 168, 1, kSwish},
                            {5, 672, 160, 168, stride, kSwish, dilation},
                            {5, 960, 160, 240, 1, kSwish, dilation},
                            {5, 960, 160, 240, 1, kSwish, dilation}};
    Image x = layer({0, 3}, {.out = 16, .kernel = 3, .stride = 2, .activation = kSwish}), low{};
    for (const Block& block : blocks) {
      x = inverted_residual(x, block);
      if (&block == &blocks[3]) low = x;
    }
    x = layer(x, {.out = 960, .activation = kSwish});
    if (!segments)
      return static_cast<void>(linear(call(kSwish, {linear(features(x), 960, 1280)}), 1280, 1000));
    const auto resized = [&](int image, int64_t side) {
      return call("bilinear_interp", {image}, {},
                  {{"out_h", side}, {"out_w", side}, {"align_corners", false}, {"align_mode", 0}});
    };
    const Image gate = layer(mean(x), {.out = 128, .activation = "sigmoid", .has_norm = false});
    const int high =
        resized(call("multiply", {layer(x, {.out = 128, .activation = kRelu}).value, gate.value}), 65);
    resized(
        layer({high, 128},
              {.out = 21, .residual = layer(low, {.out = 21, .has_norm = false}).value, .has_norm = false})
            .value,
        520);
  }

  void resnet(bool has_bottlenecks) {
    Image x = layer({0, 3}, {.out = 64, .kernel = 7, .stride = 2, .activation = "relu"});
    x.value = call("pool2d", {x.value}, {},
                   {{"pooling_type", "max"}, {"kernel_size", 3}, {"strides", 2}, {"paddings", 1}});
    for (const auto& [width, repeats] : {std::pair(64, 3), {128, 4}, {256, 6}, {512, 3}}) {
      for (int i = 0; i < (has_bottlenecks ? repeats : 2); ++i) {
        const int64_t out = has_bottlenecks ? 4 * width : width, stride = i == 0 && width > 64 ? 2 : 1;
        const Image shortcut = out == x.channels ? x : layer(x, {.out = out, .stride = stride});
        if (has_bottlenecks) x = layer(x, {.out = width, .activation = "relu"});
        x = layer(x, {.out = width, .kernel = 3, .stride = stride, .activation = "relu"});
        x = layer(x, {.out = out,
                      .kernel = has_bottlenecks ? 1 : 3,
                      .activation = "relu",
                      .residual = shortcut.value});
      }
    }
    linear(features(x), x.channels, 1000);
  }

  Network network;

 private:
  const Runtime& runtime_;
  bool is_fused_;
  std::minstd_rand random_;
};

// The first value comes before the constants, and a residual after them.
template <class Item, class Values>
std::vector<Item> inputs_of(const Network::Call& call, const Values& values) {
  std::vector<Item> inputs{values[call.values[0]]};
  inputs.insert(inputs.end(), call.constants.begin(), call.constants.end());
  for (const int value : std::span(call.values).subspan(1)) inputs.emplace_back(values[value]);
  return inputs;
}

}  // namespace

Network make_network(const Runtime& runtime, const std::string& name, bool is_fused) {
  Builder builder(runtime, is_fused);
  if (name == "mobilenet_v2") {
    builder.stages("relu6", false,
                   {{1, 3, 16, 1, 1},
                    {6, 3, 24, 2, 2},
                    {6, 3, 32, 3, 2},
                    {6, 3, 64, 4, 2},
                    {6, 3, 96, 3, 1},
                    {6, 3, 160, 3, 2},
                    {6, 3, 320, 1, 1}});
  } else if (name == "efficientnet_b0") {
    builder.stages("swish", true,
                   {{1, 3, 16, 1, 1},
                    {6, 3, 24, 2, 2},
                    {6, 5, 40, 2, 2},
                    {6, 3, 80, 3, 2},
                    {6, 5, 112, 3, 1},
                    {6, 5, 192, 4, 2},
                    {6, 3, 320, 1, 1}});
  } else if (name == "mobilenet_v3" || name == "lraspp") {
    builder.mobilenet_v3(name == "lraspp");
  } else if (name == "resnet18" || name == "resnet50") {
    builder.resnet(name == "resnet50");
  } else {
    throw std::invalid_argument("unknown network " + name);
  }
  return builder.network;
}

Graph::Value add_to_graph(const Graph& graph, const Network& network, const Shape& image) {
  std::vector values{graph.input(DType::float32, image)};
  for (const Network::Call& call : network.calls)
    values.push_back(graph.call(call.op, inputs_of<Graph::Operand>(call, values), call.attrs));
  return values.back();
}

Plans::Plans(const Runtime& runtime, const Network& network, const Tensor& image, int threads) {
  std::vector<size_t> last_read(network.calls.size() + 1);
  for (size_t i = 0; i < network.calls.size(); ++i) {
    for (const int value : network.calls[i].values) last_read[value] = i;
  }
  // Each result takes the smallest free buffer that fits. Images are channels last, which is the faster
  // layout.
  std::vector<std::pair<Tensor, size_t>> buffers;
  std::vector values{image};
  size_t workspace = 0;
  for (size_t i = 0; i < network.calls.size(); ++i) {
    const Network::Call& call = network.calls[i];
    const Kernel kernel = runtime.op(call.op, "cpu");
    const std::vector inputs = inputs_of<Tensor>(call, values);
    const Tensor form = kernel.infer(inputs, call.attrs)[0];
    const auto cost = [&](const auto& buffer) {
      return buffer.second < i && buffer.first.size() >= form.size() ? buffer.first.size() : INT64_MAX;
    };
    auto buffer = std::ranges::min_element(buffers, {}, cost);
    if (buffer == buffers.end() || cost(*buffer) == INT64_MAX)
      buffer = buffers.insert(buffers.end(), {runtime.empty({form.size()}, DType::float32), 0});
    buffer->second = last_read[i + 1];
    values.push_back(buffer->first.view(form.shape(), dense_strides(form.shape(), Layout::NHWC)));
    const bool has_filter = !call.constants.empty() && call.constants[0].shape().size() > 1;
    steps_.push_back({kernel.prepare(inputs, call.attrs, {.threads = threads, .constant_filter = has_filter},
                                     {values.back()}),
                      inputs, values.back()});
    workspace = std::max(workspace, steps_.back().plan.workspace_bytes());
  }
  workspace_ = runtime.empty({static_cast<int64_t>(workspace)}, DType::uint8);
}

void Plans::run() const {
  const RunOptions options{.workspace = workspace_.data(),
                           .workspace_bytes = static_cast<size_t>(workspace_.size())};
  for (const Step& step : steps_) step.plan.run(step.inputs, {step.output}, options);
}

}  // namespace kernels::bench
