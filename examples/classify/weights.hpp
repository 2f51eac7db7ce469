// The tensors of a safetensors file: the length of a JSON header, that header, and the data that it
// describes.
#pragma once

#include <kernels/kernels.hpp>
#include <map>

class Weights {
 public:
  explicit Weights(const std::string& path);

  // Throws if the file has no float32 tensor of this name.
  kernels::Tensor operator[](const std::string& name) const;

 private:
  std::string path_;
  std::map<std::string, kernels::Tensor> tensors_;
};
