#include "resample/stages.hpp"

#include <cstring>

#define HWY_TARGET_INCLUDE "resample/stages.cpp"
#include <hwy/foreach_target.h>

#include "tile/summation.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

using AxisTerms = std::span<const AxisMap::Term>;

template <class From, class To>
class RunStage final : public AxisStage {
 public:
  explicit RunStage(AxisMap map) : map_(std::move(map)) {}

  size_t bytes() const override { return sizeof *this + map_.bytes(); }
  bool copies(int64_t position) const override {
    return std::is_same_v<From, To> && map_[position].size() == 1 && map_[position][0].weight == 1;
  }

  HWY_FLATTEN void apply(const Slabs& given) const override {
    const Slabs slabs = given;  // a copy, which no store can change
    for (int64_t slab = 0; slab < slabs.count; ++slab) {
      const From* from = reinterpret_cast<const From*>(slabs.from) + slab * slabs.from_pitch -
                         slabs.first_source * slabs.from_step;
      To* to = reinterpret_cast<To*>(slabs.to) + slab * slabs.to_pitch;
      for (int64_t i = slabs.positions.begin; i < slabs.positions.end; ++i, to += slabs.to_step)
        mix(map_[i], from, slabs.from_step, to, slabs.run);
    }
  }

 private:
  using Real = Compute<From>;

  static void mix(AxisTerms terms, const From* from, int64_t step, To* to, int64_t run) {
    const Tag<From> d;
    if (terms.empty()) return void(std::memset(static_cast<void*>(to), 0, run * sizeof(To)));
    const auto weight = [&](size_t i) SIMD_INLINE { return hn::Set(d, static_cast<Real>(terms[i].weight)); };
    const auto fill = [&](const auto& value) SIMD_INLINE {
      for_each_vector(d, {0, run}, [&](int64_t at, int64_t count) SIMD_INLINE {
        store_n(value(at, count), d, to + at, count);
      });
    };
    const From *first = from + terms.front().source * step, *last = from + terms.back().source * step;
    const auto first_weight = weight(0), last_weight = weight(terms.size() - 1);
    if (terms.size() == 1)
      return fill([&](int64_t at, int64_t count)
                      SIMD_INLINE { return hn::Mul(first_weight, load_n(d, first + at, count)); });
    const auto ends = [&](int64_t at, int64_t count) SIMD_INLINE {
      return hn::MulAdd(last_weight, load_n(d, last + at, count),
                        hn::Mul(first_weight, load_n(d, first + at, count)));
    };
    if (terms.size() == 2) return fill(ends);
    fill([&](int64_t at, int64_t count) SIMD_INLINE {
      const auto term = [&](size_t i)
                            SIMD_INLINE { return load_n(d, from + terms[i].source * step + at, count); };
      auto sum = ends(at, count);
      if (HWY_LIKELY(terms.size() <= kPlainSumVectors)) {
        for (size_t i = 1; i + 1 < terms.size(); ++i) sum = hn::MulAdd(weight(i), term(i), sum);
        return sum;
      }
      std::array<Real, kLanes<From>> totals, carries{};
      hn::StoreU(sum, d, totals.data());
      for (size_t i = 1; i + 1 < terms.size(); ++i)
        add_compensated(d, hn::Mul(weight(i), term(i)), totals.data(), carries.data());
      return hn::LoadU(d, totals.data());
    });
  }

  AxisMap map_;
};

template <class Real>
class LaneStage final : public AxisStage {
 public:
  LaneStage(const AxisMap& map, int64_t run) : sources_(map.sources * run), length_(map.size() * run) {
    for (int64_t first = 0; first < length_; first += kAll) {
      for (size_t number = 0;; ++number) {
        Term term{.first = sources_};
        std::array<int64_t, kAll> sources{};
        int64_t end = 0;
        for (int64_t lane = 0; lane < std::min(kAll, length_ - first); ++lane) {
          const AxisTerms own = map[(first + lane) / run];
          if (number >= own.size()) continue;
          sources[lane] = own[number].source * run + (first + lane) % run;
          term.weights[lane] = static_cast<Real>(own[number].weight);
          std::tie(term.first, end) =
              std::pair(std::min(term.first, sources[lane]), std::max(end, sources[lane] + 1));
        }
        if (end == 0 && number > 0) break;
        term.first = std::min(term.first, end);
        for (int64_t lane = 0; lane < kAll; ++lane)
          term.lanes[lane] = static_cast<Index>(std::max<int64_t>(0, sources[lane] - term.first));
        term.vectors = static_cast<int32_t>(std::min<int64_t>(3, ceil_div(end - term.first, kAll)));
        terms_.push_back(term);
      }
      terms_.back().is_last = true;
    }
  }

  size_t bytes() const override { return sizeof *this + terms_.capacity() * sizeof(Term); }

  void apply(const Slabs& slabs) const override {
    const auto* from = reinterpret_cast<const Real*>(slabs.from);
    auto* to = reinterpret_cast<Real*>(slabs.to);
    int64_t slab = 0;
    for (; slab + kAtOnce <= slabs.count; slab += kAtOnce)
      map_rows<kAtOnce>(from + slab * sources_, to + slab * length_);
    for (; slab < slabs.count; ++slab) map_rows<1>(from + slab * sources_, to + slab * length_);
  }

 private:
  using Index = hwy::MakeSigned<Real>;
  static constexpr int64_t kAll = kLanes<Real>;
  static constexpr int kAtOnce = kIsTuned ? 4 : 1;  // rows, which share the reading of the terms

  // One term of each lane of a vector. A lane that has no more terms has the weight 0.
  struct Term {
    std::array<Index, kAll> lanes{};  // where their sources lie, counted from `first`
    std::array<Real, kAll> weights{};
    int64_t first;
    int32_t vectors = 0;   // that the sources are spread over; 3 stands for any more
    bool is_last = false;  // of its vector
  };

  template <int kRows>
  HWY_NOINLINE HWY_FLATTEN void map_rows(const Real* from, Real* to) const {
    const Tag<Real> d;
    const hn::RebindToSigned<Tag<Real>> di;
    const int64_t sources = sources_, length = length_;
    const Term* term = terms_.data();
    for (int64_t at = 0; at < length; at += kAll) {
      // Adding to -0 keeps the sign of a zero.
      Vector<Real> sums[kRows];
      const auto start =
          hn::IfThenElseZero(hn::Ne(hn::LoadU(d, term->weights.data()), hn::Zero(d)), hn::SignBit(d));
      unroll<kRows>([&](auto row) SIMD_INLINE { sums[row] = start; });
      do {
        const auto lanes = hn::LoadU(di, term->lanes.data());
        const auto weights = hn::LoadU(d, term->weights.data());
        const auto counts = hn::Ne(weights, hn::Zero(d));
        const int64_t left = sources - term->first;
        const auto add = [&](const auto& fetch) SIMD_INLINE {
          unroll<kRows>([&](auto row) SIMD_INLINE {
            sums[row] = hn::IfThenElse(
                counts, hn::MulAdd(weights, fetch(from + row * sources + term->first), sums[row]), sums[row]);
          });
        };
        if (term->vectors <= 1) {
          add([&](const Real* first) SIMD_INLINE {
            return hn::TableLookupLanes(load_n(d, first, left), hn::IndicesFromVec(d, lanes));
          });
        } else if (term->vectors == 2) {
          add([&](const Real* first) SIMD_INLINE {
            return hn::TwoTablesLookupLanes(d, load(d, first), load_n(d, first + kAll, left - kAll),
                                            hn::IndicesFromVec(d, lanes));
          });
        } else {
          add([&](const Real* first) SIMD_INLINE { return hn::GatherIndex(d, first, lanes); });
        }
      } while (!term++->is_last);
      unroll<kRows>([&](auto row)
                        SIMD_INLINE { store_n(sums[row], d, to + row * length + at, length - at); });
    }
  }

  int64_t sources_, length_;  // the elements of a row on either side
  std::vector<Term> terms_;
};

}  // namespace

std::unique_ptr<AxisStage> make_run_stage(AxisMap map, DType from, DType to) {
  return with_float_type(size_of(from) < size_of(to) ? from : to,
                         [&]<class T>(std::type_identity<T>) -> std::unique_ptr<AxisStage> {
                           if (from == to) return std::make_unique<RunStage<T, T>>(std::move(map));
                           if (size_of(from) == sizeof(T))
                             return std::make_unique<RunStage<T, Compute<T>>>(std::move(map));
                           return std::make_unique<RunStage<Compute<T>, T>>(std::move(map));
                         });
}

std::unique_ptr<AxisStage> make_lane_stage(const AxisMap& map, int64_t run, DType compute_type) {
  if (map.most_terms() > kPlainSumVectors || map.sources * run > INT32_MAX) return nullptr;
  return with_compute_type(compute_type, [&]<class T>(std::type_identity<T>) -> std::unique_ptr<AxisStage> {
    return std::make_unique<LaneStage<T>>(map, run);
  });
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

std::unique_ptr<AxisStage> make_run_stage(AxisMap map, DType from, DType to) {
  return KERNELS_DISPATCH(make_run_stage)(std::move(map), from, to);
}

std::unique_ptr<AxisStage> make_lane_stage(const AxisMap& map, int64_t run, DType compute_type) {
  return KERNELS_DISPATCH(make_lane_stage)(map, run, compute_type);
}

}  // namespace kernels::cpu
#endif
