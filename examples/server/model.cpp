#include "model.hpp"

#include <algorithm>
#include <cmath>
#include <random>

using namespace kernels;

Model::Model(Runtime runtime) : runtime_(std::move(runtime)) {
  size_t last = add_convolution(0, 3, 64, 7, 2);
  last = add({runtime_.find("pool2d"),
              last,
              {{"pooling_type", "max"}, {"kernel_size", 3}, {"strides", 2}, {"paddings", 1}}});
  int64_t in = 64;
  for (const int64_t out : {64, 64, 128, 128, 256, 256, 512, 512}) {
    const size_t shortcut = out == in ? last : add_convolution(last, in, out, 1, 2);
    last = add_convolution(last, in, out, 3, out / in);
    last = add_convolution(last, out, out, 3, 1);
    last = add({.kernel = runtime_.find("add"), .source = last, .shortcut = shortcut});
    in = out;
  }
}

size_t Model::add(Layer layer) {
  layers_.push_back(std::move(layer));
  return layers_.size();
}

size_t Model::add_convolution(size_t source, int64_t in, int64_t out, int64_t kernel, int64_t stride) {
  const Tensor filter = runtime_.empty({out, in, kernel, kernel}, DType::float32);
  std::minstd_rand random(layers_.size() + 1);
  const float bound = 1 / std::sqrt(static_cast<float>(in * kernel * kernel));
  std::uniform_real_distribution<float> weight(-bound, bound);
  std::generate_n(filter.data<float>(), filter.size(), [&] { return weight(random); });
  weight_bytes_ += filter.size() * sizeof(float);
  return add({runtime_.find("conv2d"),
              source,
              {{"strides", stride}, {"paddings", kernel / 2}},
              filter,
              SharedFilter(filter)});
}

void Model::prepare(int64_t size) {
  const Shape shape{1, 3, size, size};
  std::vector<Tensor> results{Tensor(nullptr, DType::float32, shape, dense_strides(shape, Layout::NHWC))};
  std::vector<Plan> plans;
  for (const Layer& layer : layers_) {
    std::vector<Tensor> inputs{results[layer.source]};
    if (layer.packed) inputs.push_back(layer.filter);
    if (layer.shortcut != 0) inputs.push_back(results[layer.shortcut]);
    plans.push_back(layer.kernel.prepare(inputs, layer.attrs,
                                         {.shared_filter = layer.packed ? &*layer.packed : nullptr}));
    results.emplace_back(*plans.back().output(0));
  }
  plans_[size] = std::move(plans);
}

void Model::free_weights() {
  for (Layer& layer : layers_) layer.filter = {};
}

Tensor Model::run(const Tensor& image) const {
  const std::vector<Plan>& plans = plans_.at(image.shape().back());
  const size_t bytes = std::ranges::max(plans, {}, &Plan::workspace_bytes).workspace_bytes();
  const Tensor workspace = runtime_.empty({static_cast<int64_t>(bytes)}, DType::uint8);
  const RunOptions options{.workspace = workspace.data(), .workspace_bytes = bytes};
  std::vector<Tensor> results{image};
  for (size_t i = 0; i < layers_.size(); ++i) {
    const Tensor source = results[layers_[i].source];
    if (layers_[i].shortcut != 0) {
      plans[i].run({source, results[layers_[i].shortcut]}, {source}, options);
      results.push_back(source);
    } else {
      results.push_back(plans[i]({source}, options)[0]);  // a shared filter is not passed
    }
  }
  return results.back();
}

size_t Model::planned_bytes() const {
  size_t bytes = 0;
  for (const Layer& layer : layers_) bytes += layer.packed ? layer.packed->bytes() : 0;
  for (const auto& [size, plans] : plans_) {
    for (const Plan& plan : plans) bytes += plan.memory().own_bytes;
  }
  return bytes;
}
