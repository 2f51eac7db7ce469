// The convolutions, with their transposed, depthwise and fused variants.
#include <algorithm>
#include <kernels/passes.hpp>
#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

// A forward convolution. A transposed one is drawn as the convolution whose input gradient it is.
struct Layer {
  int64_t groups;
  int64_t group_in;
  int64_t group_out;
  Slides slides;
};

Layer depthwise_layer(Random& random, size_t rank, bool transposed) {
  const int64_t multiplier = random.percent(75) ? 1 : random.pick({2, 2, 3, 4, 8});
  return {generate_channels(random), transposed ? multiplier : 1, transposed ? 1 : multiplier,
          generate_slides(random, rank, true)};
}

Layer stem_layer(Random& random, size_t rank) {
  const int64_t kernel = random.pick({3, 3, 4, 5, 7, 7, 11, 16});
  const int64_t stride = kernel % 2 == 0 ? kernel : random.pick({1, 2, 2, 2, 4});
  return {1, random.pick({1, 2, 3, 3, 3, 3, 4}), random.pick({8, 16, 20, 24, 32, 64, 96}),
          square_slides(random, rank, kernel, stride)};
}

// Wide 3x3 layers of stride 1, as Winograd's algorithm wants them.
Layer wide_layer(Random& random, size_t rank) {
  const auto width = [&] {
    return random.percent(70) ? random.pick({16, 32, 48, 64, 96}) : random.between(16, 100);
  };
  return {1, width(), width(), square_slides(random, rank, 3, 1)};
}

Layer grouped_layer(Random& random, size_t rank) {
  if (random.percent(40)) {
    return {random.between(2, 5), random.between(1, 9), random.between(1, 9),
            generate_slides(random, rank, true)};
  }
  const int64_t width = random.pick({2, 4, 4, 4, 8, 8, 16, 24, 32});
  return {random.pick({2, 3, 4, 8, 9, 16, 32}), width,
          random.percent(80) ? width : random.pick({1, 2, 4, 8, 16}),
          random.percent(60) ? square_slides(random, rank, 3, random.pick({1, 1, 2}))
                             : generate_slides(random, rank, true)};
}

// Vendors' kernels want whole vectors of channels, or pairs of them, and take the rest by other paths.
Layer corner_layer(Random& random, size_t rank, bool depthwise) {
  const Slides slides = corner_slides(random, rank, true);
  const auto width = [&] {
    return random.percent(70) ? random.pick({16, 16, 18, 32, 32, 48})
                              : random.pick({1, 2, 3, 3, 5, 7, 15, 17, 33});
  };
  if (random.percent(depthwise ? 85 : 5)) return {width(), 1, random.pick({1, 1, 1, 2}), slides};
  return {random.percent(88) ? 1 : random.between(2, 3), width(), width(), slides};
}

// Each pass sums over something else: the channels of one side, the window, or the positions.
Layer long_layer(Random& random, size_t rank, bool depthwise) {
  const int64_t few = random.pick({1, 2, 4, 16, 16, 16, 32});
  const int64_t kind = random.between(0, 99);
  if (kind < (depthwise ? 50 : 20)) {
    const Slides slides = long_slides(random, rank);
    return depthwise ? Layer{few, 1, 1, slides} : Layer{1, random.between(1, 3), few, slides};
  }
  Slides slides = square_slides(random, rank, random.pick({1, 3, 3}), 1);
  if (depthwise || kind < 45) {
    slides[rank - 2].in = random.between(20, 130);
    slides[rank - 1].in = random.between(20, 130);
    return depthwise ? Layer{few, 1, 1, slides} : Layer{1, few, few, slides};
  }
  for (Slide& slide : slides) {
    slide.in = std::min<int64_t>(slide.in, 4);
    slide.fit();
  }
  const int64_t many = random.pick({256, 512, 512, 1000, 2048, 4096});
  return random.percent(50) ? Layer{1, many, few, slides} : Layer{1, few, many, slides};
}

Layer generate_layer(Random& random, size_t rank, bool depthwise, bool transposed, Emphasis emphasis) {
  if (emphasis == Emphasis::corners) return corner_layer(random, rank, depthwise);
  if (emphasis == Emphasis::long_sums) return long_layer(random, rank, depthwise);
  if (random.percent(depthwise ? 90 : 8)) return depthwise_layer(random, rank, depthwise && transposed);
  const int64_t kind = random.between(0, 99);
  if (kind < 12) return stem_layer(random, rank);
  if (kind < 40) return wide_layer(random, rank);
  if (kind < 57) return grouped_layer(random, rank);
  return {1, generate_channels(random), generate_channels(random),
          kind < 69 ? square_slides(random, rank, 1, random.pick({1, 1, 1, 2}))
                    : generate_slides(random, rank, true)};
}

// Returns the extents of x, and leaves each slide's `in` as the extent of the result.
Shape add_output_extents(Random& random, Slides& slides, Attrs& attrs) {
  const bool same = std::ranges::any_of(attrs, [](const Attr& attr) { return attr.text == "SAME"; });
  const Shape extents = each(slides, &Slide::out);
  Shape paddings;
  bool within_stride = true;
  for (Slide& slide : slides) {
    const int64_t extent = slide.out();
    int64_t padding = (slide.in + slide.before + slide.after - slide.span()) % slide.stride;
    if (slide.dilation > slide.stride && random.percent(50)) {
      padding = random.between(padding, slide.dilation - 1);
    }
    if (same) slide.pad_same(extent);
    slide.in = (extent - 1) * slide.stride - slide.before - slide.after + slide.span() + padding;
    within_stride = within_stride && padding < slide.stride;
    paddings.push_back(padding);
  }
  if (within_stride && random.percent(30)) {
    attrs.emplace_back("output_size", each(slides, &Slide::in));
  } else if (std::ranges::max(paddings) > 0) {
    add_list(random, attrs, "output_padding", paddings);
  }
  return extents;
}

CaseSpec generate_convolution(Random& random, size_t rank, bool depthwise, bool transposed,
                              Emphasis emphasis) {
  Layer layer = generate_layer(random, rank, depthwise, transposed, emphasis);
  int64_t batch = generate_batch(random);
  int64_t& x_width = transposed ? layer.group_out : layer.group_in;
  maybe_empty(random, batch, x_width);
  if (x_width == 0) layer.groups = 1;

  CaseSpec spec;
  spec.has_long_sums = emphasis == Emphasis::long_sums;
  add_window_attrs(random, layer.slides, spec.attrs);
  const Shape extents =
      transposed ? add_output_extents(random, layer.slides, spec.attrs) : each(layer.slides, &Slide::in);
  const int64_t channels = layer.groups * x_width;
  if (layer.groups != (depthwise ? std::max<int64_t>(channels, 1) : 1) || random.percent(20)) {
    spec.attrs.emplace_back("groups", layer.groups);
  }
  spec.x = image_shape(batch, channels, extents);
  spec.filter =
      image_shape(layer.groups * layer.group_out, layer.group_in, each(layer.slides, &Slide::kernel));
  spec.bias = {layer.groups * (transposed ? layer.group_in : layer.group_out)};
  if (random.percent(40)) {
    spec.terms = Fill::integers;
    spec.has_exact_sums = true;
  }

  const double in_plane = product(each(layer.slides, &Slide::in));
  const double out_plane = product(each(layer.slides, &Slide::out));
  spec.elements =
      std::max({product({batch, layer.groups, layer.group_in}) * in_plane,
                product({batch, layer.groups, layer.group_out}) * out_plane, product(spec.filter)});
  spec.work = static_cast<double>(batch) * product(spec.filter) * out_plane;
  return spec;
}

void add_activation(Random& random, CaseSpec& spec) {
  // A backend without the pass `activation` has only the identity.
  const auto names = plugin::kActivationNames;
  const std::string activation = names[random.percent(15) ? 0 : random.between(0, names.size() - 1)];
  if (activation != "relu" || random.percent(50)) spec.attrs.emplace_back("activation", activation);
  if (activation == "leaky_relu" || random.percent(10)) {
    spec.attrs.emplace_back("fuse_alpha", random.pick({0.0, 0.01, 0.2, -0.5, 1.5}));
  }
  if (activation != "identity" && !activation.starts_with("relu")) spec.has_exact_sums = false;
}

class Convolution final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis emphasis) const override {
    const bool transposed = find_attr(forward, "output_padding") != nullptr;
    if (find_attr(forward, "activation") == nullptr) {
      const bool depthwise = find_attr(forward, "groups")->default_value == std::string_view("auto");
      return generate_convolution(random, forward.spatial_rank, depthwise, transposed, emphasis);
    }
    const bool depthwise = random.percent(30);
    CaseSpec spec = generate_convolution(random, forward.spatial_rank, depthwise, transposed, emphasis);
    if (depthwise && std::ranges::count(spec.attrs, "groups", &Attr::name) == 0)
      spec.attrs.emplace_back("groups", std::max<int64_t>(spec.x[1], 1));
    add_activation(random, spec);
    return spec;
  }

  Tolerance tolerance(const Case& drawn) const override {
    const std::string activation = attr_of(drawn, "activation").text;
    return {.accuracy = Accuracy::sums,
            .is_convolution = true,
            .has_activation = !activation.empty() && activation != "identity"};
  }
};

}  // namespace

const Family& convolution_family() {
  static const Convolution family;
  return family;
}

}  // namespace kernels::conformance
