#include "network.hpp"

#include <cmath>

namespace denoise {

using kernels::Attrs;
using kernels::Shape;
using kernels::Tensor;

Network::Network(const Backend& backend, std::mt19937& random)
    : backend_(backend),
      stem_(make("conv2d", {32, 3, 3, 3}, random)),
      encode_(make("conv2d", {64, 16, 3, 3}, random)),
      depthwise_(make("depthwise_conv2d", {32, 1, 3, 3}, random)),
      mix_(make("conv2d", {64, 32, 1, 1}, random)),
      upsample_(make("conv2d_transpose", {32, 16, 2, 2}, random, 0.5F)),
      decode_(make("conv2d", {32, 16, 3, 3}, random)),
      head_(make("conv2d", {3, 16, 3, 3}, random, 0.1F)),
      weights_(backend.upload(initial_, {std::ssize(initial_)})),
      gradients_(zeros()),
      mean_(zeros()),
      variance_(zeros()) {}

Tensor Network::zeros() const { return backend_.upload(std::vector<float>(size()), weights_.shape()); }

Network::Convolution Network::make(const std::string& op, Shape filter_shape, std::mt19937& random,
                                   float gain) {
  const int64_t fan_in = filter_shape[1] * filter_shape[2] * filter_shape[3];
  std::normal_distribution<float> initial(0, gain / std::sqrt(static_cast<float>(fan_in)));
  const int64_t filter_offset = std::ssize(initial_);
  for (int64_t i = 0; i < filter_shape[0] * fan_in; ++i) initial_.push_back(initial(random));

  const int64_t bias_offset = std::ssize(initial_);
  const int64_t bias_size = filter_shape[op == "conv2d_transpose" ? 1 : 0];
  initial_.resize(bias_offset + bias_size);
  return {op, std::move(filter_shape), bias_size, filter_offset, bias_offset};
}

Tensor Network::predict(const Tensor& noisy) {
  const Attrs same{{"padding_algorithm", "SAME"}};
  // On an odd extent, pooling pads the end and the transposed convolution crops it again.
  const Attrs halve{{"strides", 2}, {"paddings", {0, noisy.shape()[2] % 2, 0, noisy.shape()[3] % 2}}};
  Attrs pool = halve;
  pool.emplace_back("kernel_size", 2);
  const auto skip_grad = std::make_shared<Tensor>();
  tape_.clear();

  const Tensor skip = maxout(convolve(noisy, stem_, same));
  tape_.emplace_back([this, skip_grad](const Tensor& grad) { return add(grad, *skip_grad); });

  Tensor x = maxout(convolve(max_pool(skip, pool), encode_, same));
  x = maxout(convolve(convolve(x, depthwise_, same), mix_, {}));
  x = add(convolve(x, upsample_, halve), skip);
  tape_.emplace_back([skip_grad](const Tensor& grad) { return *skip_grad = grad; });

  return convolve(maxout(convolve(x, decode_, same)), head_, same);
}

Tensor Network::train(const Tensor& noisy, const Tensor& noise, float learning_rate) {
  // The error is also the gradient of the squared error, up to a factor that Adam ignores.
  Tensor error = add(predict(noisy), noise);
  for (Tensor grad = error; !tape_.empty(); tape_.pop_back()) grad = tape_.back()(grad);
  update(learning_rate);
  return error;
}

void Network::update(float learning_rate) {
  constexpr float kMeanDecay = 0.9F;
  constexpr float kVarianceDecay = 0.99F;
  ++steps_;
  const auto rate = static_cast<float>(learning_rate * std::sqrt(1 - std::pow(kVarianceDecay, steps_)) /
                                       (1 - std::pow(kMeanDecay, steps_)));
  const kernels::Kernel compute = backend_.find("elementwise");
  const Tensor numbers = backend_.upload({kMeanDecay, kVarianceDecay, rate}, {3});
  compute.run({mean_, gradients_, numbers.view({}, {}, 0)}, {mean_},
              {{"program", "x2 * x0 + (1 - x2) * x1"}});
  compute.run({variance_, gradients_, numbers.view({}, {}, 1)}, {variance_},
              {{"program", "x2 * x0 + (1 - x2) * x1 * x1"}});
  compute.run({weights_, mean_, variance_, numbers.view({}, {}, 2)}, {weights_},
              {{"program", "x0 - x3 * x1 / (sqrt(x2) + 1e-6)"}});
}

Tensor Network::convolve(const Tensor& x, const Convolution& layer, const Attrs& attrs) {
  const Tensor filter = weights_.view(layer.filter_shape, {}, layer.filter_offset);
  const Tensor bias = weights_.view({layer.bias_size}, {}, layer.bias_offset);
  const bool first = tape_.empty();  // nothing needs the gradient of the image

  tape_.emplace_back([=, this](const Tensor& grad) {
    Tensor x_grad = first ? Tensor() : backend_.runtime().empty(x.shape(), x.dtype(), x.device());
    const Tensor filter_grad = gradients_.view(layer.filter_shape, {}, layer.filter_offset);
    const Tensor bias_grad = gradients_.view({layer.bias_size}, {}, layer.bias_offset);
    backend_.find(layer.op + "_grad").run({x, filter, grad}, {x_grad, filter_grad, bias_grad}, attrs);
    return x_grad;
  });
  return backend_.find(layer.op)({x, filter, bias}, attrs)[0];
}

Tensor Network::max_pool(const Tensor& x, const Attrs& attrs) {
  const std::vector<Tensor> pooled = backend_.find("max_pool2d_with_index")({x}, attrs);
  tape_.emplace_back([=, this, mask = pooled[1]](const Tensor& grad) {
    return backend_.find("max_pool2d_with_index_grad")({x, mask, grad}, attrs)[0];
  });
  return pooled[0];
}

// The larger of each pair of channels.
Tensor Network::maxout(const Tensor& x) {
  const auto half = [](const Tensor& whole, int64_t which) {
    const Shape& shape = whole.shape();
    const int64_t plane = shape[2] * shape[3];
    return whole.view({shape[0], shape[1] / 2, shape[2], shape[3]},
                      {shape[1] * plane, 2 * plane, shape[3], 1}, which * plane);
  };
  tape_.emplace_back([=, this](const Tensor& grad) {
    Tensor x_grad = backend_.runtime().empty(x.shape(), x.dtype(), x.device());
    const kernels::Kernel gradient = backend_.find("maximum_grad");
    for (const int64_t own : {0, 1})
      gradient.run({half(x, own), half(x, 1 - own), grad}, {half(x_grad, own), Tensor()});
    return x_grad;
  });
  return backend_.find("maximum")({half(x, 0), half(x, 1)})[0];
}

Tensor Network::add(const Tensor& a, const Tensor& b) const { return backend_.find("add")({a, b})[0]; }

}  // namespace denoise
