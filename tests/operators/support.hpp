// Calls on plain host arrays, on any backend.
#pragma once

#include <catch2/catch_test_macros.hpp>
#include <functional>
#include "conformance/oracle.hpp"
#include "conformance/random.hpp"

// Declares "<name> on reference", "... on cpu" and "... on gpu", each of which calls `function` with the
// backend.
#define TEST_ON_EVERY_BACKEND(name, function)                               \
  TEST_CASE(name " on reference") { function("reference"); }                \
  TEST_CASE(name " on cpu") { function(kernels::tests::available("cpu")); } \
  TEST_CASE(name " on gpu") { function(kernels::tests::available("gpu")); }

namespace kernels::tests {

using conformance::Array;
using conformance::Arrays;
using conformance::kNaN;
using conformance::Random;
using Numbers = std::vector<double>;

const Runtime& runtime();

// Returns the name, or skips the test if the backend is not built or cannot run here.
std::string available(const std::string& backend);

// The bundled backends that can run here.
const std::vector<std::string>& runnable_backends();

// Where calls run, and how their images lie in memory.
struct Target {
  std::string backend = "reference";
  Layout layout = Layout::NCHW;

  Tensor place(Array array) const;
  // The outputs start as NaNs.
  Arrays call(const std::string& op, const Arrays& inputs, const Attrs& attrs = {},
              const Options& options = {}) const;
  // The first output's values.
  Numbers values(const std::string& op, const Arrays& inputs, const Attrs& attrs = {}) const;
};

Array fetch(const Tensor& tensor);
Array filled(const Shape& shape, double value, DType dtype = DType::float32);
Array small_integers(Random& random, const Shape& shape);  // in float64
Attrs operator+(Attrs attrs, const Attrs& more);

// The message of the kernels::Error with that status that `action` throws. Anything else fails the test.
std::string refusal(const std::function<void()>& action, KernelsStatus status = KERNELS_INVALID_ARGUMENT);

}  // namespace kernels::tests
