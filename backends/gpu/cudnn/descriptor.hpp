// A descriptor of cuDNN's graph API: it is created, given attributes, and finalized.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cudnn/library.hpp"

namespace kernels::gpu::cudnn {

// Copies share the descriptor. It keeps alive those that were set as its attributes.
class Descriptor {
 public:
  explicit Descriptor(cudnnBackendDescriptorType_t type) : state_(std::make_shared<State>()) {
    check(library().create(type, &state_->raw), "creating a descriptor");
  }

  cudnnBackendDescriptor_t raw() const { return state_->raw; }

  Descriptor& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, const void* values,
                  size_t count = 1) {
    check(library().set(raw(), name, type, static_cast<int64_t>(count), values), "setting an attribute");
    return *this;
  }
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const int64_t> values) {
    return set(name, CUDNN_TYPE_INT64, values.data(), values.size());
  }
  Descriptor& set(cudnnBackendAttributeName_t name, int64_t value) {
    return set(name, CUDNN_TYPE_INT64, &value);
  }
  Descriptor& set(cudnnBackendAttributeName_t name, const Descriptor& other) {
    return set(name, std::span(&other, 1));
  }
  Descriptor& set(cudnnBackendAttributeName_t name, std::span<const Descriptor> others) {
    std::vector<cudnnBackendDescriptor_t> handles;
    for (const Descriptor& other : others) {
      keep(other);
      handles.push_back(other.raw());
    }
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, handles.data(), handles.size());
  }
  void keep(const Descriptor& other) { state_->kept.push_back(other.state_); }

  Descriptor& finalize(const char* action) {
    check(library().finalize(raw()), action);
    return *this;
  }

  // Fills `values`, and returns how many the attribute has.
  size_t get(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, void* values,
             size_t room) const {
    int64_t count = 0;
    check(library().get(raw(), name, type, static_cast<int64_t>(room), &count, values),
          "reading an attribute");
    return static_cast<size_t>(count);
  }
  int64_t integer(cudnnBackendAttributeName_t name) const {
    int64_t value = 0;
    get(name, CUDNN_TYPE_INT64, &value, 1);
    return value;
  }

 private:
  struct State {
    cudnnBackendDescriptor_t raw = nullptr;
    std::vector<std::shared_ptr<State>> kept;

    ~State() {
      if (raw != nullptr && is_alive()) library().destroy(raw);
    }
  };

  std::shared_ptr<State> state_;
};

}  // namespace kernels::gpu::cudnn
