#include <cstring>
#include "reference/numbers.hpp"
#include "reference/passes.hpp"
#include "reference/tensors.hpp"

namespace kernels::reference {

void index_scatter(const Run& run) {
  const Elements values = input(run, 0);
  const Elements out = output(run, 0);
  const Grid<int64_t> indices = read_positions(input(run, 1), out.plane);
  out.fill_zero();
  for_each_element(indices, [&](int64_t b, int64_t c, int64_t i) {
    if (indices(b, c, i) >= 0) std::memcpy(out(b, c, indices(b, c, i)), values(b, c, i), size_of(out.dtype));
  });
}

void index_gather(const Run& run) {
  const Elements source = input(run, 0);
  const Elements out = output(run, 0);
  const Grid<int64_t> indices = read_positions(input(run, 1), source.plane);
  out.fill_zero();
  for_each_element(indices, [&](int64_t b, int64_t c, int64_t i) {
    if (indices(b, c, i) >= 0) std::memcpy(out(b, c, i), source(b, c, indices(b, c, i)), size_of(out.dtype));
  });
}

void convert(const Run& run) {
  const Elements x = input(run, 0);
  const Elements out = output(run, 0);
  for (size_t i = 0; i < out.items.size(); ++i) {
    if (kIntegers.contains(x.dtype)) {
      store_integer(out.items[i], out.dtype, load_integer(x.items[i], x.dtype));
    } else {
      store(out.items[i], out.dtype, load(x.items[i], x.dtype));
    }
  }
}

void strided_copy(const Run& run) {
  const Elements x = input(run, 0);
  const Elements out = output(run, 0);
  for (size_t i = 0; i < out.items.size(); ++i) std::memcpy(out.items[i], x.items[i], size_of(out.dtype));
}

}  // namespace kernels::reference
