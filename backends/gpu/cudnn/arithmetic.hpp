// Which of cuDNN's engines the caller's options admit.
#pragma once

#include <cudnn_graph.h>

#include <kernels/plugin.hpp>
#include <optional>

namespace kernels::gpu::cudnn {

// The arithmetic that the caller's options allow.
struct Allowed {
  bool tf32;
  bool winograd;  // and FFT
  bool nondeterminism;
};

inline bool is_transform(cudnnBackendNumericalNote_t note) {
  return note == CUDNN_NUMERICAL_NOTE_FFT || note == CUDNN_NUMERICAL_NOTE_WINOGRAD ||
         note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_4x4 || note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6 ||
         note == CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13;
}

// What an engine's numerical notes say, as in ", TF32, Winograd". Nothing if one is not allowed.
inline std::optional<std::string> describe_arithmetic(std::span<const cudnnBackendNumericalNote_t> notes,
                                                      DType dtype, const Allowed& allowed) {
  std::string name;
  for (const cudnnBackendNumericalNote_t note : notes) {
    if (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE) {
      const bool tf32 = dtype == DType::float32;
      if (tf32 && !allowed.tf32) return {};
      name += tf32 ? ", TF32" : ", tensor cores";
    } else if (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && allowed.nondeterminism) {
      name += ", nondeterministic";
    } else if (is_transform(note) && allowed.winograd) {
      const char* kind = note == CUDNN_NUMERICAL_NOTE_FFT ? ", FFT" : ", Winograd";
      if (name.find(kind) == std::string::npos) name += kind;
    } else if (note != CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) {
      return {};  // narrowed inputs or sums, a note that is not allowed, or one newer than this code
    }
  }
  return name;
}

}  // namespace kernels::gpu::cudnn
