#include "conformance/case_spec.hpp"

#include <algorithm>

namespace kernels::conformance {
namespace {

int64_t around_lanes(Random& random) {
  const int64_t lanes = random.pick({8, 16, 16, 24, 32, 32, 48, 64, 64, 96, 128});
  return lanes + random.pick({0, 0, 0, 0, -1, 1, 3});
}

Slide odd_slide(Random& random, int64_t in, bool wide_padding) {
  Slide slide{in};
  slide.kernel = random.percent(92) ? random.between(1, 5) : random.between(6, 33);
  slide.stride = random.percent(94) ? random.between(1, 3) : random.between(4, 9);
  slide.dilation = random.percent(90) ? random.pick({1, 1, 1, 2, 3}) : random.between(4, 18);
  const int64_t widest = wide_padding && random.percent(30) ? slide.span() + 3 : slide.span() - 1;
  slide.before = random.between(0, widest);
  slide.after = random.percent(40) ? slide.before : random.between(0, widest);
  slide.fit();
  return slide;
}

Slide corner_slide(Random& random, bool wide_padding) {
  if (random.percent(15)) return {random.between(1, 4)};
  Slide slide{random.percent(75) ? random.pick({1, 1, 1, 2, 3, 4, 4, 5, 7, 8}) : random.between(9, 40)};
  slide.kernel = random.pick({1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 7});
  slide.stride = random.pick({1, 1, 1, 1, 2, 2, 2, 3, 4});
  slide.dilation = random.pick({1, 1, 1, 1, 2, 3});
  const int64_t widest = wide_padding && random.percent(5) ? slide.span() + 1 : slide.span() - 1;
  const auto padding = [&] {
    return random.pick<int64_t>({0, widest / 2, widest / 2, widest, random.between(0, widest)});
  };
  slide.before = padding();
  slide.after = random.percent(75) ? slide.before : padding();
  slide.fit();
  return slide;
}

// Dilated on every axis, with a window so long that the padding of a row is wider than an unrolled loop.
Slides atrous_slides(Random& random, size_t rank) {
  const int64_t dilation = random.pick({2, 3, 3});
  Slides slides(rank, {.dilation = dilation});
  for (Slide& slide : slides) {
    const bool is_row = &slide == &slides.back();
    slide.kernel = is_row ? random.pick({5, 7, 7}) : random.pick({1, 2, 2, 2, 3});
    if (is_row || random.percent(50)) slide.before = slide.after = slide.span() / 2;
    slide.in = slide.span() + random.between(0, is_row ? 2 * slide.span() : 4);
  }
  return slides;
}

}  // namespace

void Slide::pad_same(int64_t extent) {
  const int64_t total = std::max<int64_t>(((extent + stride - 1) / stride - 1) * stride + span() - extent, 0);
  before = total / 2;
  after = total - before;
}

int64_t generate_channels(Random& random) {
  if (random.percent(35)) return random.between(1, 7);
  if (random.percent(5)) return random.pick({144, 192, 256, 272, 520});
  return random.percent(75) ? around_lanes(random) : random.between(8, 100);
}

int64_t generate_batch(Random& random) { return random.pick({1, 1, 1, 2, 2, 2, 3, 4, 5, 8, 17}); }

Shape generate_any_shape(Random& random) {
  if (random.percent(45)) {
    return {generate_batch(random), generate_channels(random), random.between(1, 30),
            generate_channels(random)};
  }
  Shape shape(random.percent(93) ? random.between(1, 6) : random.pick({0, 9, 16}));
  for (int64_t& extent : shape) extent = random.between(1, shape.size() > 6 ? 2 : 9);
  if (shape.empty()) return shape;
  if (random.percent(60)) {
    shape.back() = random.percent(60) ? generate_channels(random) : random.between(100, 5000);
  }
  if (random.percent(30)) shape.front() = random.between(10, 600);
  if (random.percent(2)) shape[random.between(0, std::ssize(shape) - 1)] = 0;
  return shape;
}

Shape generate_broadcast_shape(Random& random, Shape shape) {
  for (int64_t& extent : shape) extent = random.percent(55) ? 1 : extent;
  if (random.percent(50)) shape.erase(shape.begin(), shape.begin() + random.between(0, std::ssize(shape)));
  return shape;
}

Shape generate_extents(Random& random, size_t rank) {
  Shape extents(rank);
  for (int64_t& extent : extents) extent = random.between(1, 9);
  if (rank == 3) extents[0] = random.between(1, 6);
  const int64_t kind = random.between(0, 99);
  if (kind < 35) {
    extents[rank - 1] = extents[rank - 2] = random.pick({4, 7, 7, 7, 8, 12, 14, 14, 14, 16, 28, 32, 56, 112});
  } else if (kind < 65) {
    extents[rank - 1] = around_lanes(random);
  } else if (kind < 80) {
    extents[rank - 1] = random.between(5, 70);
    extents[rank - 2] = random.between(5, 40);
  } else if (kind < 85) {
    extents[rank - 1] = random.between(1, 1100);
    extents[rank - 2] = 1;
  } else if (kind < 87) {
    extents[rank - 1] = random.between(1, 2);
    extents[rank - 2] = random.between(10, 300);
  }
  return extents;
}

Slides square_slides(Random& random, size_t rank, int64_t kernel, int64_t stride) {
  Slide slide{.kernel = kernel, .stride = stride, .dilation = random.percent(90) ? 1 : random.between(2, 4)};
  if (random.percent(kernel == stride ? 10 : 75)) slide.before = slide.after = (slide.span() - 1) / 2;
  Slides slides;
  for (const int64_t extent : generate_extents(random, rank)) {
    slides.push_back(slide);
    slides.back().in = extent;
    slides.back().fit();
  }
  return slides;
}

Slides generate_slides(Random& random, size_t rank, bool wide_padding) {
  Slides slides;
  if (random.percent(35)) {
    for (const int64_t in : generate_extents(random, rank))
      slides.push_back(odd_slide(random, in, wide_padding));
    return slides;
  }
  const int64_t kernel = random.pick({1, 2, 2, 2, 3, 3, 3, 3, 3, 3, 4, 5, 5, 5, 7, 7, 9, 13});
  slides = square_slides(random, rank, kernel, random.pick<int64_t>({1, 1, 1, 2, 2, kernel}));
  // A window that is flat along one axis, as in 1x7, 1x3x3 and one-dimensional layers.
  if (random.percent(rank == 3 ? 35 : 12)) {
    Slide& flat = slides[random.percent(70) ? 0 : rank - 1];
    flat = {flat.in};
  }
  return slides;
}

Slides corner_slides(Random& random, size_t rank, bool wide_padding) {
  if (random.percent(15)) return atrous_slides(random, rank);
  const bool pointwise = random.percent(15);
  Slides slides(rank);
  for (Slide& slide : slides) {
    slide = corner_slide(random, wide_padding);
    if (pointwise) slide = {slide.in};
  }
  return slides;
}

Slides long_slides(Random& random, size_t rank) {
  Slides slides(rank);
  const bool is_line = random.percent(40);
  const size_t line = rank - random.pick({1, 1, 1, 2});
  for (size_t axis = 0; axis < rank; ++axis) {
    if (is_line && axis != line) continue;
    Slide& slide = slides[axis];
    slide.kernel = is_line     ? random.between(600, 3000)
                   : rank == 2 ? random.between(24, 64)
                               : random.between(8, 14);
    slide.in = slide.kernel + (random.percent(50) ? slide.kernel - 1 : random.between(0, 40) / (rank - 1));
    if (random.percent(30)) slide.before = slide.after = random.between(0, slide.kernel / 2);
  }
  return slides;
}

void add_list(Random& random, Attrs& attrs, const char* name, const Shape& values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values) && random.percent(30)) {
    attrs.emplace_back(name, values[0]);
  } else {
    attrs.emplace_back(name, values);
  }
}

void add_window_attrs(Random& random, Slides& slides, Attrs& attrs) {
  add_list(random, attrs, "strides", each(slides, &Slide::stride));
  const Shape dilations = each(slides, &Slide::dilation);
  if (product(dilations) > 1) add_list(random, attrs, "dilations", dilations);
  if (random.percent(10)) {
    attrs.emplace_back("padding_algorithm", "SAME");
    for (Slide& slide : slides) slide.pad_same(slide.in);
  } else if (random.percent(4)) {
    attrs.emplace_back("padding_algorithm", "VALID");
    for (Slide& slide : slides) {
      slide.before = slide.after = 0;
      slide.fit();
    }
  } else if (each(slides, &Slide::before) == each(slides, &Slide::after)) {
    add_list(random, attrs, "paddings", each(slides, &Slide::before));
  } else {
    Shape paddings;
    for (const Slide& slide : slides) paddings.insert(paddings.end(), {slide.before, slide.after});
    attrs.emplace_back("paddings", paddings);
  }
}

void maybe_empty(Random& random, int64_t& batch, int64_t& channels) {
  if (random.percent(2)) (random.percent(50) ? batch : channels) = 0;
}

Shape image_shape(int64_t batch, int64_t channels, const Shape& extents) {
  Shape shape{batch, channels};
  for (const int64_t extent : extents) shape.push_back(extent);
  return shape;
}

double product(const Shape& extents) {
  double result = 1;
  for (const int64_t extent : extents) result *= static_cast<double>(extent);
  return result;
}

}  // namespace kernels::conformance
