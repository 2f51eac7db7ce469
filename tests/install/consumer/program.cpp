// Usage: program BACKEND. Checks a convolution, then lists the backends and every file that the process has
// mapped.

#include <fstream>
#include <iostream>
#include <kernels/kernels.hpp>

int main(int /*argc*/, char** argv) {
  const kernels::Runtime runtime;
  for (const auto& plugin : runtime.plugins()) {
    if (!plugin.loaded) std::cerr << plugin.path << ": " << plugin.refusal << '\n';
  }

  std::vector<float> ones(size_t{32} * 32 * 3 * 3, 1);
  const kernels::Tensor x(ones.data(), kernels::DType::float32, {1, 32, 16, 16});
  const kernels::Tensor filter(ones.data(), kernels::DType::float32, {32, 32, 3, 3});
  const kernels::Tensor out = runtime.find("conv2d", argv[1])({x, filter})[0];
  if (out.data<float>()[out.size() - 1] != 32 * 3 * 3) return 1;

  for (const auto& backend : runtime.backends()) std::cout << "backend " << backend.name << '\n';
  std::cout << std::ifstream("/proc/self/maps").rdbuf();
}
