// What a family of ops generates: a forward call, in N, C, spatial order, which generator.cpp turns into a
// Case. This also has the sizes and windows that the families choose from.
#pragma once

#include <functional>
#include "conformance/case.hpp"
#include "conformance/random.hpp"

namespace kernels::conformance {

// What the geometry of a convolution or a pooling leans on.
enum class Emphasis { usual, corners, long_sums };

struct CaseSpec {
  Shape x;
  std::vector<Shape> others;  // of the inputs that follow x and are data too
  Shape filter;               // these two belong to convolutions
  Shape bias;
  Shape statistics;  // these two belong to normalisations
  bool has_global_statistics = false;
  Attrs attrs;
  bool has_data_format = true;

  Fill terms = Fill::reals;      // what every input holds, but for x where `x_fill` is set
  std::optional<Fill> x_fill{};  // x is not a plain factor of the terms
  bool has_exact_sums = false;   // the terms are small integers, and nothing divides their sums
  int64_t plane = 0;
  bool has_long_sums = false;

  double elements = 0;  // in the largest tensor, roughly
  double work = 0;      // terms that the reference sums
};

// Gives a case's inputs the data that tests the accuracy contract, and chooses its outliers.
void generate_strict_data(Random& random, const CaseSpec& spec, Case& drawn);

// One spatial axis of a sliding window.
struct Slide {
  int64_t in = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  int64_t span() const { return dilation * (kernel - 1) + 1; }
  int64_t out() const { return (in + before + after - span()) / stride + 1; }
  // Lengthens the input until a window fits.
  void fit() { in = std::max(in, span() - before - after); }
  void pad_same(int64_t extent);
};

using Slides = std::vector<Slide>;

// Mostly at, just under and just over the widths of vectors.
int64_t generate_channels(Random& random);
int64_t generate_batch(Random& random);
// A shape of any rank, for the ops that have no images.
Shape generate_any_shape(Random& random);
// A shape that can be broadcast to this one.
Shape generate_broadcast_shape(Random& random, Shape shape);
Shape generate_extents(Random& random, size_t rank);
// The same window on every axis, padded to keep the size or not at all.
Slides square_slides(Random& random, size_t rank, int64_t kernel, int64_t stride);
// Mostly the windows of real networks. Pooling's padding is narrower than its window.
Slides generate_slides(Random& random, size_t rank, bool wide_padding);
// Axes that are often a single position or shorter than their window, and are mostly padded.
Slides corner_slides(Random& random, size_t rank, bool wide_padding);
// Windows of hundreds or thousands of taps, of which as many overlap.
Slides long_slides(Random& random, size_t rank);

// Adds the strides, dilations and padding in one of the forms that a caller may use. "SAME" and "VALID"
// change the slides to match.
void add_window_attrs(Random& random, Slides& slides, Attrs& attrs);
// Adds a per-axis list, or at times one integer that stands for it.
void add_list(Random& random, Attrs& attrs, const char* name, const Shape& values);

// Now and then, makes the batch or the channels 0.
void maybe_empty(Random& random, int64_t& batch, int64_t& channels);

Shape image_shape(int64_t batch, int64_t channels, const Shape& extents);
double product(const Shape& extents);

template <class Field>
Shape each(const Slides& slides, Field field) {
  Shape values;
  for (const Slide& slide : slides) values.push_back(std::invoke(field, slide));
  return values;
}

}  // namespace kernels::conformance
