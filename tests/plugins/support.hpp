// Plugins whose tables are written in the tests, and loaded from real files.
#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <deque>
#include <filesystem>
#include <functional>
#include <kernels/kernels.hpp>
#include <kernels/plugin.hpp>

namespace kernels::test {

namespace fs = std::filesystem;
using Catch::Matchers::ContainsSubstring;

// A copy that lasts as long as the process, as all that a table points to must.
template <class T>
T& keep(T value) {
  static auto* const kept = new std::deque<T>;
  return kept->emplace_back(std::move(value));
}

// An empty folder, removed when the process ends.
fs::path new_folder();

KernelsPlugin table_of(const char* name, std::vector<KernelsKernel> kernels,
                       std::vector<KernelsBackend> backends = {}, std::vector<KernelsOp> ops = {});

// A plugin file that gives this table.
fs::path plugin_file(const KernelsPlugin* table, const fs::path& file = new_folder() / "plugin.so");
fs::path plugin_file(const KernelsPlugin& table, const fs::path& file = new_folder() / "plugin.so");

// A runtime with only these plugins.
Runtime runtime_with(const std::vector<KernelsPlugin>& tables, const KernelsAllocator* allocator = nullptr);

// The host backend "toy", and a float32 kernel for it that takes every problem and writes nothing.
inline constexpr KernelsBackend kToy = plugin::backend("toy");
KernelsKernel stub(const char* name, const char* op, int32_t priority = 0,
                   Layout layout = Layout::ALL_LAYOUT);
KernelsKernel declining(KernelsKernel kernel);

// A float32 tensor without data.
Tensor descriptor(const Shape& shape, Layout layout = Layout::NCHW);

// A dense float32 tensor that holds first, first + 1, and so on; and the elements of one.
Tensor counting(const Shape& shape, float first = 1);
std::vector<float> elements(const Tensor& tensor);

// Gives this many outputs the shape of the first input.
template <size_t kOutputs = 1>
void infer_like_first(const plugin::Problem& problem, KernelsShape* outputs) {
  for (KernelsShape& output : std::span(outputs, kOutputs)) {
    output.rank = problem.input(0).ndim;
    std::ranges::copy(plugin::shape_of(problem.input(0)), output.extents);
  }
}

// What `body` throws. Its status is KERNELS_OK if it does not.
Error error_of(const std::function<void()>& body);

}  // namespace kernels::test
