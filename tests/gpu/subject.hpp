// What the GPU tests run on: the host, the stand-in for CUDA, or a card, each in a program of its own.
#pragma once

#include <functional>

#include "conformance/suite.hpp"

namespace kernels::gpu {

struct Subject {
  Runtime runtime;
  std::string backend;
};

// Each program defines this. It skips the test where the backend cannot run.
Subject open_subject();

// The same, for a test that needs cuDNN too.
Subject open_subject_with_cudnn();

// Checks the conformance set in strict mode, with each case changed by `adjust` first. No op may decline a
// case, and every kernel but `idle_kernel` must take some.
void check_suites(const Subject& subject, conformance::Selection selection,
                  const std::function<void(conformance::Case&)>& adjust, std::string_view idle_kernel = {});

// Most generated cases have a misaligned tensor, and so never reach the 16-byte accesses.
void align(conformance::Case& drawn);

struct Input {
  Shape shape;
  conformance::Fill fill = conformance::Fill::integers;
  DType dtype = DType::any;  // unless it is the call's
};

// Checks a call of chosen sizes, for what the generator's are too small to reach.
void check_call(const Subject& subject, const std::string& op, DType dtype, Layout layout,
                const std::vector<Input>& inputs, const Attrs& attrs, const Options& options = {});

Shape result_shape(const Subject& subject, const std::string& op, const std::vector<Shape>& inputs,
                   const Attrs& attrs);

}  // namespace kernels::gpu
