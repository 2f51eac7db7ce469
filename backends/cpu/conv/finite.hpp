// Fast kernels multiply padding as zeros, and Winograd's transforms mix neighbouring terms. Either can carry
// a NaN or an infinity to a result whose sum does not hold it. These are the tests for when that may happen.
#pragma once

#include "conv/layer.hpp"

namespace kernels::cpu {

bool multiplies_padding(const Layer& layer);

// Whether `count` elements are all finite.
using FinitenessTest = bool (*)(const void* data, int64_t count);
FinitenessTest finiteness_test(DType dtype);

// The same for a tensor of the layer's dtype, on the layer's threads.
bool is_finite(const Layer& layer, const void* data, int64_t count);

// Copies the finite elements, times `factor`, and writes zeros for the others.
void copy_finite(const Layer& layer, const void* from, void* to, int64_t count, double factor);

enum class Suspects { nans, non_finite };

// Gives each suspect in `results` its value in `others`, times the square of `factor`.
void replace(Suspects suspects, const Layer& layer, void* results, const void* others, int64_t count,
             double factor = 1);

// Memory for a run that has met such values. That is too rare for every plan's workspace to have room for it.
class SpareMemory {
 public:
  explicit SpareMemory(size_t bytes) : data_(::operator new(bytes, kAlignment)) {}
  ~SpareMemory() { ::operator delete(data_, kAlignment); }
  SpareMemory(const SpareMemory&) = delete;
  SpareMemory& operator=(const SpareMemory&) = delete;

  void* data() const { return data_; }

 private:
  static constexpr std::align_val_t kAlignment{KERNELS_WORKSPACE_ALIGNMENT};
  void* data_;
};

}  // namespace kernels::cpu
