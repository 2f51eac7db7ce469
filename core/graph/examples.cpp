#include "core/graph/examples.hpp"

#include <algorithm>
#include <numeric>
#include <set>

#include "ops/axes.hpp"

namespace kernels::graph {
namespace {

// An example batch is not 1, which would be broadcast to anything. Other extents can be halved eight times.
constexpr int64_t kExampleBatch = 2;
constexpr int64_t kExampleExtent = 256;
// These bound the time that refusing a node takes.
constexpr int kMostAttempts = 3000;
constexpr int kMostCorrections = 8;

using Shapes = std::vector<Shape>;

class Search {
 public:
  Search(const ops::Op& op, const std::vector<const Edge*>& inputs, const Attrs& attrs, uint32_t wanted)
      : op_(op), inputs_(inputs), attrs_(attrs), wanted_(wanted) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      examples_.push_back(inputs[i] != nullptr ? inputs[i]->example : Shape());
      for (size_t axis = 0; axis < examples_[i].size(); ++axis) {
        if (inputs[i]->extents[axis] == kUnknown) unknown_.push_back({i, axis});
      }
    }
  }

  Example run() && {
    if (!attempt(examples_)) {
      // What binding refuses has nothing to do with extents.
      ops::bind(op_, views(examples_), raw_attrs(attrs_));
      if (unknown_.empty() || !(try_extents_of_others() || try_numbers()))
        fail(refusal_->status(), refusal_->what(),
             unknown_.empty()
                 ? ""
                 : " (unknown extents are shown as examples, and no others that were tried fit either)");
    }
    Example example;
    const ops::Call given = unknown_.empty() ? ops::Call() : ops::bind(op_, views(found_), raw_attrs(attrs_));
    for (size_t i = 0; i < call_.outputs.size(); ++i) example.outputs.push_back(output(given, i));
    example.call = std::make_shared<const ops::Call>(std::move(call_));
    return example;
  }

 private:
  struct Place {
    size_t input;
    size_t axis;
  };

  std::vector<MaybeValue> views(const Shapes& shapes) const {
    std::vector<MaybeValue> views(shapes.size());
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (inputs_[i] != nullptr) views[i] = Value{inputs_[i]->dtype, shapes[i], dense_strides(shapes[i]), i};
    }
    return views;
  }

  bool attempt(Shapes shapes, int corrections = kMostCorrections) {
    if (++attempts_ > kMostAttempts) return false;
    try {
      for (const Shape& shape : shapes) ops::checked_multiply(ops::checked_product(shape), sizeof(double));
      call_ = infer_call(op_, views(shapes), attrs_, wanted_);
      found_ = std::move(shapes);
      return true;
    } catch (const Error& error) {
      if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
      if (!refusal_) refusal_ = error;
      const auto* mismatch = dynamic_cast<const ops::ShapeMismatch*>(&error);
      return mismatch != nullptr && corrections > 0 && correct(shapes, *mismatch) &&
             attempt(shapes, corrections - 1);
    }
  }

  // An input's unknown extents take what is expected of them. For a known one, the same axis of the other
  // inputs moves in proportion, since the expectation probably follows from that.
  bool correct(Shapes& shapes, const ops::ShapeMismatch& mismatch) const {
    const Shapes before = shapes;
    const Shape &actual = before[mismatch.input], &expected = mismatch.expected;
    for (const auto [input, axis] : unknown_) {
      if (actual.size() != expected.size() || axis >= actual.size()) continue;
      int64_t& extent = shapes[input][axis];
      if (input == mismatch.input) {
        extent = expected[axis];
      } else if (inputs_[mismatch.input]->extents[axis] != kUnknown && expected[axis] > 0) {
        const double step = std::max(1.0, static_cast<double>(extent) / static_cast<double>(expected[axis]));
        extent = static_cast<int64_t>(std::clamp(
            static_cast<double>(extent) + step * static_cast<double>(actual[axis] - expected[axis]), 1.0,
            0x1p40));
      }
    }
    return shapes != before;
  }

  // Each unknown extent copies the one that it would be broadcast with: a known one, or else that of one
  // input.
  bool try_extents_of_others() {
    for (size_t model = 0; model < inputs_.size(); ++model) {
      Shapes shapes = examples_;
      for (const auto [input, axis] : unknown_) {
        const size_t from_last = shapes[input].size() - 1 - axis;
        if (from_last < examples_[model].size()) shapes[input][axis] = examples_[model].rbegin()[from_last];
        for (const Edge* other : inputs_) {
          const int64_t known =
              other != nullptr && from_last < other->rank() ? other->extents.rbegin()[from_last] : kUnknown;
          if (known != kUnknown && known != 1) shapes[input][axis] = known;
        }
      }
      if (inputs_[model] != nullptr && attempt(shapes)) return true;
    }
    return false;
  }

  // The numbers that extents tend to be bound to: known extents, attributes, and their products and
  // quotients.
  std::set<int64_t> likely_numbers() const {
    constexpr int64_t kManyFactors = 5040, kLarge = int64_t{1} << 16, kLargest = KERNELS_MAX_EXTENT;
    std::set<int64_t> known{1}, given{1}, numbers{2, kManyFactors, kLarge};
    const auto times = [&](int64_t a, int64_t b) { return a > 0 && b > 0 && a <= kLargest / b ? a * b : a; };
    for (const Edge* input : inputs_) {
      if (input == nullptr) continue;
      known.insert(input->extents.begin(), input->extents.end());
      known.insert(std::accumulate(input->extents.begin(), input->extents.end(), int64_t{1}, times));
    }
    for (const Attr& attr : attrs_) {
      const std::span list =
          attr.kind == KERNELS_ATTR_INTS
              ? std::span(attr.ints).first(std::min<size_t>(attr.ints.size(), KERNELS_MAX_RANK))
              : std::span(&attr.integer, 1);
      int64_t sum = 0, product = 1;
      for (const int64_t entry : list) {
        given.insert({entry, times(entry, entry)});
        sum += std::clamp<int64_t>(entry, 0, kLargest);
        product = times(product, entry);
      }
      given.insert({sum, product});
    }
    for (const int64_t extent : known) {
      for (const int64_t number : given)
        numbers.insert({times(extent, number), extent > 0 ? number / extent : 1});
    }
    std::erase_if(numbers, [&](int64_t number) { return number < 1 || number > kLargest; });
    return numbers;
  }

  // Gives a number to all unknown extents, or to one of them while the others keep their examples or
  // become 1.
  bool try_numbers() {
    const auto all = [&](int64_t number) {
      Shapes shapes = examples_;
      for (const auto [input, axis] : unknown_) shapes[input][axis] = number;
      return shapes;
    };
    const std::set<int64_t> numbers = likely_numbers();
    for (const Shapes& others : {examples_, all(1)}) {
      for (auto number = numbers.rbegin(); number != numbers.rend() && attempts_ < kMostAttempts; ++number) {
        for (const auto [input, axis] : unknown_) {
          Shapes shapes = others;
          shapes[input][axis] = *number;
          if (attempt(shapes)) return true;
        }
        if (attempt(all(*number))) return true;
      }
    }
    return false;
  }

  bool is_known(const KernelsAxisRule& rule, int64_t extent) const {
    return std::ranges::none_of(unknown_, [&](Place place) {
      // An unknown extent whose example is 1 may be broadcast here, and larger in a run.
      const bool is_followed =
          (std::cmp_equal(rule.input, place.input) && std::cmp_equal(rule.axis, place.axis)) ||
          (extent == 1 && found_[place.input][place.axis] == 1);
      return (rule.scale != 0 && is_followed) ||
             (rule.held_inputs >> place.input & rule.held_axes >> place.axis & 1U) != 0;
    });
  }

  std::optional<Edge> output(const ops::Call& given, size_t index) const {
    if (!call_.outputs[index]) return {};
    const Shape shape = call_.as_written(op_.outputs[index], call_.output(index).shape);
    Edge edge{call_.output(index).dtype, shape, shape};
    if (unknown_.empty()) return edge;
    const ops::AxisRules rules = ops::axis_rules(given, call_, index);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_known(rules[axis], shape[axis])) edge.extents[axis] = kUnknown;
    }
    return edge;
  }

  const ops::Op& op_;
  const std::vector<const Edge*>& inputs_;
  const Attrs& attrs_;
  uint32_t wanted_;
  Shapes examples_, found_;
  std::vector<Place> unknown_;
  int attempts_ = 0;
  std::optional<Error> refusal_;  // the first
  ops::Call call_;
};

}  // namespace

Shape example_extents(Shape extents) {
  // Many unknown axes get smaller examples, so that their product stays far from overflowing.
  const int64_t usual = std::ranges::count(extents, kUnknown) > 5 ? kExampleBatch : kExampleExtent;
  for (int64_t& extent : extents) {
    if (extent == kUnknown) extent = &extent == extents.data() ? kExampleBatch : usual;
  }
  return extents;
}

Example find_example(const ops::Op& op, const std::vector<const Edge*>& inputs, const Attrs& attrs,
                     uint32_t wanted) {
  return Search(op, inputs, attrs, wanted).run();
}

}  // namespace kernels::graph
