// The strided slices.
#include <algorithm>
#include <limits>
#include "conformance/family.hpp"

namespace kernels::conformance {
namespace {

struct SliceRange {
  int64_t start;
  int64_t end;
  int64_t step;
};

constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
constexpr int64_t kSmallest = std::numeric_limits<int64_t>::min();

SliceRange generate_range(Random& random, int64_t extent) {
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

class Slice final : public Family {
 public:
  CaseSpec generate(Random& random, const KernelsSchema& forward, Emphasis /*emphasis*/) const override {
    CaseSpec spec;
    spec.has_data_format = false;
    spec.x = generate_any_shape(random);
    spec.elements = product(spec.x);

    Shape axes;
    Shape starts;
    Shape ends;
    Shape steps;
    Shape decreased;
    const int64_t rank = std::ssize(spec.x);
    for (int64_t axis = 0; axis < rank; ++axis) {
      if (random.percent(50)) continue;
      SliceRange range = generate_range(random, spec.x[axis]);
      if (find_attr(forward, "decrease_axis") != nullptr && spec.x[axis] > 0 && random.percent(20)) {
        const int64_t kept = random.between(0, spec.x[axis] - 1);
        range = {kept, kept + 1, 1};
        decreased.push_back(axis);
      }
      const int64_t place = random.between(0, std::ssize(axes));
      axes.insert(axes.begin() + place, random.percent(20) ? axis - rank : axis);
      starts.insert(starts.begin() + place, range.start);
      ends.insert(ends.begin() + place, range.end);
      steps.insert(steps.begin() + place, range.step);
    }
    spec.attrs = {{"axes", axes}, {"starts", starts}, {"ends", ends}, {"strides", steps}};
    if (!decreased.empty()) spec.attrs.emplace_back("decrease_axis", decreased);
    return spec;
  }
};

}  // namespace

const Family& slice_family() {
  static const Slice family;
  return family;
}

}  // namespace kernels::conformance
