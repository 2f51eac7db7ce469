// The tensors of a run in a form that hides their strides and dtypes.
#pragma once

#include <cmath>
#include <kernels/plugin.hpp>

namespace kernels::reference {

// A tensor in row-major order, seen as [first axis, second axis, all the other axes].
template <class T>
struct Grid {
  std::vector<T> items;
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t plane = 1;

  T& operator()(int64_t b, int64_t c, int64_t position) {
    return items[(b * channels + c) * plane + position];
  }
  const T& operator()(int64_t b, int64_t c, int64_t position) const {
    return items[(b * channels + c) * plane + position];
  }
};

using Values = Grid<double>;

// Where each element lies.
struct Elements : Grid<std::byte*> {
  DType dtype = DType::any;

  void fill_zero() const;
  // The real (0) or imaginary (1) halves of complex elements.
  Elements part(int which) const;
};

Elements locate(const DLTensor& tensor, KernelsBuffer buffer);
Elements input(const plugin::Run& run, size_t index);
Elements output(const plugin::Run& run, size_t index);

Values read(const Elements& from);

// A running sum that also adds up what each addition rounds away, so its error does not grow with its length.
class Sum {
 public:
  Sum(double start = 0) : sum_(start) {}

  void operator+=(double term) {
    const double next = sum_ + term;
    const double taken = next - sum_;
    lost_ += (sum_ - (next - taken)) + (term - taken);
    sum_ = next;
  }
  double value() const { return std::isfinite(lost_) && lost_ != 0 ? sum_ + lost_ : sum_; }

 private:
  double sum_;
  double lost_ = 0;
};

// An output while it is being summed. It starts as zeros, and the tensor is untouched until write().
class Result : public Grid<Sum> {
 public:
  explicit Result(Elements destination);
  Result(const plugin::Run& run, size_t index) : Result(output(run, index)) {}

  void write() const;

 private:
  Elements destination_;
};

// A mask or indices. Throws unless each is -1 or a position in a plane of that many elements.
Grid<int64_t> read_positions(const Elements& from, int64_t plane);

// Calls visit(b, c, position) in row-major order.
template <class T, class Visit>
void for_each_element(const Grid<T>& grid, const Visit& visit) {
  for (int64_t b = 0; b < grid.batch; ++b) {
    for (int64_t c = 0; c < grid.channels; ++c) {
      for (int64_t position = 0; position < grid.plane; ++position) visit(b, c, position);
    }
  }
}

}  // namespace kernels::reference
