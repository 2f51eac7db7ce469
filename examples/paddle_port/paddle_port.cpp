// A kernel with the signature of one of Paddle's PHI kernels, whose body is a call to libkernels.
#include <iostream>
#include <kernels/kernels.hpp>

using DenseTensor = kernels::Tensor;  // in a framework, a view of its own tensor

struct Context {
  kernels::Runtime runtime;
  void* stream = nullptr;
};

// A null pointer is a gradient that the caller does not want, and its work is skipped.
void ConvGradKernel(const Context& context, const DenseTensor& input, const DenseTensor& filter,
                    const DenseTensor& out_grad, const std::vector<int>& strides,
                    const std::vector<int>& paddings, const std::string& padding_algorithm,
                    const std::vector<int>& dilations, int groups, const std::string& data_format,
                    DenseTensor* input_grad, DenseTensor* filter_grad) {
  if (input_grad == nullptr && filter_grad == nullptr) return;
  context.runtime.op("conv2d_grad")
      .run({input, filter, out_grad}, {input_grad, filter_grad},
           {{"strides", strides},
            {"paddings", paddings},
            {"padding_algorithm", padding_algorithm},
            {"dilations", dilations},
            {"groups", groups},
            {"data_format", data_format}},
           {}, {.stream = context.stream});
}

int main() try {
  std::vector<float> x = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  std::vector<float> ones(4, 1);
  std::vector<float> result(4);
  const auto image = [](std::vector<float>& data, int64_t side) {
    return DenseTensor(data.data(), kernels::DType::float32, {1, 1, side, side});
  };
  DenseTensor filter_grad = image(result, 2);
  ConvGradKernel({}, image(x, 3), image(ones, 2), image(ones, 2), {1, 1}, {0, 0}, "EXPLICIT", {1, 1}, 1,
                 "NCHW", nullptr, &filter_grad);
  std::cout << "filter_grad:";
  for (const float value : result) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
