#include <algorithm>
#include <cmath>
#include <limits>
#include "conformance/sketch.hpp"

namespace kernels::conformance {
namespace {

Sketch with_planes(Random& random, const Shape& in, const Shape& out, double taps) {
  int64_t batch = draw_batch(random);
  int64_t channels = draw_channels(random);
  maybe_empty(random, batch, channels);
  Sketch sketch;
  sketch.x = image_shape(batch, channels, in);
  sketch.plane = static_cast<int64_t>(product(in));
  // The reference lists the taps of every window, even where there are no planes.
  const double planes = std::max(product({batch, channels}), 8.0);
  sketch.elements = product({batch, channels}) * std::max(product(in), product(out));
  sketch.work = 4 * planes * product(out) * taps;
  return sketch;
}

Sketch sliding(Random& random, Slides slides) {
  Attrs attrs;
  add_list(random, attrs, "kernel_size", each(slides, &Slide::kernel));
  add_window_attrs(random, slides, attrs);
  if (random.percent(30)) {
    attrs.emplace_back("ceil_mode", true);
    // This may leave a window wider than the padded input, which only ceil_mode allows.
    Slide& last = slides.back();
    last.in = std::max<int64_t>(last.in - random.between(0, last.stride - 1), 1);
  }
  Sketch sketch = with_planes(random, each(slides, &Slide::in), each(slides, &Slide::out),
                              product(each(slides, &Slide::kernel)));
  sketch.attrs = attrs;
  return sketch;
}

Sketch adaptive(Random& random, size_t rank) {
  const Shape in = draw_extents(random, rank);
  const int64_t common = random.percent(50) ? random.pick({1, 2, 3, 6, 7}) : 0;
  Shape out;
  for (const int64_t extent : in) {
    out.push_back(common != 0 ? common : random.between(1, random.percent(85) ? extent : 2 * extent + 1));
  }
  Sketch sketch = with_planes(random, in, out, 4 + product(in) / product(out));
  sketch.attrs.emplace_back("adaptive", true);
  add_list(random, sketch.attrs, "kernel_size", out);
  return sketch;
}

Sketch global(Random& random, const Shape& in) {
  Sketch sketch = with_planes(random, in, {}, product(in));
  sketch.attrs.emplace_back("global_pooling", true);
  if (random.percent(20)) sketch.attrs.emplace_back("kernel_size", 2);
  return sketch;
}

Sketch long_windows(Random& random, size_t rank) {
  Shape plane(rank, 1);
  plane[rank - 2] = random.pick({1, 56, 112, 250});
  plane[rank - 1] = random.between(2000, 60000) / plane[rank - 2];
  Sketch sketch = random.percent(80) ? sliding(random, long_slides(random, rank)) : global(random, plane);
  sketch.has_long_sums = true;
  return sketch;
}

Sketch draw_windows(Random& random, size_t rank, Emphasis emphasis) {
  if (emphasis == Emphasis::long_sums) return long_windows(random, rank);
  const int64_t mode = random.between(0, 99);
  if (mode >= 88) return global(random, draw_extents(random, rank));
  if (mode >= 72) return adaptive(random, rank);
  return sliding(random, emphasis == Emphasis::corners ? corner_slides(random, rank, false)
                                                       : draw_slides(random, rank, false));
}

void draw_terms(Random& random, Sketch& sketch) {
  if (random.percent(40)) sketch.terms = Fill::integers;
}

void take_maxima(Random& random, Sketch& sketch) {
  draw_terms(random, sketch);
  sketch.x_fill = random.pick({Fill::reals, Fill::reals, Fill::negatives, Fill::poisoned, Fill::ties,
                               Fill::ties, Fill::extremes, Fill::extremes, Fill::lowest, Fill::subnormals});
  sketch.x_selects = true;
  sketch.forward = Accuracy::values;
  if (sketch.terms == Fill::integers) sketch.backward = Accuracy::exact_sums;
}

// Odd powers of mixed signs can cancel to nothing, and then no tolerance holds.
Fill draw_bases(Random& random, double p) {
  if (p == 1 || p == 2 || p == 4) {
    return random.pick({Fill::reals, Fill::reals, Fill::integers, Fill::sparse});
  }
  if (random.percent(15)) return p == std::floor(p) ? Fill::negatives : Fill::reals;
  return p > 1 && random.percent(30) ? Fill::sparse : Fill::positives;
}

void take_norms(Random& random, Sketch& sketch) {
  const double p = random.pick({1.0, 1.0, 2.0, 2.0, 2.0, 2.0, 3.0, 3.0, 4.0, 1.5, 2.5, 0.5, -1.0, -2.0,
                                std::numeric_limits<double>::infinity()});
  if (p != 2 || random.percent(50)) sketch.attrs.emplace_back("norm_type", p);
  if (std::isinf(p)) return take_maxima(random, sketch);
  sketch.x_fill = draw_bases(random, p);
  sketch.work *= 4;
}

}  // namespace

Sketch draw_pooling(Random& random, const std::string& op, size_t rank, Emphasis emphasis) {
  Sketch sketch = draw_windows(random, rank, emphasis);
  if (op.starts_with("lp_")) {
    take_norms(random, sketch);
  } else if (op.starts_with("max_")) {
    take_maxima(random, sketch);
  } else if (random.percent(50)) {
    sketch.attrs.emplace_back("pooling_type", "max");
    take_maxima(random, sketch);
  } else {
    sketch.attrs.emplace_back("pooling_type", "avg");
    if (random.percent(60)) sketch.attrs.emplace_back("exclusive", random.percent(20));
    draw_terms(random, sketch);
  }
  return sketch;
}

Sketch draw_fractional(Random& random, size_t rank) {
  Shape in = draw_extents(random, rank);
  const int64_t common = random.pick({0, 0, 2, 2, 3, -1});
  Shape out;
  Shape kernel;
  for (int64_t& extent : in) {
    kernel.push_back(common >= 0 ? common : random.between(1, 5));
    extent = std::max(extent, kernel.back());
    const int64_t most = extent + 1 - std::max<int64_t>(kernel.back(), 1);
    out.push_back(random.between(random.percent(70) ? (most + 1) / 2 : 1, most));
  }
  Sketch sketch = with_planes(random, in, out, product(kernel) + product(in) / product(out));
  add_list(random, sketch.attrs, "output_size", out);
  if (common != 0) add_list(random, sketch.attrs, "kernel_size", kernel);
  const double u =
      random.percent(85) ? 0.001 + 0.998 * random.unit() : random.pick({0x1p-24, 0.5, 1 - 0x1p-24});
  sketch.attrs.emplace_back("random_u", static_cast<float>(u));
  take_maxima(random, sketch);
  return sketch;
}

Sketch draw_unpool(Random& random, size_t rank) {
  const Shape out = draw_extents(random, rank);
  const bool halved = random.percent(70);
  Shape in;
  for (const int64_t extent : out) in.push_back(halved ? (extent + 1) / 2 : random.between(1, extent + 1));
  Sketch sketch = with_planes(random, in, out, 1);
  sketch.plane = static_cast<int64_t>(product(out));
  add_list(random, sketch.attrs, "output_size", out);
  sketch.terms = Fill::bits;
  sketch.forward = sketch.backward = Accuracy::bits;
  return sketch;
}

}  // namespace kernels::conformance
