#pragma once

#include <functional>
#include <random>

#include "backend.hpp"

namespace denoise {

// An encoder-decoder with one skip connection. Given a noisy image, it predicts the correction to add to it.
class Network {
 public:
  Network(const Backend& backend, std::mt19937& random);

  size_t size() const { return initial_.size(); }

  // `noisy` is [N, 3, H, W], of any height and width.
  kernels::Tensor predict(const kernels::Tensor& noisy);

  // One step of Adam on the squared error. Returns the error from before the step.
  kernels::Tensor train(const kernels::Tensor& noisy, const kernels::Tensor& noise, float learning_rate);

 private:
  // A convolution op, and where its filter and bias lie among the weights.
  struct Convolution {
    std::string op;
    kernels::Shape filter_shape;
    int64_t bias_size;
    int64_t filter_offset;
    int64_t bias_offset;
  };

  // Turns the gradient of a layer's output into that of its input.
  using Backward = std::function<kernels::Tensor(const kernels::Tensor&)>;

  Convolution make(const std::string& op, kernels::Shape filter_shape, std::mt19937& random, float gain = 1);
  kernels::Tensor zeros() const;
  void update(float learning_rate);

  // The layers. Each runs its kernel, and puts its gradient kernel on the tape.
  kernels::Tensor convolve(const kernels::Tensor& x, const Convolution& layer, const kernels::Attrs& attrs);
  kernels::Tensor max_pool(const kernels::Tensor& x, const kernels::Attrs& attrs);
  kernels::Tensor maxout(const kernels::Tensor& x);
  kernels::Tensor add(const kernels::Tensor& a, const kernels::Tensor& b) const;

  const Backend& backend_;
  // All weights lie in one buffer, so that Adam updates them together.
  std::vector<float> initial_;
  Convolution stem_, encode_, depthwise_, mix_, upsample_, decode_, head_;
  kernels::Tensor weights_, gradients_, mean_, variance_;
  int steps_ = 0;
  std::vector<Backward> tape_;
};

}  // namespace denoise
