#pragma once

#include <kernels/kernels.hpp>

namespace denoise {

// One backend of the runtime: its float32 kernels, and the way to and from its device.
class Backend {
 public:
  explicit Backend(std::string name) : name_(std::move(name)), device_(runtime_.device(name_)) {
    const kernels::Availability availability = runtime_.probe(name_);
    if (!availability.available) throw std::runtime_error(availability.message);
  }

  const kernels::Runtime& runtime() const { return runtime_; }

  kernels::Kernel find(const std::string& op) const {
    return runtime_.find(op, name_, kernels::Layout::ALL_LAYOUT, kernels::DType::float32);
  }

  kernels::Tensor upload(const std::vector<float>& values, kernels::Shape shape) const {
    kernels::Tensor tensor = runtime_.copy_to(on_host(values, std::move(shape)), device_);
    runtime_.synchronize(device_);
    return tensor;
  }

  std::vector<float> download(const kernels::Tensor& tensor) const {
    std::vector<float> values(tensor.size());
    runtime_.copy(tensor, on_host(values, tensor.shape()));
    runtime_.synchronize(device_);
    return values;
  }

 private:
  static kernels::Tensor on_host(const std::vector<float>& values, kernels::Shape shape) {
    return {const_cast<float*>(values.data()), kernels::DType::float32, std::move(shape)};
  }

  kernels::Runtime runtime_;
  std::string name_;
  DLDevice device_;
};

}  // namespace denoise
