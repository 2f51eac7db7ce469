// ONNX Runtime's API, and the guard of every function that it calls.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include "adapters/common/graph/partition.hpp"
#include "adapters/onnxruntime/ops.hpp"

namespace kernels::onnx {

inline constexpr const char* kProviderName = "LibkernelsExecutionProvider";

template <class Body>
OrtStatus* guard(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const Refused& error) {
    return Ort::GetApi().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace kernels::onnx
