// Classifies photographs of any size with a pretrained ResNet-18, on the program's own threads.
// docs/use/graph.md says where to get the weights.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <kernels/graph.hpp>

#include "../denoise/image.hpp"
#include "thread_pool.hpp"
#include "weights.hpp"

namespace {

using namespace kernels;
using Value = Graph::Value;

// The network was trained on objects of about this many pixels, so a larger photograph is shrunk to it.
constexpr int64_t kShorterSide = 256;

Value resnet18(const Graph& graph, const Weights& weights, Value x) {
  const auto layer = [&](const Value& input, const std::string& conv, const std::string& norm, int stride) {
    const Tensor filter = weights[conv + ".weight"];
    const Value y =
        graph.call("conv2d", {input, filter}, {{"strides", stride}, {"paddings", filter.shape().back() / 2}},
                   {.name = conv});
    const auto own = [&](const char* name) { return weights[norm + name]; };
    return graph.call("batch_norm",
                      {y, own(".running_mean"), own(".running_var"), own(".weight"), own(".bias")},
                      {{"is_test", true}});
  };
  const auto relu = [&](const Value& input) { return graph.call("relu", {input}); };

  const std::array mean{0.485F, 0.456F, 0.406F}, deviation{0.229F, 0.224F, 0.225F};
  x = (x - Tensor(mean.data(), DType::float32, {3, 1, 1})) /
      Tensor(deviation.data(), DType::float32, {3, 1, 1});
  x = relu(layer(x, "conv1", "bn1", 2));
  x = graph.call("pool2d", {x},
                 {{"pooling_type", "max"}, {"kernel_size", 3}, {"strides", 2}, {"paddings", 1}});
  for (int block = 0; block < 8; ++block) {
    const std::string name = "layer" + std::to_string(block / 2 + 1) + "." + std::to_string(block % 2) + ".";
    const int stride = block > 0 && block % 2 == 0 ? 2 : 1;
    const Value shortcut = stride == 1 ? x : layer(x, name + "downsample.0", name + "downsample.1", stride);
    x = relu(layer(x, name + "conv1", name + "bn1", stride));
    x = relu(layer(x, name + "conv2", name + "bn2", 1) + shortcut);
  }
  x = graph.call("mean", {x}, {{"dims", {2, 3}}});
  return graph.call("matmul", {x, weights["fc.weight"]}, {{"transpose_y", true}}) + weights["fc.bias"];
}

Model compile(const Runtime& runtime, const std::string& path, const std::vector<std::string>& backends) {
  const Graph graph(runtime);
  const Value logits =
      resnet18(graph, Weights(path), graph.input(DType::float32, {kUnknown, 3, kUnknown, kUnknown}));
  return graph.compile({logits, graph.call("softmax", {logits})}, {.backends = backends});
}

Tensor read_photograph(const Runtime& runtime, const std::string& path) {
  const denoise::Image image = denoise::read_image(path);
  const int64_t shorter = std::min(image.height, image.width), side = std::min(shorter, kShorterSide);
  return runtime.op("pool2d")(
      {Tensor(image.values.data(), DType::float32, {1, 3, image.height, image.width})},
      {{"pooling_type", "avg"},
       {"adaptive", true},
       {"kernel_size", {image.height * side / shorter, image.width * side / shorter}}})[0];
}

}  // namespace

int main(int argc, char** argv) try {
  std::string weights;
  std::vector<std::string> photographs, backends;
  bool shows_logits = false, profiles = false;
  CLI::App app("Prints the likeliest of ImageNet's 1,000 classes for each photograph.");
  app.add_option("weights", weights, "model.safetensors of timm/resnet18.a1_in1k")->required();
  app.add_option("photographs", photographs, "PNG or JPEG files")->required();
  app.add_option("--backends", backends, "Such as opencl,cpu")->delimiter(',')->allow_extra_args(false);
  app.add_flag("--logits", shows_logits, "Print all logits");
  app.add_flag("--profile", profiles, "Print each step, with its time");
  CLI11_PARSE(app, argc, argv);

  ThreadPool pool(std::max(1, static_cast<int>(std::thread::hardware_concurrency())));
  const KernelsThreadPool lent = lend(pool);
  const Runtime runtime({.thread_pool = &lent, .lent_threads = pool.size()});
  const Model model = compile(runtime, weights, backends);

  for (const std::string& path : photographs) {
    const Tensor image = read_photograph(runtime, path);
    const std::vector<Tensor> outputs = model({image});
    const std::span logits(outputs[0].data<float>(), outputs[0].size());
    const auto best = std::ranges::max_element(logits) - logits.begin();
    std::cout << path << ": class " << best << ", with probability " << outputs[1].data<float>()[best]
              << '\n';
    for (const float logit : shows_logits ? logits : logits.first(0)) std::cout << logit << '\n';
    if (profiles) std::cout << model.profile({image});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
