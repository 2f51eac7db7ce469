// Normalisation, on seeded calls that are large enough to span tiles, chunks and threads.
#include <catch2/catch_test_macros.hpp>

#include "cpu/harness/images.hpp"

namespace cpu_test {
namespace {

TEST_CASE("the norms and their gradients agree with the reference") {
  for_each_seed([](Comparer& c) {
    Image image(c);
    if (c.between(0, 4) == 0)
      image.shape = {c.pick({1, 3, 40}), c.pick({130, 1100, 2050}), c.between(1, 7), c.between(1, 3)};
    if (c.between(0, 4) == 0)
      image.shape = {c.between(1, 70), c.pick({96, 360, 1024}), 1, c.pick({1, 1, 2, 5})};
    const int64_t channels = image.shape[1];
    int64_t groups = c.between(1, c.pick<int64_t>({channels, std::min<int64_t>(channels, 12)}));
    while (channels % groups != 0) --groups;
    const Tensor x = c.integers(image.shape, image.dtype, image.layout), dy = c.like(x);
    const Tensor scale = c.integers({channels}, image.dtype, Layout::NCHW), bias = c.like(scale);
    const Attrs attrs{{"epsilon", 0.25}}, grouped{{"epsilon", 0.25}, {"groups", groups}};

    std::vector<Tensor> saved = c.compare("group_norm", {x, scale, bias}, grouped);
    c.compare("group_norm_grad", {x, scale, bias, {}, saved[1], saved[2], dy}, grouped);
    saved = c.compare("instance_norm", {x, scale, bias}, attrs);
    c.compare("instance_norm_grad", {x, scale, bias, saved[1], saved[2], dy}, attrs);
    const Tensor running =
        c.filled({channels}, saved[1].dtype(), Layout::NCHW, [&] { return c.between(1, 4); });
    const Attrs mode{{"epsilon", 0.25}, {"is_test", c.between(0, 3) == 0}};
    saved = c.compare("batch_norm", {x, running, running, scale, bias}, mode);
    c.compare("batch_norm_grad", {x, scale, bias, saved[1], saved[2], saved[3], saved[4], {}, dy}, mode);
  });
}

}  // namespace
}  // namespace cpu_test
