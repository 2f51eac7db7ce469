// The ops that move elements. Each is known by an attribute that the others lack.
#include <numeric>

#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

int64_t generate_axis(Random& random, CaseSpec& spec) {
  if (spec.x.empty()) spec.x = {generate_channels(random)};
  const int64_t axis = random.between(0, std::ssize(spec.x) - 1);
  spec.attrs.emplace_back("axis", random.percent(25) ? axis - std::ssize(spec.x) : axis);
  return axis;
}

void generate_concat(Random& random, CaseSpec& spec) {
  const int64_t axis = generate_axis(random, spec);
  spec.others.assign(random.pick({1, 2, 3, 5, 15}), spec.x);
  for (Shape& other : spec.others) {
    if (random.percent(50)) other[axis] = random.between(0, 2 * other[axis]);
    spec.elements += product(other);
  }
}

void generate_split(Random& random, CaseSpec& spec) {
  const int64_t axis = generate_axis(random, spec);
  int64_t left = spec.x[axis];
  if (random.percent(30)) {
    spec.attrs.emplace_back("sections", std::gcd(left, random.pick<int64_t>({2, 3, 16})));
    return;
  }
  Shape sections(random.pick({1, 2, 2, 3, 16}));
  for (int64_t& section : sections) {
    section = &section == &sections.back() ? left : random.between(0, left * 2 / 3);
    left -= section;
  }
  if (random.percent(30)) sections[random.between(0, std::ssize(sections) - 1)] = -1;
  spec.attrs.emplace_back("sections", sections);
}

Shape shuffled(Random& random, Shape items) {
  for (int64_t i = 1; i < std::ssize(items); ++i) std::swap(items[i], items[random.between(0, i)]);
  return items;
}

void generate_reshape(Random& random, CaseSpec& spec) {
  Shape shape = random.percent(50) ? spec.x : shuffled(random, spec.x);
  if (shape.size() > 1 && random.percent(60)) {
    const auto joined = shape.begin() + random.between(1, std::ssize(shape) - 1);
    joined[-1] *= *joined;
    shape.erase(joined);
  }
  if (!shape.empty() && product(shape) > 0 && random.percent(40))
    shape[random.between(0, std::ssize(shape) - 1)] = -1;
  spec.attrs.emplace_back("shape", shape);
}

void generate_pixel_shuffle(Random& random, CaseSpec& spec) {
  const int64_t factor = random.pick({1, 2, 2, 2, 3, 4});
  spec.x = image_shape(generate_batch(random), generate_channels(random) * factor * factor,
                       generate_extents(random, 2));
  spec.attrs.emplace_back("upscale_factor", factor);
  spec.has_data_format = true;
  spec.elements = product(spec.x);
}

void generate_padding(Random& random, bool is_image, Emphasis emphasis, CaseSpec& spec) {
  const std::string mode =
      is_image ? random.pick({"constant", "reflect", "replicate", "circular"}) : "constant";
  size_t first = 0;
  if (is_image) {
    Shape extents = generate_extents(random, random.pick({2, 3, 3}));
    if (random.percent(15)) extents = {extents.back()};
    spec.x = image_shape(generate_batch(random), generate_channels(random), extents);
    spec.attrs.emplace_back("mode", mode);
    spec.has_data_format = true;
    spec.has_long_sums = emphasis == Emphasis::long_sums;
    first = 2;
  }
  Shape paddings, out = spec.x;
  for (size_t axis = first; axis < out.size(); ++axis) {
    const int64_t widest = random.percent(is_image ? 25 : 50) ? 0
                           : spec.has_long_sums               ? 40
                                                              : random.pick({1, 3, 3, 12});
    const auto padding = [&] {
      return random.between(0, mode == "reflect" ? std::min(widest, spec.x[axis] - 1) : widest);
    };
    const int64_t before = padding(), after = padding();
    paddings.insert(is_image ? paddings.begin() : paddings.end(), {before, after});
    out[axis] += before + after;
  }
  spec.attrs.emplace_back("paddings", paddings);
  if (random.percent(50))
    spec.attrs.emplace_back("pad_value", random.pick({-0.0, 1.0, -2.5, 300.0, -kInfinity}));
  spec.elements = product(out);
}

class Rearranging final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    CaseSpec spec;
    spec.has_data_format = false;
    spec.x = generate_any_shape(random);
    spec.elements = product(spec.x);
    const auto has = [&](const char* attr) { return find_attr(forward, attr) != nullptr; };
    if (has("paddings")) {
      generate_padding(random, has("mode"), emphasis, spec);
    } else if (has("upscale_factor")) {
      generate_pixel_shuffle(random, spec);
    } else if (has("shape")) {
      generate_reshape(random, spec);
    } else if (has("sections")) {
      generate_split(random, spec);
    } else if (forward.num_inputs > 1) {
      generate_concat(random, spec);
    } else {
      Shape order(spec.x.size());
      std::iota(order.begin(), order.end(), 0);
      spec.attrs.emplace_back("axis", shuffled(random, order));
    }
    return spec;
  }

  // Where padding is folded by sums of slices, each slice adds a rounding or two.
  Tolerance tolerance(const Case& drawn) const override {
    Tolerance tolerance = Family::tolerance(drawn);
    const std::string mode = attr_of(drawn, "mode").text;
    if (tolerance.accuracy != Accuracy::sums || mode == "constant") return tolerance;
    for (const int64_t padding : attr_of(drawn, "paddings").ints)
      tolerance.more_roundings +=
          static_cast<int>(std::min<int64_t>(padding, mode == "circular" ? padding : 2));
    return tolerance;
  }
};

}  // namespace

const Family& rearranging_family() {
  static const Rearranging family;
  return family;
}

}  // namespace kernels::conformance
