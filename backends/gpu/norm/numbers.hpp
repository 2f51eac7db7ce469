// The small tensors of a norm.
#pragma once

#include "common/traits.hpp"

namespace kernels::gpu {

// A tensor of parameters or statistics. Beside 16-bit images it may have their dtype, or float32.
template <class T>
struct Numbers {
  void* data = nullptr;
  bool widened = false;

  static Numbers input(const Run& run, size_t i) {
    if (!run.problem().has_input(i)) return {};
    return {const_cast<void*>(run.input(i)), run.problem().input(i).dtype.bits != 8 * sizeof(T)};
  }
  static Numbers output(const Run& run, size_t i) {
    if (!run.problem().has_output(i)) return {};
    return {run.output(i), run.problem().output(i).dtype.bits != 8 * sizeof(T)};
  }

  GPU_INLINE Real<T> get(int64_t i, Real<T> absent = 0) const {
    if (!data) return absent;
    return sizeof(T) > 2 || widened ? static_cast<const Real<T>*>(data)[i]
                                    : convert<Real<T>>(static_cast<const T*>(data)[i]);
  }
  // Neighbours, from a position that is a multiple of their count.
  template <int lanes>
  GPU_INLINE Pack<Real<T>, lanes> get_pack(int32_t i, Real<T> absent) const {
    if (!data) return filled<lanes>(absent);
    const bool aligned = reinterpret_cast<uintptr_t>(data) % kAccessBytes == 0;
    if (sizeof(T) > 2 || widened) return load<lanes>(static_cast<const Real<T>*>(data) + i, aligned);
    return convert<Real<T>>(load<lanes>(static_cast<const T*>(data) + i, aligned));
  }
  // Does nothing to an output that is not wanted.
  GPU_INLINE void set(int64_t i, double value) const {
    if (!data) return;
    if (sizeof(T) > 2 || widened) {
      static_cast<Real<T>*>(data)[i] = static_cast<Real<T>>(value);
    } else {
      static_cast<T*>(data)[i] = convert<T>(value);
    }
  }
};

}  // namespace kernels::gpu
