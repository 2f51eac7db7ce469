// unfold, fold and the slices.
#include <algorithm>
#include <limits>
#include "conformance/sketch.hpp"

namespace kernels::conformance {
namespace {

struct Range {
  int64_t start;
  int64_t end;
  int64_t step;
};

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

Range draw_range(Random& random, int64_t extent) {
  if (random.percent(6)) {
    const auto wild = [&] {
      return random.pick({kSmallest, kLargest, random.between(-extent - 2, extent + 2)});
    };
    return {wild(), wild(), random.pick<int64_t>({1, -1, 2, -3, 1'000'000'000, kSmallest, kLargest})};
  }
  const int64_t step = random.pick({1, 1, 1, 1, 2, 2, 2, 3, 4, 7, -1, -1, -1, -2, -3});
  int64_t low = random.between(0, extent / 4);
  int64_t high = extent - 1 - random.between(0, extent / 4);
  if (step < 0) std::swap(low, high);
  const int64_t end = step > 0 ? high + 1 : high - 1 - extent;
  return {random.percent(25) ? low - extent : low,
          random.percent(25) ? (step > 0 ? kLargest : kSmallest) : end, step};
}

Shape draw_sliced_shape(Random& random) {
  if (random.percent(45)) {
    return {draw_batch(random), draw_channels(random), random.between(1, 30), draw_channels(random)};
  }
  Shape shape(random.percent(93) ? random.between(1, 6) : random.pick({0, 9, 16}));
  for (int64_t& extent : shape) extent = random.between(1, shape.size() > 6 ? 2 : 9);
  if (shape.empty()) return shape;
  if (random.percent(60)) {
    shape.back() = random.percent(60) ? draw_channels(random) : random.between(100, 5000);
  }
  if (random.percent(30)) shape.front() = random.between(10, 600);
  if (random.percent(2)) shape[random.between(0, std::ssize(shape) - 1)] = 0;
  return shape;
}

}  // namespace

Sketch draw_patches(Random& random, const std::string& op) {
  const Slides slides = draw_slides(random, 2, true);
  int64_t batch = draw_batch(random);
  int64_t channels = random.percent(70) ? random.between(1, 5) : draw_channels(random);
  maybe_empty(random, batch, channels);
  const Slide& height = slides[0];
  const Slide& width = slides[1];

  Sketch sketch;
  sketch.has_data_format = false;
  add_list(random, sketch.attrs, "kernel_sizes", each(slides, &Slide::kernel));
  add_list(random, sketch.attrs, "strides", each(slides, &Slide::stride));
  add_list(random, sketch.attrs, "dilations", each(slides, &Slide::dilation));
  Shape paddings{height.before, width.before};
  if (paddings != each(slides, &Slide::after)) paddings.insert(paddings.end(), {height.after, width.after});
  add_list(random, sketch.attrs, "paddings", paddings);

  const Shape image{batch, channels, height.in, width.in};
  const Shape columns{batch, channels * height.kernel * width.kernel, height.out() * width.out()};
  sketch.elements = std::max(product(image), product(columns));
  const Accuracy of_sums = random.percent(40) ? Accuracy::exact_sums : Accuracy::sums;
  sketch.terms = of_sums == Accuracy::exact_sums ? Fill::integers : Fill::reals;
  sketch.x = image;
  sketch.forward = Accuracy::bits;
  sketch.backward = of_sums;
  if (op == "fold") {
    add_list(random, sketch.attrs, "output_sizes", each(slides, &Slide::in));
    sketch.x = columns;
    std::swap(sketch.forward, sketch.backward);
  }
  return sketch;
}

Sketch draw_slice(Random& random, const std::string& op) {
  Sketch sketch;
  sketch.has_data_format = false;
  sketch.x = draw_sliced_shape(random);
  sketch.elements = product(sketch.x);
  sketch.forward = sketch.backward = Accuracy::bits;

  Shape axes;
  Shape starts;
  Shape ends;
  Shape steps;
  Shape decreased;
  const int64_t rank = std::ssize(sketch.x);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (random.percent(50)) continue;
    Range range = draw_range(random, sketch.x[axis]);
    if (op.ends_with("_raw") && sketch.x[axis] > 0 && random.percent(20)) {
      const int64_t kept = random.between(0, sketch.x[axis] - 1);
      range = {kept, kept + 1, 1};
      decreased.push_back(axis);
    }
    const int64_t place = random.between(0, std::ssize(axes));
    axes.insert(axes.begin() + place, random.percent(20) ? axis - rank : axis);
    starts.insert(starts.begin() + place, range.start);
    ends.insert(ends.begin() + place, range.end);
    steps.insert(steps.begin() + place, range.step);
  }
  sketch.attrs = {{"axes", axes}, {"starts", starts}, {"ends", ends}, {"strides", steps}};
  if (!decreased.empty()) sketch.attrs.emplace_back("decrease_axis", decreased);
  return sketch;
}

}  // namespace kernels::conformance
