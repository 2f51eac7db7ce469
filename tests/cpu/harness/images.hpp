// Random images and windows that are large enough to span tiles, bands and threads.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "cpu/harness/comparer.hpp"

namespace cpu_test {

struct Image {
  explicit Image(Comparer& c, int64_t spatial_rank = 0)
      : rank(spatial_rank != 0 ? spatial_rank : c.pick({2, 2, 3})),
        dtype(c.pick({DType::float16, DType::bfloat16, DType::float32, DType::float32, DType::float64})),
        layout(c.pick({Layout::NCHW, Layout::NHWC})),
        shape{c.pick({1, 1, 2}), c.pick({1, 2, 3, 5, 8, 13, 16, 33, 70})} {
    int64_t room = c.pick({3'000, 40'000, 150'000}) / (shape[0] * shape[1]);
    for (int64_t left = rank; left > 0; --left) {
      const auto fair = static_cast<int64_t>(std::pow(room, 1.0 / left));
      shape.insert(shape.begin() + 2,
                   std::max<int64_t>(1, c.pick({fair, fair, fair - 1, 7 * fair / 2, fair / 5})));
      shape[2] = std::min(shape[2], room);
      room /= shape[2];
    }
    if (c.between(0, 7) == 0) {
      const int64_t length = std::accumulate(shape.begin() + 2, shape.end(), int64_t{1}, std::multiplies());
      std::fill(shape.begin() + 2, shape.end(), 1);
      shape.back() = length;
    }
  }

  Shape per_axis(const std::function<int64_t(int64_t extent)>& of) const {
    Shape values;
    for (int64_t i = 0; i < rank; ++i) values.push_back(of(shape[2 + i]));
    return values;
  }
  std::string named(const std::string& before, const std::string& after = "") const {
    return before + std::to_string(rank) + "d" + after;
  }

  int64_t rank;
  DType dtype;
  Layout layout;
  Shape shape;
};

struct Sliding {
  Sliding(Comparer& c, const Image& image) {
    const int64_t style = c.between(0, 5);
    for (int64_t i = 0; i < image.rank; ++i) {
      const int64_t extent = image.shape[2 + i];
      const bool large = style == 0;
      const int64_t dilation = style == 1 && extent > 12 ? c.between(1, 4) : 1;
      const int64_t kernel = std::min(extent, large ? c.between(4, 40) : c.pick({1, 2, 2, 3, 3, 3}));
      const int64_t most_padding = style == 2 ? 0 : dilation * (kernel - 1);
      kernels.push_back(kernel);
      dilations.push_back(dilation);
      strides.push_back(style == 2 ? kernel
                        : large    ? c.between(kernel / 2 + 1, kernel + 1)
                                   : c.pick({1, 1, 2, 2, 2, 3, 5}));
      paddings.insert(paddings.end(), {c.between(0, most_padding), c.between(0, most_padding)});
    }
  }

  Shape kernels, strides, dilations, paddings;
};

}  // namespace cpu_test
