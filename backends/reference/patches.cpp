#include <cstring>
#include "reference/passes.hpp"
#include "reference/tensors.hpp"
#include "reference/windows.hpp"

namespace kernels::reference {
namespace {

// Calls visit(b, c, row, link): image(b, c, link.in) belongs at columns(b, row, link.out).
template <class Visit>
void for_each_entry(const Run& run, const Visit& visit) {
  const plugin::Patches patches(run.problem());
  const Links links(patches);
  for (int64_t b = 0; b < patches.batch; ++b) {
    for (int64_t c = 0; c < patches.channels; ++c) {
      links.for_each([&](Link link) { visit(b, c, c * patches.taps() + link.tap, link); });
    }
  }
}

void sum_columns(const Run& run, const Elements& from, const Elements& to) {
  const Values columns = read(from);
  Result image(to);
  for_each_entry(run, [&](int64_t b, int64_t c, int64_t row, Link link) {
    image(b, c, link.in) += columns(b, row, link.out);
  });
  image.write();
}

}  // namespace

void image_to_columns(const Run& run) {
  const Elements image = input(run, 0);
  const Elements columns = output(run, 0);
  columns.fill_zero();
  for_each_entry(run, [&](int64_t b, int64_t c, int64_t row, Link link) {
    std::memcpy(columns(b, row, link.out), image(b, c, link.in), size_of(image.dtype));
  });
}

void columns_to_image(const Run& run) {
  const Elements columns = input(run, 0);
  const Elements image = output(run, 0);
  if (kComplexes.contains(image.dtype)) {
    for (const int part : {0, 1}) sum_columns(run, columns.part(part), image.part(part));
  } else {
    sum_columns(run, columns, image);
  }
}

}  // namespace kernels::reference
