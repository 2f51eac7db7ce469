// Every backend shares the code that resolves padding, shapes and axis order, so agreement between backends
// says nothing about it. These tests transcribe the formulas of docs/use/operators.md instead, and share
// nothing with it.
#include <algorithm>
#include <cmath>
#include <numeric>
#include "operators/support.hpp"

namespace kernels::tests {
namespace {

constexpr int kRounds = 400;

// Every index of a shape, in row-major order.
std::vector<Shape> indices(const Shape& shape) {
  std::vector<Shape> all{{}};
  for (const int64_t extent : shape) {
    std::vector<Shape> longer;
    for (const Shape& prefix : all) {
      for (int64_t i = 0; i < extent; ++i) longer.emplace_back(prefix).push_back(i);
    }
    all = longer;
  }
  return all;
}

// -1 outside the shape.
int64_t flat(const Shape& shape, const Shape& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= shape[axis]) return -1;
    position = position * shape[axis] + index[axis];
  }
  return position;
}

Shape join(Shape head, const Shape& tail) {
  for (const int64_t value : tail) head.push_back(value);
  return head;
}

Numbers zeros(const Shape& shape) { return Array(DType::float64, shape).numbers(); }

Array to_channels_last(const Array& array) {
  const auto moved = [](Shape index) {
    std::rotate(index.begin() + 1, index.begin() + 2, index.end());
    return index;
  };
  const Numbers from = array.numbers();
  Numbers to(from.size());
  for (const Shape& index : indices(array.shape)) {
    to[flat(moved(array.shape), moved(index))] = from[flat(array.shape, index)];
  }
  return {array.dtype, moved(array.shape), to};
}

// Checks the call under both data formats. The first input and the outputs are images.
void expect(const std::string& op, Arrays inputs, Attrs attrs, Arrays expected) {
  for (int format = 0; format < 2; ++format) {
    const Arrays results = Target().call(op, inputs, attrs);
    for (size_t i = 0; i < expected.size(); ++i) {
      REQUIRE(results[i].shape == expected[i].shape);
      REQUIRE(results[i].numbers() == expected[i].numbers());
      expected[i] = to_channels_last(expected[i]);
    }
    inputs[0] = to_channels_last(inputs[0]);
    attrs.emplace_back("data_format", inputs[0].shape.size() == 4 ? "nhwc" : "NDHWC");
  }
}

// The symbols of the operators page, with one entry for each spatial axis.
struct Symbols {
  size_t n;
  Shape in, k, s, d, span, before, after;
  Attrs attrs;

  Symbols(Random& random, size_t rank, bool narrow_padding, bool explicit_only = false) : n(rank) {
    const std::string algorithm =
        explicit_only ? "EXPLICIT" : random.pick({"EXPLICIT", "EXPLICIT", "EXPLICIT", "SAME", "VALID"});
    const bool symmetric = random.percent(30);
    Shape paddings;
    for (size_t i = 0; i < n; ++i) {
      in.push_back(random.between(1, n == 2 ? 8 : 5));
      k.push_back(random.between(1, 3));
      s.push_back(random.between(1, 3));
      d.push_back(random.pick({1, 1, 2, 3}));
      span.push_back(d[i] * (k[i] - 1) + 1);
      before.push_back(random.between(0, narrow_padding ? span[i] - 1 : 3));
      after.push_back(symmetric ? before[i] : random.between(0, narrow_padding ? span[i] - 1 : 3));
      paddings = join(paddings, symmetric ? Shape{before[i]} : Shape{before[i], after[i]});
      if (algorithm == "EXPLICIT") continue;
      const int64_t total =
          algorithm == "VALID"
              ? 0
              : std::max<int64_t>(((in[i] + s[i] - 1) / s[i] - 1) * s[i] + span[i] - in[i], 0);
      before[i] = total / 2;
      after[i] = total - before[i];
    }
    attrs = {{"strides", s}, {"dilations", d}, {"paddings", paddings}, {"padding_algorithm", algorithm}};
  }

  Shape out(bool ceil_mode = false) const {
    Shape extents;
    for (size_t i = 0; i < n; ++i) {
      const double steps =
          static_cast<double>(in[i] + before[i] + after[i] - span[i]) / static_cast<double>(s[i]);
      extents.push_back(static_cast<int64_t>(ceil_mode ? std::ceil(steps) : std::floor(steps)) + 1);
      if (ceil_mode && (extents[i] - 1) * s[i] >= in[i] + before[i]) --extents[i];
    }
    return extents;
  }

  Shape position(const Shape& o, const Shape& t) const {
    Shape at;
    for (size_t i = 0; i < n; ++i) at.push_back(o[i] * s[i] - before[i] + t[i] * d[i]);
    return at;
  }
};

// True if there is no output, which must then be an error.
bool expect_error_if_empty(const Shape& out, const std::string& op, const Arrays& inputs,
                           const Attrs& attrs) {
  if (std::ranges::min(out) >= 1) return false;
  refusal([&] { Target().call(op, inputs, attrs); });
  return true;
}

Shape transposed_extents(Random& random, const Symbols& w, Attrs& attrs) {
  const bool sized = random.percent(40);
  Shape extra;
  Shape out;
  for (size_t i = 0; i < w.n; ++i) {
    extra.push_back(random.between(0, (sized ? w.s[i] : std::max(w.s[i], w.d[i])) - 1));
    out.push_back((w.in[i] - 1) * w.s[i] - w.before[i] - w.after[i] + w.span[i] + extra[i]);
  }
  attrs.push_back(sized ? Attr("output_size", out) : Attr("output_padding", extra));
  return out;
}

TEST_CASE("Convolutions follow their formulas") {
  Random random(1);
  for (int round = 0; round < kRounds; ++round) {
    INFO("round " << round);
    const Symbols w(random, random.pick({2, 2, 2, 3}), false);
    const bool transposed = random.percent(50);
    const bool depthwise = w.n == 2 && random.percent(25);
    const std::string op = std::string(depthwise ? "depthwise_" : "") + (w.n == 2 ? "conv2d" : "conv3d") +
                           (transposed ? "_transpose" : "");
    const int64_t groups = random.between(1, 2);
    const int64_t group_in = depthwise ? 1 : random.between(1, 2);
    const int64_t group_out = random.between(1, 3);
    Attrs attrs = depthwise ? w.attrs : w.attrs + Attrs{{"groups", groups}};
    const Shape extents = transposed ? transposed_extents(random, w, attrs) : w.out();
    const Array x = small_integers(random, join({2, groups * group_in}, w.in));
    const Array filter = small_integers(
        random,
        join(transposed ? Shape{groups * group_in, group_out} : Shape{groups * group_out, group_in}, w.k));
    const Array bias = small_integers(random, {groups * group_out});
    if (expect_error_if_empty(extents, op, {x, filter, bias}, attrs)) continue;

    const Shape shape = join({2, groups * group_out}, extents);
    const Numbers xs = x.numbers();
    const Numbers weights = filter.numbers();
    Numbers out;
    for (const Shape& index : indices(shape)) out.push_back(bias.numbers()[index[1]]);
    const std::vector<Shape> taps = indices(w.k);
    for (const Shape& index : indices({2, groups, group_in, group_out})) {
      const int64_t c = index[1] * group_in + index[2];
      const int64_t co = index[1] * group_out + index[3];
      for (const Shape& o : indices(transposed ? w.in : extents)) {
        for (const Shape& t : taps) {
          const int64_t from = flat(x.shape, join({index[0], c}, transposed ? o : w.position(o, t)));
          const int64_t to = flat(shape, join({index[0], co}, transposed ? w.position(o, t) : o));
          const int64_t weight =
              flat(filter.shape, join(transposed ? Shape{c, index[3]} : Shape{co, index[2]}, t));
          if (from >= 0 && to >= 0) out[to] += xs[from] * weights[weight];
        }
      }
    }
    expect(op, {x, filter, bias}, attrs, {{DType::float64, shape, out}});
  }
}

// The taps of one output, in scan order, without those past the declared padding.
std::vector<Shape> window_of(const Symbols& w, bool sliding, const Shape& extents, const Shape& o) {
  std::vector<Shape> taps;
  for (const Shape& t : indices(sliding ? w.k : w.in)) {
    const Shape at = sliding ? w.position(o, t) : t;
    bool counts = true;
    for (size_t i = 0; i < w.n; ++i) {
      counts = counts &&
               (sliding ? at[i] < w.in[i] + w.after[i]
                        : at[i] >= o[i] * w.in[i] / extents[i] && at[i] * extents[i] < (o[i] + 1) * w.in[i]);
    }
    if (counts) taps.push_back(at);
  }
  return taps;
}

TEST_CASE("Pooling follows its formulas") {
  Random random(2);
  for (int round = 0; round < kRounds; ++round) {
    INFO("round " << round);
    const Symbols w(random, random.pick({2, 2, 2, 3}), true);
    const bool global = random.percent(10);
    const bool adaptive = random.percent(20);
    const bool ceil_mode = random.percent(50);
    const bool exclusive = random.percent(50);
    const Attrs attrs = w.attrs + Attrs{{"kernel_size", w.k},
                                        {"global_pooling", global},
                                        {"adaptive", adaptive},
                                        {"ceil_mode", ceil_mode}};
    const Shape extents = global ? Shape(w.n, 1) : adaptive ? w.k : w.out(ceil_mode);
    const std::string rank = std::to_string(w.n);
    const Array x = small_integers(random, join({1, 2}, w.in));
    if (expect_error_if_empty(extents, "max_pool" + rank + "d_with_index", {x}, attrs)) continue;

    const Numbers xs = x.numbers();
    Numbers maxima;
    Numbers mask;
    Numbers averages;
    for (const int64_t c : {0, 1}) {
      for (const Shape& o : indices(extents)) {
        std::vector<Shape> taps = window_of(w, !global && !adaptive, extents, o);
        const size_t padded_count = taps.size();
        std::erase_if(taps, [&](const Shape& at) { return flat(w.in, at) < 0; });
        Numbers values;
        for (const Shape& at : taps) values.push_back(xs[flat(x.shape, join({0, c}, at))]);
        const auto winner = std::ranges::max_element(values);
        maxima.push_back(taps.empty() ? -HUGE_VAL : *winner);
        mask.push_back(taps.empty() ? -1 : static_cast<double>(flat(w.in, taps[winner - values.begin()])));
        const auto count = static_cast<double>(exclusive ? taps.size() : padded_count);
        averages.push_back(taps.empty() ? 0 : std::accumulate(values.begin(), values.end(), 0.0) / count);
      }
    }
    const Shape shape = join({1, 2}, extents);
    expect("max_pool" + rank + "d_with_index", {x}, attrs,
           {{DType::float64, shape, maxima}, {DType::int32, shape, mask}});
    expect("pool" + rank + "d", {x}, attrs + Attrs{{"pooling_type", "max"}},
           {{DType::float64, shape, maxima}});
    expect("pool" + rank + "d", {x}, attrs + Attrs{{"pooling_type", "avg"}, {"exclusive", exclusive}},
           {{DType::float64, shape, averages}});
  }
}

TEST_CASE("unfold and fold follow their formulas") {
  Random random(3);
  for (int round = 0; round < kRounds; ++round) {
    INFO("round " << round);
    const Symbols w(random, 2, false, true);
    const Attrs attrs{{"kernel_sizes", w.k},
                      {"strides", w.s},
                      {"dilations", w.d},
                      {"paddings", w.before == w.after ? w.before : join(w.before, w.after)}};
    const Array x = small_integers(random, join({2, 2}, w.in));
    if (expect_error_if_empty(w.out(), "unfold", {x}, attrs)) continue;

    const Array columns = small_integers(random, {2, 2 * w.k[0] * w.k[1], w.out()[0] * w.out()[1]});
    const Numbers xs = x.numbers();
    const Numbers entries = columns.numbers();
    Numbers unfolded;
    Numbers folded = zeros(x.shape);
    for (const Shape& i : indices(join(join({2, 2}, w.k), w.out()))) {
      const int64_t at = flat(x.shape, join({i[0], i[1]}, w.position({i[4], i[5]}, {i[2], i[3]})));
      if (at >= 0) folded[at] += entries[unfolded.size()];
      unfolded.push_back(at < 0 ? 0 : xs[at]);
    }
    const Array result = Target().call("unfold", {x}, attrs)[0];
    REQUIRE(result.shape == columns.shape);
    REQUIRE(result.numbers() == unfolded);
    REQUIRE(Target().values("fold", {columns}, attrs + Attrs{{"output_sizes", w.in}}) == folded);
  }
}

// list(range(extent))[start:end:step], by the definition in Python's language reference.
Numbers python_slice(int64_t extent, int64_t start, int64_t end, int64_t step) {
  const auto bound = [&](int64_t i) {
    return std::clamp<int64_t>(i < 0 ? i + extent : i, step > 0 ? 0 : -1, step > 0 ? extent : extent - 1);
  };
  Numbers picked;
  for (int64_t distance = 0; distance < (bound(end) - bound(start)) * (step > 0 ? 1 : -1); ++distance) {
    if (distance % step == 0) {
      picked.push_back(static_cast<double>(bound(start) + (step > 0 ? distance : -distance)));
    }
  }
  return picked;
}

TEST_CASE("Slices follow Python's rules") {
  const Shape bounds{INT64_MIN, -6, -5, -4, -2, -1, 0, 1, 3, 4, 5, INT64_MAX};
  const Shape steps{INT64_MIN, -5, -2, -1, 1, 2, 3, INT64_MAX};
  for (const Shape& choice : indices({3, std::ssize(bounds), std::ssize(bounds), std::ssize(steps)})) {
    const int64_t extent = choice[0] * choice[0];
    const int64_t start = bounds[choice[1]];
    const int64_t end = bounds[choice[2]];
    const int64_t step = steps[choice[3]];
    INFO("range(" << extent << ")[" << start << ':' << end << ':' << step << ']');
    const Array x(DType::float64, {1, extent}, python_slice(extent, 0, extent, 1));
    const Attrs attrs{
        {"axes", {choice[3] % 2 == 0 ? 1 : -1}}, {"starts", {start}}, {"ends", {end}}, {"strides", {step}}};
    const Array out = Target().call("strided_slice", {x}, attrs)[0];
    REQUIRE(out.numbers() == python_slice(extent, start, end, step));

    Numbers gradient = zeros(x.shape);
    for (const double picked : out.numbers()) gradient[static_cast<size_t>(picked)] = picked;
    REQUIRE(Target().values("strided_slice_grad", {x, out}, attrs) == gradient);
  }
}

}  // namespace
}  // namespace kernels::tests
