// unfold and fold.
#include <algorithm>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

class Patches final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis /*emphasis*/) const override {
    const Slides slides = generate_slides(random, 2, true);
    int64_t batch = generate_batch(random);
    int64_t channels = random.percent(70) ? random.between(1, 5) : generate_channels(random);
    maybe_empty(random, batch, channels);
    const Slide& height = slides[0];
    const Slide& width = slides[1];

    CaseSpec spec;
    spec.has_data_format = false;
    add_list(random, spec.attrs, "kernel_sizes", each(slides, &Slide::kernel));
    add_list(random, spec.attrs, "strides", each(slides, &Slide::stride));
    add_list(random, spec.attrs, "dilations", each(slides, &Slide::dilation));
    Shape paddings{height.before, width.before};
    if (paddings != each(slides, &Slide::after)) paddings.insert(paddings.end(), {height.after, width.after});
    add_list(random, spec.attrs, "paddings", paddings);

    const Shape image{batch, channels, height.in, width.in};
    const Shape columns{batch, channels * height.kernel * width.kernel, height.out() * width.out()};
    spec.elements = std::max(product(image), product(columns));
    spec.has_exact_sums = random.percent(40);
    spec.terms = spec.has_exact_sums ? Fill::integers : Fill::reals;
    spec.x = image;
    if (find_attr(forward, "output_sizes") != nullptr) {
      add_list(random, spec.attrs, "output_sizes", each(slides, &Slide::in));
      spec.x = columns;
    }
    return spec;
  }
};

}  // namespace

const Family& patches_family() {
  static const Patches family;
  return family;
}

}  // namespace kernels::conformance
