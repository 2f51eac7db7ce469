#include "conformance/network_generator.hpp"

#include <algorithm>
#include <cmath>

namespace kernels::conformance {
namespace {

using Item = DrawnNetwork::Item;

// The reference is slow, so no value is larger than this.
constexpr size_t kMostElements = 60000;

Shape as_written(const DrawnNetwork& network, Shape shape) {
  if (network.channels_last) std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  return shape;
}

Array uniform(DType dtype, const Shape& shape, double low, double high, Random& random) {
  std::vector<double> numbers(Array(dtype, shape).count());
  for (double& number : numbers) number = low + (high - low) * random.unit();
  return {dtype, shape, numbers};
}

Array compute(const Runtime& runtime, const Item& item, std::vector<Array>& values) {
  if (item.op.empty()) return item.constant;
  std::vector<Tensor> inputs;
  inputs.reserve(item.inputs.size());
  for (const int input : item.inputs) inputs.push_back(input < 0 ? Tensor() : values[input].tensor());
  const Tensor result = runtime.op(item.op, "reference")(inputs, item.attrs).at(item.output);
  Array array(result.dtype(), result.shape());
  runtime.copy(result, array.tensor());
  return array;
}

// Grows a network from blocks that real ones are made of. Their results stay near 1 and depend smoothly on
// their inputs, so that one tolerance serves them all.
class Generator {
 public:
  Generator(const Runtime& runtime, const NetworkSpec& spec)
      : runtime_(runtime), spec_(spec), random_(spec.seed) {
    network_.channels_last = random_.percent(20);
    network_.channels = random_.pick<int64_t>({1, 3, 4, 8, 16, 19});
    network_.size = {random_.between(1, 3), random_.between(4, 18), random_.between(3, 10)};
    network_.broadcast_seed = random_.bits();
    network_.items.resize(2);
    values_ = draw_inputs(network_, {.dtype = spec.dtype}, network_.size, random_);
  }

  DrawnNetwork run() && {
    constexpr std::array kBlocks{&Generator::layer,      &Generator::layer,        &Generator::layer,
                                 &Generator::bottleneck, &Generator::activate,     &Generator::combine,
                                 &Generator::combine,    &Generator::normalize,    &Generator::pool,
                                 &Generator::rearrange,  &Generator::rearrange,    &Generator::gate,
                                 &Generator::upsample,   &Generator::differentiate};
    for (int64_t blocks = random_.between(2, 12); blocks > 0; --blocks) {
      const size_t before = values_.size();
      try {
        images_.push_back((this->*kBlocks[random_.between(0, kBlocks.size() - 1)])(
            random_.percent(80) ? images_.back() : any_image()));
      } catch (const Error&) {
        network_.items.resize(before);
        values_.resize(before);
      }
    }
    network_.outputs = {images_.back()};
    while (random_.percent(35))
      network_.outputs.push_back(static_cast<int>(random_.between(0, std::ssize(values_) - 1)));
    return std::move(network_);
  }

 private:
  int add(Item item) {
    values_.push_back(compute(runtime_, item, values_));
    network_.items.push_back(std::move(item));
    if (values_.back().count() == 0 || values_.back().count() > kMostElements)
      throw Error(KERNELS_DECLINED, "empty or too large");
    return static_cast<int>(values_.size() - 1);
  }
  int call(const char* op, std::vector<int> inputs, Attrs attrs = {}, size_t output = 0) {
    return add({op, std::move(inputs), std::move(attrs), output});
  }
  int on_image(const char* op, std::vector<int> inputs, Attrs attrs = {}) {
    attrs.emplace_back("data_format", network_.channels_last ? "NHWC" : "NCHW");
    return call(op, std::move(inputs), std::move(attrs));
  }
  int constant(const Shape& shape, double low = -1, double high = 1, DType dtype = DType::any) {
    return add({.constant = uniform(dtype == DType::any ? spec_.dtype : dtype, shape, low, high, random_)});
  }
  int scalar(double number) { return constant({}, number, number); }
  int any_image() { return images_[random_.between(0, std::ssize(images_) - 1)]; }
  int64_t axis(int64_t in_nchw) const {
    return !network_.channels_last || in_nchw == 0 ? in_nchw : in_nchw == 1 ? 3 : in_nchw - 1;
  }
  int64_t channels(int x) const { return values_[x].shape[axis(1)]; }
  int by_channel(int x, double low, double high) {
    return constant(network_.channels_last ? Shape{channels(x)} : Shape{channels(x), 1, 1}, low, high);
  }

  int convolve(int x, int64_t results, int64_t groups, int64_t kernel, Attrs attrs,
               bool is_transposed = false) {
    const Shape shape = is_transposed ? Shape{channels(x), results / groups, kernel, kernel}
                                      : Shape{results, channels(x) / groups, kernel, kernel};
    const auto is_alike = [&](int filter) {
      return filter < std::ssize(values_) && values_[filter].shape == shape &&
             network_.items[filter].op.empty();
    };
    const auto shared = std::ranges::find_if(filters_, is_alike);
    const int64_t terms = channels(x) / groups * kernel * kernel;
    const double bound = 2 / std::sqrt(static_cast<double>(terms));
    const int filter = shared != filters_.end() && random_.percent(50)
                           ? *shared
                           : filters_.emplace_back(constant(shape, -bound, bound));
    attrs.emplace_back("groups", groups);
    return on_image(is_transposed ? "conv2d_transpose" : "conv2d",
                    {x, filter, random_.percent(50) ? constant({results}) : -1}, attrs);
  }

  Attrs window(int64_t kernel) {
    Attrs attrs{{"strides", random_.pick({1, 1, 1, 2, 3})}, {"dilations", random_.pick({1, 1, 1, 2})}};
    if (random_.percent(60))
      attrs.emplace_back("paddings", kernel / 2);
    else if (random_.percent(40))
      attrs.emplace_back("padding_algorithm", "SAME");
    else
      attrs.push_back({"paddings", {random_.between(0, kernel), random_.between(0, kernel), 0, 1}});
    return attrs;
  }

  int layer(int x) {
    const int64_t kernel = random_.pick({1, 1, 2, 3, 3, 5});
    const int64_t groups = random_.percent(30)                           ? channels(x)
                           : channels(x) % 2 == 0 && random_.percent(15) ? 2
                                                                         : 1;
    const int64_t results =
        groups > 2 || random_.percent(40) ? channels(x) : groups * random_.pick({1, 3, 8, 16, 20});
    x = convolve(x, results, groups, kernel, window(kernel), random_.percent(15));
    if (random_.percent(50)) x = normalize(x);
    if (random_.percent(40)) x = combine(x);
    return random_.percent(60) ? activate(x) : x;
  }

  int bottleneck(int x) {
    const int64_t wide = random_.pick({48, 192, 208, 392}), kernel = random_.pick({3, 5});
    int y = activate(convolve(x, wide, 1, 1, {}));
    y = activate(normalize(
        convolve(y, wide, wide, kernel, {{"paddings", kernel / 2}, {"strides", random_.pick({1, 1, 2})}})));
    y = convolve(random_.percent(40) ? gate(y) : y, channels(x), 1, 1, {});
    return values_[y].shape == values_[x].shape ? call("add", {x, y}) : y;
  }

  int gate(int x) {
    const int mean = random_.percent(50)
                         ? on_image("pool2d", {x}, {{"pooling_type", "avg"}, {"global_pooling", true}})
                         : call("mean", {x}, {{"dims", {axis(2), axis(3)}}, {"keep_dim", true}});
    const int squeezed = call("relu", {convolve(mean, 8, 1, 1, {})});
    return call("multiply", {x, call("sigmoid", {convolve(squeezed, channels(x), 1, 1, {})})});
  }

  int activate(int x) {
    switch (random_.between(0, 8)) {
      case 0:
        return call("multiply", {x, call("sigmoid", {x})});
      case 1:
        return call(
            "multiply",
            {call("multiply",
                  {x, call("add", {call("erf", {call("divide", {x, scalar(std::sqrt(2))})}), scalar(1)})}),
             scalar(0.5)});
      case 2:
        return call("multiply", {call("hardsigmoid", {x}, {{"slope", 1.0 / 6}}), x});
      case 3:
        return call("clip", {x}, {{"min", 0}, {"max", random_.pick({6.0, 0.5})}});
      case 4:
        return on_image("prelu", {x, constant({channels(x)}, 0.1, 0.5)});
      default:
        return call(
            random_.pick({"relu", "relu", "relu6", "tanh", "hardswish", "silu", "gelu", "leaky_relu", "elu"}),
            {x});
    }
  }

  int combine(int x) {
    int other = any_image();
    if (values_[other].shape != values_[x].shape)
      other = channels(x) == network_.channels && random_.percent(60) ? 1
              : random_.percent(70)                                   ? by_channel(x, -1.5, 1.5)
                                                                      : scalar(0.75);
    if (random_.percent(50)) std::swap(x, other);
    return call(random_.pick({"add", "add", "add", "subtract", "multiply", "maximum"}), {x, other});
  }

  int normalize(int x) {
    const DType dtype = size_of(spec_.dtype) == 2 ? DType::float32 : spec_.dtype;
    const auto vector = [&](double low, double high) { return constant({channels(x)}, low, high, dtype); };
    switch (random_.between(0, 11)) {
      case 0:
        return on_image("batch_norm", {x, -1, -1, vector(0.5, 1), vector(-1, 1)}, {{"epsilon", 0.25}});
      case 1:
        return on_image("instance_norm", {x, vector(0.5, 1)}, {{"epsilon", 0.25}});
      case 2:
        return call("softmax", {x}, {{"axis", random_.between(0, 3)}});
      case 3: {
        const Attrs last{{"dims", -1}, {"keep_dim", true}};
        const int centred = call("subtract", {x, call("mean", {x}, last)});
        const int deviation = call(
            "sqrt",
            {call("add", {call("mean", {call("pow", {centred}, {{"factor", 2}})}, last), scalar(0.25)})});
        return call("add", {call("multiply", {call("divide", {centred, deviation}), by_channel(x, 0.5, 1)}),
                            by_channel(x, -1, 1)});
      }
      default:
        return on_image("batch_norm", {x, vector(-1, 1), vector(0.5, 2), vector(-1.5, 1.5), vector(-1, 1)},
                        {{"is_test", true}});
    }
  }

  int pool(int x) {
    const int64_t kernel = random_.between(2, 4);
    return on_image("pool2d", {x},
                    {{"pooling_type", random_.pick({"max", "avg"})},
                     {"kernel_size", kernel},
                     {"strides", random_.between(1, 3)},
                     {"paddings", random_.between(0, kernel / 2)},
                     {"ceil_mode", random_.percent(40)},
                     {"exclusive", random_.percent(50)},
                     {"adaptive", random_.percent(10)}});
  }

  // Doubling is folded into a 3x3, whose joined taps meet an infinity once and not twice. That may spare a
  // NaN.
  int upsample(int x) {
    x = on_image(random_.pick({"nearest_interp", "nearest_interp", "bilinear_interp"}), {x},
                 {{"scale", spec_.has_non_finite ? 3.0 : 2.0}, {"align_corners", false}});
    return random_.percent(70) ? convolve(x, random_.pick({3, 8}), 1, 3, {{"paddings", 1}}) : x;
  }

  int rearrange(int x) {
    const int64_t along = random_.percent(70) ? axis(1) : random_.between(0, 3);
    switch (random_.between(0, 6)) {
      case 0:
        return call("split", {x}, {{"sections", {1, -1}}, {"axis", along}}, random_.between(0, 1));
      case 1:
        return call("strided_slice", {x},
                    {{"axes", along},
                     {"starts", random_.pick({1, -1})},
                     {"ends", random_.pick({-99, 99})},
                     {"strides", random_.pick({1, 2, -1})}});
      case 2:
        return call("transpose", {x},
                    {{"axis", network_.channels_last ? Shape{0, 2, 1, 3} : Shape{0, 1, 3, 2}}});
      case 3:
        return call("reshape", {x},
                    {{"shape",
                      network_.channels_last ? Shape{0, -1, 1, channels(x)} : Shape{0, channels(x), -1, 1}}});
      case 4:
        return on_image("pad3d", {x},
                        {{"paddings", {1, 0, random_.between(0, 2), 0}},
                         {"mode", random_.pick({"constant", "replicate"})}});
      default: {
        const int other = any_image();
        return call("concat",
                    {random_.percent(50) ? x : activate(x),
                     values_[other].shape == values_[x].shape ? other : x, activate(x)},
                    {{"axis", along}});
      }
    }
  }

  int differentiate(int x) {
    if (random_.percent(50)) return call("tanh_grad", {call("tanh", {x}), combine(x)});
    const int filter = constant({4, channels(x), 3, 3}, -0.3, 0.3);
    const int grad =
        on_image("conv2d_grad", {x, filter, activate(on_image("conv2d", {x, filter}, {{"strides", 2}}))},
                 {{"strides", 2}});
    return random_.percent(50) ? grad : centre(random_.percent(50) ? grad : combine(grad));
  }

  // As a norm's gradient does, it takes a sum over all axes but the second, and maps each element by it.
  int centre(int x) {
    const int sums = call("elementwise", {x, combine(x)}, {{"program", "sum0 = x0 * x1 / 4096"}}, 1);
    return call("subtract", {x, call("reshape", {call("tanh", {sums})}, {{"shape", {-1, 1, 1}}})});
  }

  const Runtime& runtime_;
  NetworkSpec spec_;
  Random random_;
  DrawnNetwork network_;
  std::vector<Array> values_;
  std::vector<int> images_{0};  // the blocks' results
  std::vector<int> filters_;
};

}  // namespace

DrawnNetwork draw_network(const Runtime& runtime, const NetworkSpec& spec) {
  return Generator(runtime, spec).run();
}

std::vector<Array> draw_inputs(const DrawnNetwork& network, const NetworkSpec& spec, const Shape& size,
                               Random& random) {
  const Shape image{size[0], network.channels, size[1], size[2]};
  Shape other = image;
  Random axes(network.broadcast_seed + size[1]);
  for (const size_t axis : {0, 2, 3})
    other[axis] = axes.percent(50) ? 1 : image[axis] == 1 && axes.percent(50) ? 2 : image[axis];
  std::vector<Array> inputs;
  for (const Shape& shape : {image, other}) {
    std::vector<double> numbers = uniform(spec.dtype, shape, -1.5, 1.5, random).numbers();
    if (spec.has_non_finite && !numbers.empty() && inputs.empty())
      numbers[random.between(0, std::ssize(numbers) - 1)] = random.pick({kNaN, kInfinity, -kInfinity});
    inputs.emplace_back(spec.dtype, as_written(network, shape), numbers);
  }
  return inputs;
}

std::vector<Array> evaluate(const Runtime& runtime, const DrawnNetwork& network,
                            const std::vector<Array>& inputs) {
  std::vector<bool> is_needed(network.items.size());
  for (const int output : network.outputs) is_needed[output] = true;
  for (size_t i = is_needed.size(); i-- > 0;) {
    for (const int input : network.items[i].inputs) {
      if (is_needed[i] && input >= 0) is_needed[input] = true;
    }
  }
  std::vector<Array> values = inputs;
  for (size_t i = inputs.size(); i < is_needed.size(); ++i)
    values.push_back(is_needed[i] ? compute(runtime, network.items[i], values) : Array());
  return values;
}

}  // namespace kernels::conformance
