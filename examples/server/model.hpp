// The convolutions, pooling and shortcuts of ResNet-18, with random weights, for images of several sizes.
#pragma once

#include <kernels/kernels.hpp>
#include <map>

class Model {
 public:
  explicit Model(kernels::Runtime runtime);

  // Plans the layers for square images of this size.
  void prepare(int64_t size);
  // Frees the original filters, after which no further size can be prepared.
  void free_weights();
  // Takes a channels-last image of a prepared size. Safe on several threads at once.
  kernels::Tensor run(const kernels::Tensor& image) const;

  size_t weight_bytes() const { return weight_bytes_; }
  // What the plans of all sizes hold, packed filters included.
  size_t planned_bytes() const;

 private:
  // Result 0 is the image, and result i + 1 is that of layer i.
  struct Layer {
    kernels::Kernel kernel;
    size_t source;
    kernels::Attrs attrs = {};
    kernels::Tensor filter = {};
    std::optional<kernels::SharedFilter> packed = {};
    size_t shortcut = 0;  // if not 0, this result is added to the source, in place
  };

  size_t add(Layer layer);
  size_t add_convolution(size_t source, int64_t in, int64_t out, int64_t kernel, int64_t stride);

  kernels::Runtime runtime_;
  std::vector<Layer> layers_;
  std::map<int64_t, std::vector<kernels::Plan>> plans_;  // by size
  size_t weight_bytes_ = 0;
};
