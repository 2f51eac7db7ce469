#include "core/graph/examples.hpp"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>

#include "ops/axes.hpp"

namespace kernels::graph {
namespace {

// An example batch is not 1, which would be broadcast to anything. Other extents can be halved eight times.
constexpr int64_t kExampleBatch = 2;
constexpr int64_t kExampleExtent = 256;
// These bound the time that refusing a node takes.
constexpr int kMostAttempts = 6000;
constexpr int kMostCorrections = 8;
constexpr int64_t kLargestGuess = int64_t{1} << 16;

using Shapes = std::vector<Shape>;

// What an op says of some shapes.
struct Trial {
  Shapes shapes;
  std::string check = {};  // tells the check that failed from the op's others; empty if the call is right
  int64_t excess = 0;      // of what is expected over an extent that is known, if that is the fault
};

// A message without the numbers in it, apart from those of axes.
std::string without_numbers(std::string_view message) {
  std::string words;
  for (const unsigned char letter : message.substr(0, message.find(". "))) {
    if (std::isalpha(letter) != 0 || (std::isdigit(letter) != 0 && words.ends_with("axis")))
      words += static_cast<char>(letter);
  }
  return words;
}

// An op makes its checks in a fixed order. So a change of the shapes that reaches a check which has not
// failed before is probably a step forward, and the search goes on from there.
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
    if (!attempt(examples_).check.empty()) {
      // What binding refuses has nothing to do with extents.
      ops::bind(op_, views(examples_), raw_attrs(attrs_));
      if (unknown_.empty()) throw *refusal_;
      if (!search()) {
        fail(refusal_->status(), refusal_->what(),
             " (unknown extents are shown as examples, and no others that were tried fit either)");
      }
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

  // An input's unknown extents take what the op says that it expects of them.
  Trial attempt(Shapes shapes, int corrections = kMostCorrections) {
    ++attempts_;
    try {
      for (const Shape& shape : shapes) ops::checked_multiply(ops::checked_product(shape), sizeof(double));
      call_ = infer_call(op_, views(shapes), attrs_, wanted_);
      found_ = shapes;
      return {std::move(shapes)};
    } catch (const Error& error) {
      if (error.status() == KERNELS_OUT_OF_MEMORY) throw;
      if (!refusal_) refusal_ = error;
      Trial trial{shapes, "refused " + without_numbers(error.what())};
      const auto* mismatch = dynamic_cast<const ops::ShapeMismatch*>(&error);
      if (mismatch == nullptr || mismatch->expected.size() != shapes[mismatch->input].size()) return trial;
      Shape& shape = shapes[mismatch->input];
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (inputs_[mismatch->input]->extents[axis] == kUnknown) {
          shape[axis] = mismatch->expected[axis];
        } else if (shape[axis] != mismatch->expected[axis]) {
          return {std::move(trial.shapes), cat(trial.check, axis), mismatch->expected[axis] - shape[axis]};
        }
      }
      return corrections > 0 && shapes != trial.shapes ? attempt(std::move(shapes), corrections - 1) : trial;
    }
  }

  // Starts from the examples, from extents like those of each input, and from extents of 1.
  bool search() {
    const std::set<int64_t> numbers = likely_numbers();
    numbers_.assign(numbers.rbegin(), numbers.rend());
    Shapes ones = examples_;
    for (const auto [input, axis] : unknown_) ones[input][axis] = 1;
    std::vector<Shapes> starts{examples_};
    for (size_t i = 0; i < inputs_.size(); ++i) starts.push_back(extents_like(i));
    starts.push_back(ones);
    for (size_t i = 0; i < inputs_.size(); ++i) starts.emplace_back(examples_)[i] = ones[i];
    const auto is_right = [&](const Shapes& start) { return attempt(start).check.empty(); };
    std::set<Shapes> tried;
    return std::ranges::any_of(starts, is_right) || std::ranges::any_of(starts, [&](const Shapes& start) {
             checks_.clear();
             // From extents of 1, the smallest numbers are tried first.
             if (start == ones) std::ranges::sort(numbers_);
             return tried.insert(start).second && explore(attempt(start));
           });
  }

  // Changes one unknown extent at a time, and then all of them.
  bool explore(const Trial& trial) {
    if (trial.check.empty()) return true;
    if (attempts_ > kMostAttempts || !checks_.insert(trial.check).second) return false;
    if (trial.excess != 0 && std::ranges::any_of(unknown_, [&](Place place) { return bisect(trial, place); }))
      return true;
    for (auto number = numbers_.begin(); number != numbers_.end() && attempts_ <= kMostAttempts; ++number) {
      Shapes all = trial.shapes;
      for (const Place place : unknown_) {
        all[place.input][place.axis] = *number;
        if (explore(attempt_with(trial, place, *number))) return true;
      }
      if (explore(attempt(all))) return true;
    }
    return false;
  }

  Trial attempt_with(const Trial& trial, Place place, int64_t extent) {
    Shapes shapes = trial.shapes;
    shapes[place.input][place.axis] = extent;
    return attempt(std::move(shapes));
  }

  // Looks for the extent at which the op expects what a known extent is, if the expectation follows it.
  bool bisect(const Trial& trial, Place place) {
    const int64_t own = trial.shapes[place.input][place.axis];
    const Trial larger = attempt_with(trial, place, 2 * own + kExampleExtent);
    if (explore(larger)) return true;
    const Trial smaller = attempt_with(trial, place, 1);
    if (explore(smaller)) return true;
    const auto slope = [&](const Trial& other) {
      return other.check == trial.check ? other.excess - trial.excess : 0;
    };
    if (slope(larger) == 0 && slope(smaller) == 0) return false;
    const bool rises = slope(larger) > 0 || slope(smaller) < 0, must_grow = rises == (trial.excess < 0);
    for (int64_t low = must_grow ? own + 1 : 1, high = must_grow ? kLargestGuess : own - 1; low <= high;) {
      const int64_t middle = low + (high - low) / 2;
      const Trial next = attempt_with(trial, place, middle);
      if (explore(next)) return true;
      // Where another check fails, the extent has gone too far.
      const bool is_short = next.check == trial.check && (next.excess < 0) == (trial.excess < 0);
      if (is_short == must_grow) {
        low = middle + 1;
      } else {
        high = middle - 1;
      }
    }
    return false;
  }

  // Each unknown extent copies the one that it would be broadcast with: a known one, or else that of `model`.
  Shapes extents_like(size_t model) const {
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
    return shapes;
  }

  // The numbers that extents tend to be bound to: known extents, attributes, and their products and
  // quotients.
  std::set<int64_t> likely_numbers() const {
    constexpr int64_t kManyFactors = 5040, kLargest = KERNELS_MAX_EXTENT;
    std::set<int64_t> known{1}, given{1}, numbers{2, kManyFactors, kLargestGuess};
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

  // An operand's known extent is that of the result too, unless it is 1.
  bool is_broadcast_to_known(size_t from_last) const {
    return op_.graph.is_program && call_.programs.main.inputs(KERNELS_INSTRUCTION_CHANNEL) == 0 &&
           std::ranges::any_of(inputs_, [&](const Edge* input) {
             return input != nullptr && from_last < input->rank() && input->extents.rbegin()[from_last] > 1;
           });
  }

  std::optional<Edge> output(const ops::Call& given, size_t index) const {
    if (!call_.outputs[index]) return {};
    const Shape shape = call_.as_written(op_.outputs[index], call_.output(index).shape);
    Edge edge{call_.output(index).dtype, shape, shape};
    if (unknown_.empty()) return edge;
    const ops::AxisRules rules = ops::axis_rules(given, call_, index);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!is_known(rules[axis], shape[axis]) && !is_broadcast_to_known(shape.size() - 1 - axis))
        edge.extents[axis] = kUnknown;
    }
    return edge;
  }

  const ops::Op& op_;
  const std::vector<const Edge*>& inputs_;
  const Attrs& attrs_;
  uint32_t wanted_;
  Shapes examples_, found_;
  std::vector<Place> unknown_;
  std::vector<int64_t> numbers_;
  std::set<std::string> checks_;  // that have failed since the last start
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
