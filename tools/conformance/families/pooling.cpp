// Pooling of every kind, and unpooling.
#include <algorithm>
#include <cmath>
#include <limits>
#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

CaseSpec with_planes(Random& random, const Shape& in, const Shape& out, double taps) {
  int64_t batch = generate_batch(random);
  int64_t channels = generate_channels(random);
  maybe_empty(random, batch, channels);
  CaseSpec spec;
  spec.x = image_shape(batch, channels, in);
  spec.plane = static_cast<int64_t>(product(in));
  // The reference lists the taps of every window, even where there are no planes.
  const double planes = std::max(product({batch, channels}), 8.0);
  spec.elements = product({batch, channels}) * std::max(product(in), product(out));
  spec.work = 4 * planes * product(out) * taps;
  return spec;
}

CaseSpec sliding(Random& random, Slides slides) {
  Attrs attrs;
  add_list(random, attrs, "kernel_size", each(slides, &Slide::kernel));
  add_window_attrs(random, slides, attrs);
  if (random.percent(30)) {
    attrs.emplace_back("ceil_mode", true);
    // This may leave a window wider than the padded input, which only ceil_mode allows.
    Slide& last = slides.back();
    last.in = std::max<int64_t>(last.in - random.between(0, last.stride - 1), 1);
  }
  CaseSpec spec = with_planes(random, each(slides, &Slide::in), each(slides, &Slide::out),
                              product(each(slides, &Slide::kernel)));
  spec.attrs = attrs;
  return spec;
}

CaseSpec adaptive(Random& random, size_t rank) {
  const Shape in = generate_extents(random, rank);
  const int64_t common = random.percent(50) ? random.pick({1, 2, 3, 6, 7}) : 0;
  Shape out;
  for (const int64_t extent : in) {
    out.push_back(common != 0 ? common : random.between(1, random.percent(85) ? extent : 2 * extent + 1));
  }
  CaseSpec spec = with_planes(random, in, out, 4 + product(in) / product(out));
  spec.attrs.emplace_back("adaptive", true);
  add_list(random, spec.attrs, "kernel_size", out);
  return spec;
}

CaseSpec global(Random& random, const Shape& in) {
  CaseSpec spec = with_planes(random, in, {}, product(in));
  spec.attrs.emplace_back("global_pooling", true);
  if (random.percent(20)) spec.attrs.emplace_back("kernel_size", 2);
  return spec;
}

CaseSpec long_windows(Random& random, size_t rank) {
  Shape plane(rank, 1);
  plane[rank - 2] = random.pick({1, 56, 112, 250});
  plane[rank - 1] = random.between(2000, 60000) / plane[rank - 2];
  CaseSpec spec = random.percent(80) ? sliding(random, long_slides(random, rank)) : global(random, plane);
  spec.has_long_sums = true;
  return spec;
}

CaseSpec generate_windows(Random& random, size_t rank, Emphasis emphasis) {
  if (emphasis == Emphasis::long_sums) return long_windows(random, rank);
  const int64_t mode = random.between(0, 99);
  if (mode >= 88) return global(random, generate_extents(random, rank));
  if (mode >= 72) return adaptive(random, rank);
  return sliding(random, emphasis == Emphasis::corners ? corner_slides(random, rank, false)
                                                       : generate_slides(random, rank, false));
}

void choose_terms(Random& random, CaseSpec& spec) {
  if (random.percent(40)) spec.terms = Fill::integers;
}

void take_maxima(Random& random, CaseSpec& spec) {
  choose_terms(random, spec);
  spec.x_fill = random.pick({Fill::reals, Fill::reals, Fill::negatives, Fill::poisoned, Fill::ties,
                             Fill::ties, Fill::extremes, Fill::extremes, Fill::lowest, Fill::subnormals});
  spec.has_exact_sums = spec.terms == Fill::integers;
}

// Odd powers of mixed signs can cancel to nothing, and then no tolerance holds.
Fill generate_bases(Random& random, double p) {
  if (p == 1 || p == 2 || p == 4) {
    return random.pick({Fill::reals, Fill::reals, Fill::integers, Fill::sparse});
  }
  if (random.percent(15)) return p == std::floor(p) ? Fill::negatives : Fill::reals;
  return p > 1 && random.percent(30) ? Fill::sparse : Fill::positives;
}

void take_norms(Random& random, CaseSpec& spec) {
  const double p = random.pick({1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 3.0, 3.0, 4.0, 1.5, 2.5, 0.5, -1.0, -2.0,
                                std::numeric_limits<double>::infinity()});
  if (p != 2 || random.percent(50)) spec.attrs.emplace_back("norm_type", p);
  if (std::isinf(p)) return take_maxima(random, spec);
  spec.x_fill = generate_bases(random, p);
  spec.work *= 4;
}

CaseSpec generate_pooling(Random& random, const KernelsSchema& forward, Emphasis emphasis) {
  CaseSpec spec = generate_windows(random, forward.spatial_rank, emphasis);
  if (find_attr(forward, "norm_type") != nullptr) {
    take_norms(random, spec);
  } else if (has_output(forward, KERNELS_ROLE_MASK)) {
    take_maxima(random, spec);
  } else if (random.percent(50)) {
    spec.attrs.emplace_back("pooling_type", "max");
    take_maxima(random, spec);
  } else {
    spec.attrs.emplace_back("pooling_type", "avg");
    if (random.percent(60)) spec.attrs.emplace_back("exclusive", random.percent(20));
    choose_terms(random, spec);
  }
  return spec;
}

CaseSpec generate_fractional(Random& random, size_t rank) {
  Shape in = generate_extents(random, rank);
  const int64_t common = random.pick({0, 0, 2, 2, 3, -1});
  Shape out;
  Shape kernel;
  for (int64_t& extent : in) {
    kernel.push_back(common >= 0 ? common : random.between(1, 5));
    extent = std::max(extent, kernel.back());
    const int64_t most = extent + 1 - std::max<int64_t>(kernel.back(), 1);
    out.push_back(random.between(random.percent(70) ? (most + 1) / 2 : 1, most));
  }
  CaseSpec spec = with_planes(random, in, out, product(kernel) + product(in) / product(out));
  add_list(random, spec.attrs, "output_size", out);
  if (common != 0) add_list(random, spec.attrs, "kernel_size", kernel);
  const double u =
      random.percent(85) ? 0.001 + 0.998 * random.unit() : random.pick({0x1p-24, 0.5, 1 - 0x1p-24});
  spec.attrs.emplace_back("random_u", static_cast<float>(u));
  take_maxima(random, spec);
  return spec;
}

CaseSpec generate_unpool(Random& random, size_t rank) {
  const Shape out = generate_extents(random, rank);
  const bool halved = random.percent(70);
  Shape in;
  for (const int64_t extent : out) in.push_back(halved ? (extent + 1) / 2 : random.between(1, extent + 1));
  CaseSpec spec = with_planes(random, in, out, 1);
  spec.plane = static_cast<int64_t>(product(out));
  add_list(random, spec.attrs, "output_size", out);
  spec.terms = Fill::bits;
  return spec;
}

class Pooling final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    if (has_input(forward, KERNELS_ROLE_INDICES)) return generate_unpool(random, forward.spatial_rank);
    if (!rules_of(forward, KERNELS_RULE_RANDOM).empty())
      return generate_fractional(random, forward.spatial_rank);
    return generate_pooling(random, forward, emphasis);
  }

  // A maximum selects values, and so does its second gradient. Its first gradient sums.
  Tolerance tolerance(const Case& drawn) const override {
    if (has_input(*drawn.forward, KERNELS_ROLE_INDICES)) return {Accuracy::bits};
    const bool selects = has_output(*drawn.forward, KERNELS_ROLE_MASK) ||
                         attr_of(drawn, "pooling_type").text == "max" ||
                         std::isinf(attr_of(drawn, "norm_type").real);
    return {.accuracy = selects && drawn.order != 1 ? Accuracy::values : Accuracy::sums,
            .data_selects = selects,
            .has_powers = find_attr(*drawn.schema, "norm_type") != nullptr};
  }
};

}  // namespace

const Family& pooling_family() {
  static const Pooling family;
  return family;
}

}  // namespace kernels::conformance
