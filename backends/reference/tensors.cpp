#include "reference/tensors.hpp"

#include <cstring>
#include "reference/numbers.hpp"

namespace kernels::reference {
namespace {

template <class T>
Grid<T> zeros_like(const Elements& like) {
  return {std::vector<T>(like.items.size()), like.batch, like.channels, like.plane};
}

}  // namespace

Elements locate(const DLTensor& tensor, KernelsBuffer buffer) {
  Elements elements;
  elements.dtype = from_dlpack(tensor.dtype);
  elements.items = {static_cast<std::byte*>(kernels_address(buffer))};
  const auto element_bytes = static_cast<int64_t>(size_of(elements.dtype));
  for (int axis = 0; axis < tensor.ndim; ++axis) {
    std::vector<std::byte*> refined;
    refined.reserve(elements.items.size() * tensor.shape[axis]);
    for (std::byte* start : elements.items) {
      for (int64_t i = 0; i < tensor.shape[axis]; ++i) {
        refined.push_back(start + i * tensor.strides[axis] * element_bytes);
      }
    }
    elements.items = std::move(refined);
    (axis == 0 ? elements.batch : axis == 1 ? elements.channels : elements.plane) *= tensor.shape[axis];
  }
  return elements;
}

void Elements::fill_zero() const {
  for (std::byte* address : items) std::memset(address, 0, size_of(dtype));
}

Elements Elements::part(int which) const {
  Elements halves = *this;
  halves.dtype = dtype == DType::complex64 ? DType::float32 : DType::float64;
  for (std::byte*& address : halves.items) address += which * size_of(halves.dtype);
  return halves;
}

Elements input(const plugin::Run& run, size_t index) {
  return locate(run.problem().input(index), run.raw().inputs[index]);
}

Elements output(const plugin::Run& run, size_t index) {
  return locate(run.problem().output(index), run.raw().outputs[index]);
}

Values read(const Elements& from) {
  Values values = zeros_like<double>(from);
  for (size_t i = 0; i < from.items.size(); ++i) values.items[i] = load(from.items[i], from.dtype);
  return values;
}

Result::Result(Elements destination)
    : Grid(zeros_like<Sum>(destination)), destination_(std::move(destination)) {}

void Result::write() const {
  for (size_t i = 0; i < items.size(); ++i)
    store(destination_.items[i], destination_.dtype, items[i].value());
}

Grid<int64_t> read_positions(const Elements& from, int64_t plane) {
  Grid<int64_t> positions{{}, from.batch, from.channels, from.plane};
  for (const std::byte* address : from.items) {
    const int64_t position = load_integer(address, from.dtype);
    if (position < -1 || position >= plane) {
      throw Error(KERNELS_INVALID_ARGUMENT, "index " + std::to_string(position) +
                                                " is outside the plane of " + std::to_string(plane) +
                                                " elements");
    }
    positions.items.push_back(position);
  }
  return positions;
}

}  // namespace kernels::reference
