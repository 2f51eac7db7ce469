// Runs calls on `cpu` and `reference`, in memory that ends at an unmapped page, so that a stray read faults.
#pragma once

#include <functional>
#include <kernels/kernels.hpp>
#include <random>

namespace cpu_test {

using kernels::Attrs;
using kernels::DType;
using kernels::Layout;
using kernels::Shape;
using kernels::Tensor;

const kernels::Runtime& runtime();

// Memory that starts or ends at an unmapped page. It is filled with NaN in every float dtype.
std::shared_ptr<void> fenced(size_t bytes, bool at_end);

class Comparer {
 public:
  explicit Comparer(uint64_t seed) : random_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, choices.size() - 1)];
  }

  Tensor filled(const Shape& shape, DType dtype, Layout layout, const std::function<double()>& next);
  // Small integers, whose sums are exact. With `specials`, also negative zeros, infinities and NaN.
  Tensor integers(const Shape& shape, DType dtype, Layout layout, bool specials = false);
  Tensor like(const Tensor& tensor);

  // Requires the same outputs, and returns the reference's. They may differ by `roundings` units of the
  // dtype's accuracy, relative to the larger of the expected value and `scale`.
  std::vector<Tensor> compare(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs,
                              double roundings = 0, double scale = 0);

 private:
  Tensor garbage(const Shape& shape, const Shape& strides, DType dtype);

  std::mt19937_64 random_;
};

// Runs `check` with one seed after another. KERNELS_TEST_ROUNDS asks for more of them.
void for_each_seed(const std::function<void(Comparer&)>& check);

}  // namespace cpu_test
