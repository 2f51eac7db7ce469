// A row of the result is made in two steps. The rows that it reads are mixed into one, and that row is then
// mapped along the width. A *cell* is the elements at one position of a row: all channels, or with channels
// first, one.
#include <cstring>

#include "platform/arena.hpp"
#include "resample/axis_map.hpp"
#include "resample/kernels.hpp"
#include "tile/image.hpp"

#define HWY_TARGET_INCLUDE "resample/resample.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using Terms = std::span<const AxisMap::Term>;

// The sum of each term's weight times the `count` elements at from + source * pitch. There is at least one
// term.
template <class D, class From>
HWY_INLINE hn::Vec<D> weighted_sum(D d, Terms terms, const From* from, int64_t pitch, int64_t count) {
  using Real = hn::TFromD<D>;
  const auto plain_sum = [&](Terms some) SIMD_INLINE {
    const auto weight = [&](size_t i) SIMD_INLINE { return hn::Set(d, static_cast<Real>(some[i].weight)); };
    auto sum = hn::Mul(weight(0), load_n(d, from + some[0].source * pitch, count));
    for (size_t i = 1; i < some.size(); ++i)
      sum = hn::MulAdd(weight(i), load_n(d, from + some[i].source * pitch, count), sum);
    return sum;
  };
  if (HWY_LIKELY(terms.size() <= kPlainSumVectors)) return plain_sum(terms);
  std::array<Real, hn::MaxLanes(D())> totals{}, carries{};
  for (size_t i = 0; i < terms.size(); ++i)
    add_compensated(d, plain_sum(terms.subspan(i, 1)), totals.data(), carries.data());
  return hn::LoadU(d, totals.data());
}

template <class From, class To>
HWY_NOINLINE HWY_FLATTEN void mix_runs(Terms terms, const From* from, int64_t pitch, To* to, int64_t length) {
  const Tag<From> d;
  if (terms.empty()) return void(std::memset(static_cast<void*>(to), 0, length * sizeof(To)));
  int64_t at = 0;
  for (; at + kLanes<From> <= length; at += kLanes<From>)
    store(weighted_sum(d, terms, from + at, pitch, kLanes<From>), d, to + at);
  if (at < length) store_n(weighted_sum(d, terms, from + at, pitch, length - at), d, to + at, length - at);
}

template <class Real>
HWY_NOINLINE HWY_FLATTEN void map_elements(const AxisMap& map, const Real* from, Real* to) {
  const hn::CappedTag<Real, 1> one;
  for (int64_t position = 0, size = map.size(); position < size; ++position) {
    const Terms terms = map[position];
    to[position] = terms.empty() ? 0 : hn::GetLane(weighted_sum(one, terms, from, 1, 1));
  }
}

template <class T>
class AxisMaps final : public Kernel {
 public:
  using Real = Compute<T>;

  explicit AxisMaps(const Problem& problem) : maps_(AxisMap::of(problem)) {
    const int64_t channels = problem.input(0).shape[1];
    cell_ = problem.layout() == Layout::NHWC ? channels : 1;
    const int64_t rows = plugin::element_count(problem.output(0)) / (width().size() * cell_);
    loop_ = {problem.threads(), rows,
             static_cast<double>((most_mixed_ * width().sources + 2 * width().size()) * cell_ * sizeof(T))};
    Arena arena;
    scratch_in(arena);
    scratch_bytes_ = arena.bytes();
    workspace_bytes = loop_.workspace_bytes(scratch_bytes_);
    state_bytes = sizeof *this + maps_[0].bytes() + maps_[1].bytes() + maps_[2].bytes();
  }

  void run(const Run& run) const override {
    const int64_t source_length = width().sources * cell_, length = width().size() * cell_;
    loop_.run([&](int64_t begin, int64_t end, int worker) {
      Arena arena(ParallelLoop::workspace_of<std::byte>(worker, run.workspace(), scratch_bytes_));
      const Scratch scratch = scratch_in(arena);
      T* to = run.output<T>(0) + begin * length;
      for (int64_t row = begin; row < end; ++row, to += length) {
        const int64_t y = row % maps_[1].size(), layer = row / maps_[1].size();
        // Enlarging by the nearest pixel repeats whole rows.
        if (row > begin && y > 0 && std::ranges::equal(maps_[1][y], maps_[1][y - 1])) {
          std::copy_n(to - length, length, to);
          continue;
        }
        const int64_t first_layer = layer / maps_[0].size() * maps_[0].sources;
        AxisMap::Term* next = scratch.terms;
        for (const AxisMap::Term& outer : maps_[0][layer % maps_[0].size()]) {
          for (const AxisMap::Term& inner : maps_[1][y])
            *next++ = {(first_layer + outer.source) * maps_[1].sources + inner.source,
                       outer.weight * inner.weight};
        }
        mix_runs(Terms(scratch.terms, next), run.input<T>(0), source_length, scratch.mixed, source_length);
        map_row(scratch, to);
      }
    });
  }

 private:
  struct Scratch {
    AxisMap::Term* terms;
    Real* mixed;
    Real* mapped;  // for a row that is still to be rounded
  };

  const AxisMap& width() const { return maps_[2]; }

  Scratch scratch_in(Arena& arena) const {
    return {arena.take<AxisMap::Term>(most_mixed_), arena.take<Real>(width().sources * cell_),
            arena.take<Real>(sizeof(T) == 2 && cell_ == 1 ? width().size() : 0)};
  }

  void map_row(const Scratch& scratch, T* to) const {
    if (cell_ > 1) {
      for (int64_t x = 0; x < width().size(); ++x)
        mix_runs(width()[x], scratch.mixed, cell_, to + x * cell_, cell_);
    } else if constexpr (std::is_same_v<T, Real>) {
      map_elements(width(), scratch.mixed, to);
    } else {
      map_elements(width(), scratch.mixed, scratch.mapped);
      convert_row(scratch.mapped, to, width().size());
    }
  }

  std::array<AxisMap, 3> maps_;
  int64_t most_mixed_ = maps_[0].most_terms() * maps_[1].most_terms();  // rows, for one of the result
  int64_t cell_;
  ParallelLoop loop_;
  int64_t scratch_bytes_;
};

}  // namespace

KernelPtr make_axis_maps(const Problem& problem) {
  return make_for_dtype<AxisMaps>(problem.dtype(), problem);
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

KERNELS_EXPORT_FACTORY(make_axis_maps)
