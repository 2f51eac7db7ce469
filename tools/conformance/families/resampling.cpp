// Nearest and linear interpolation.
#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

class Resampling final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    const size_t rank = forward.spatial_rank != 0 ? forward.spatial_rank : random.pick({1, 2, 2, 2, 3});
    Shape in = generate_extents(random, std::max<size_t>(rank, 2));
    in.erase(in.begin(), in.end() - static_cast<int64_t>(rank));
    int64_t batch = generate_batch(random), channels = generate_channels(random);
    maybe_empty(random, batch, channels);

    CaseSpec spec;
    spec.has_long_sums = emphasis == Emphasis::long_sums;
    const bool has_scales = !spec.has_long_sums && random.percent(40), is_uniform = random.percent(50);
    const auto any_scale = [&] {
      return random.pick({0.25, 0.5, 0.7, 1.0, 1.3, 1.5, 2.0, 2.0, 2.0, 3.0, 4.0, 8.0});
    };
    const double uniform = any_scale();
    Shape out;
    std::vector<double> scales;
    for (int64_t& extent : in) {
      if (emphasis != Emphasis::usual) extent = random.between(1, 4);
      const double scale = scales.emplace_back(is_uniform ? uniform : any_scale());
      while (static_cast<double>(extent) * scale < 1) ++extent;
      out.push_back(static_cast<int64_t>(static_cast<double>(extent) * scale));
      if (!has_scales && random.percent(30)) out.back() = random.between(1, 2 * extent + 2);
    }
    if (spec.has_long_sums) out[random.between(0, std::ssize(out) - 1)] = random.between(300, 5000);
    if (has_scales) spec.attrs.push_back(is_uniform ? Attr("scale", uniform) : Attr("scale", scales));
    for (size_t i = 0; i < rank && !has_scales; ++i)
      spec.attrs.emplace_back(std::array{"out_d", "out_h", "out_w"}[3 - rank + i], out[i]);
    spec.attrs.insert(spec.attrs.end(),
                      {{"align_corners", random.percent(35)}, {"align_mode", random.pick({0, 0, 1})}});
    spec.x = image_shape(batch, channels, in);
    spec.elements = std::max(product(spec.x), product(image_shape(batch, channels, out)));
    return spec;
  }

  // A kernel may interpolate along one axis after another, which shows in subnormal results.
  Tolerance tolerance(const Case& drawn) const override {
    return {.accuracy = Accuracy::sums,
            .more_roundings = size_of(drawn.id.dtype) > 2 ? 3 : 0,
            .has_coordinates = true};
  }
};

}  // namespace

const Family& resampling_family() {
  static const Resampling family;
  return family;
}

}  // namespace kernels::conformance
