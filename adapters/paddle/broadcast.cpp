#include "adapters/paddle/broadcast.hpp"

namespace kernels::paddle {
namespace {

// A view of this shape, with a stride of 0 on each axis that the tensor lacks.
View broadcast(View tensor, const Ints& shape) {
  while (tensor.rank() < shape.size()) tensor = tensor.unsqueezed(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (tensor.shape[axis] != shape[axis]) tensor.strides[axis] = 0;
  }
  tensor.shape = shape;
  return tensor;
}

// A dense tensor as an image of one row, in which the given number of channels lie side by side.
View as_image(const View& dense, int64_t channels = 1) {
  const Ints shape{1, channels, 1, dense.shape.product() / channels};
  return {dense.data, kHost, dense.dtype, shape, dense_strides(shape, Layout::NHWC)};
}

// A dense copy of a view, in `memory`.
View dense_copy(const Request& request, const View& view, std::vector<std::byte>& memory) {
  memory.resize(view.shape.product() * size_of(view.dtype));
  const View copy{memory.data(), kHost, view.dtype, view.shape, dense_strides(view.shape)};
  request.run("strided_copy", {view}, {copy});
  return copy;
}

}  // namespace

void add_broadcasting(Request& request) {
  require(request.inputs[0].dtype == request.inputs[1].dtype, "operands of different dtypes");
  const Ints shape = request.shape_of(0);
  std::array<std::vector<std::byte>, 2> memory;
  const View a = as_image(dense_copy(request, broadcast(request.inputs[0], shape), memory[0]));
  const View b = as_image(dense_copy(request, broadcast(request.inputs[1], shape), memory[1]));
  const View out = as_image(request.allocate(0, a.dtype, shape));
  request.run("add", {a, b}, {out});
}

void add_broadcasting_grad(Request& request) {
  const View given = request.inputs[2];
  if (!require(request["axis"].integer == -1, "operands that are not aligned at their last axes")) return;
  // An output may be the memory of the given gradient, so both are copied from it before either is written.
  std::array<std::vector<std::byte>, 2> memory;
  std::array<View, 2> terms;
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!request.wants(i)) continue;
    // The axes to sum over go first.
    const Ints& own = request.inputs[i].shape;
    const size_t missing = given.rank() - own.size();
    View ordered{given.data, kHost, given.dtype};
    for (const bool summed : {true, false}) {
      for (size_t axis = 0; axis < given.rank(); ++axis) {
        if ((axis < missing || own[axis - missing] == 1) != summed) continue;
        ordered.shape.push_back(given.shape[axis]);
        ordered.strides.push_back(given.strides[axis]);
      }
    }
    terms[i] = as_image(dense_copy(request, ordered, memory[i]), own.product());
  }
  for (size_t i = 0; i < terms.size(); ++i) {
    if (!terms[i]) continue;
    void* const data = request.allocate(i, given.dtype, request.inputs[i].shape).data;
    const View sums{data, kHost, given.dtype, {terms[i].shape[1]}, {1}};
    request.run("bias_grad", {terms[i]}, {sums});
  }
}

}  // namespace kernels::paddle
