#include "microkernels/sparse_gemm.hpp"

#include <bit>
#include <cmath>

#include "tile/range.hpp"

#define HWY_TARGET_INCLUDE "microkernels/sparse_gemm.cpp"
#include <hwy/foreach_target.h>

#include "tile/simd.hpp"

HWY_BEFORE_NAMESPACE();
namespace kernels::cpu::HWY_NAMESPACE {
namespace {

// Each multiply-add reads its own vector of B, which is free only where it can take an operand from memory.
constexpr int kMostSparseVectors = HWY_TARGET == HWY_AVX3 ? 9 : HWY_TARGET == HWY_AVX2 ? 12 : 0;
// A row's steps in one block are the bits of a mask.
using StepMask = uint64_t;
constexpr int64_t kMostBlockSteps = 64;

// Some rows and some steps of a product.
struct SparseBlock {
  Range rows;
  Range steps;
  bool starts_sum, ends_sum;
  // These two are as in a Gemm.
  const float* start;
  const Clamp* clamp;
};

// One row of A within a block.
struct SparseRow {
  StepMask mask;  // of the values that are not zero
  const float* values;
};

HWY_INLINE StepMask nonzero_bits(Vector<float> values) {
  return hn::BitsFromMask(Tag<float>(), hn::Not(hn::Eq(values, hn::Zero(Tag<float>()))));
}

// Gives a block's rows in turn, where the steps are neighbours. It stays two rows ahead, so that the end of
// each row's loop is known early, and the row is in cache.
class RowsInPlace {
 public:
  static constexpr int64_t kValueStride = 1;

  HWY_INLINE RowsInPlace(const SparseGemm& product, const SparseBlock& block)
      : a_(reinterpret_cast<const float*>(product.first.a) + product.first.steps[block.steps.begin].a),
        rows_(product.first.rows.data()),
        last_(block.rows.end - 1),
        steps_(block.steps.size()),
        next_(mask_of(block.rows.begin)),
        second_(mask_of(block.rows.begin + 1)) {}

  HWY_INLINE SparseRow take(int64_t row) {
    return {std::exchange(next_, std::exchange(second_, mask_of(row + 2))), a_ + rows_[row].a};
  }

 private:
  HWY_INLINE StepMask mask_of(int64_t row) const {
    const float* from = a_ + rows_[std::min(row, last_)].a;
    StepMask mask = 0;
    if (HWY_LIKELY(steps_ == kMostBlockSteps)) {
#pragma GCC unroll 8
      for (int64_t i = 0; i < kMostBlockSteps; i += kLanes<float>)
        mask |= nonzero_bits(load(Tag<float>(), from + i)) << i;
    } else {
      for (int64_t i = 0; i < steps_; i += kLanes<float>)
        mask |= nonzero_bits(load_n(Tag<float>(), from + i, steps_ - i)) << i;
    }
    return mask;
  }

  const float* a_;
  const Offsets* rows_;
  int64_t last_, steps_;
  StepMask next_, second_;
};

// The same where the rows are neighbours. It copies a vector of them at a time, and each lane gathers the
// mask of its row in two halves.
class RowsInLanes {
 public:
  static constexpr int64_t kValueStride = kLanes<float>;

  HWY_INLINE RowsInLanes(const SparseGemm& product, const SparseBlock& block)
      : product_(product), steps_(block.steps) {}

  HWY_INLINE SparseRow take(int64_t row) {
    if (HWY_UNLIKELY(row >= held_.end)) read(row);
    const int64_t lane = row - held_.begin;
    return {halves_[0][lane] | StepMask{halves_[1][lane]} << kHalf, &values_[lane]};
  }

 private:
  static constexpr int64_t kHalf = kMostBlockSteps / 2;

  HWY_NOINLINE void read(int64_t row) {
    const Tag<float> d;
    const hn::RebindToUnsigned<Tag<float>> du;
    const int64_t run = product_.neighbours.count, count = std::min(kLanes<float>, run - row % run);
    const float* a = reinterpret_cast<const float*>(product_.first.a) + product_.first.rows[row].a;
    float* to = values_.data();
    for (int64_t half = 0; half < 2; ++half) {
      const Range steps = Range{0, kHalf}.moved(steps_.begin + half * kHalf).within(steps_);
      auto masks = hn::Zero(du), bit = hn::Set(du, 1);
      for (const Offsets step : product_.first.steps.subspan(steps.begin, steps.size())) {
        const auto values = load_n(d, a + step.a, count);
        __builtin_prefetch(a + step.a + count);
        hn::Store(values, d, std::exchange(to, to + kValueStride));
        masks = hn::Or(masks, hn::IfThenZeroElse(hn::RebindMask(du, hn::Eq(values, hn::Zero(d))), bit));
        bit = hn::Add(bit, bit);
      }
      hn::StoreU(masks, du, halves_[half].data());
    }
    held_ = {row, row + count};
  }

  HWY_ALIGN std::array<float, kMostBlockSteps * kValueStride> values_;
  std::array<std::array<uint32_t, kLanes<float>>, 2> halves_;
  const SparseGemm& product_;
  Range steps_, held_;
};

template <class Rows, int kPanels, int kPanelVectors>
HWY_NOINLINE HWY_FLATTEN void multiply_sparse_block(const SparseGemm& product, const SparseBlock& given) {
  constexpr int kVectors = kPanels * kPanelVectors;
  constexpr int64_t kAll = kLanes<float>, kWidth = kPanelVectors * kAll;
  const Tag<float> d;
  const SparseBlock block = given;  // a copy, which no store can change
  const Gemm& gemm = product.first;
  const float* const b = reinterpret_cast<const float*>(gemm.b) + gemm.steps[block.steps.begin].other;
  const int64_t b_pitch =
      (std::is_same_v<Rows, RowsInPlace> ? kWidth : gemm.steps[1].other - gemm.steps[0].other) *
      sizeof(float);
  const int64_t b_stride = product.strides.b;
  // While the rows pass, the next block of each panel is fetched, this many lines for each.
  const auto* ahead = reinterpret_cast<const std::byte*>(b + block.steps.size() * kWidth);
  const int64_t lines = gemm.b_streams ? ceil_div(block.steps.size() * kWidth * int64_t{sizeof(float)},
                                                  kCacheLine * block.rows.size())
                                       : 0;

  // Zero times a weight that is not finite is NaN, so such a block may skip nothing. The first row takes
  // every step, and its sums tell.
  const StepMask all_steps = ~StepMask{0} >> (kMostBlockSteps - block.steps.size());
  StepMask forced = all_steps;
  const Clamp clamp = block.clamp != nullptr ? *block.clamp : Clamp{-INFINITY, INFINITY};
  const auto least = hn::Set(d, static_cast<float>(clamp.least)),
             most = hn::Set(d, static_cast<float>(clamp.most));
  const bool adds_residual = block.ends_sum && block.clamp != nullptr && gemm.residual != nullptr;
  const std::byte* const touched = adds_residual ? gemm.residual : gemm.c;
  Rows rows(product, block);
  auto* partial = reinterpret_cast<float*>(product.partial_sums);
  for (int64_t row = block.rows.begin; row < block.rows.end; ++row, partial += kVectors * kAll) {
    const SparseRow own = rows.take(row);
    Vector<float> sums[kVectors];
    if (block.starts_sum) {
      unroll<kVectors>([&](int i) SIMD_INLINE { sums[i] = hn::Zero(d); });
    } else {
      unroll<kVectors>([&](int i) SIMD_INLINE { sums[i] = hn::Load(d, partial + i * kAll); });
    }
    for (int64_t line = 0; line < lines; ++line, ahead += kCacheLine) {
      unroll<kPanels>(
          [&](int panel) SIMD_INLINE { __builtin_prefetch(ahead + panel * b_stride * sizeof(float), 0, 2); });
    }
    if (block.ends_sum) {
      // The next row's residual, or else its result, is fetched while this one is summed.
      const std::byte* const first =
          touched + gemm.rows[std::min(row + 1, block.rows.end - 1)].other * sizeof(float);
      unroll<kVectors>([&](int i) SIMD_INLINE {
        __builtin_prefetch(first + (i / kPanelVectors * product.strides.c + i % kPanelVectors * kAll) *
                                       sizeof(float));
      });
    }
    if (gemm.prefetch != nullptr) gemm.prefetch->advance(block.steps.size() * kVectors);

    for (StepMask mask = own.mask | forced; mask != 0; mask &= mask - 1) {
      const size_t step = hwy::Num0BitsBelowLS1Bit_Nonzero64(mask);
      const auto factor = hn::Set(d, own.values[step * Rows::kValueStride]);
      const auto* const weights =
          reinterpret_cast<const float*>(reinterpret_cast<const std::byte*>(b) + step * b_pitch);
      unroll<kPanels>([&](int panel) SIMD_INLINE {
        const float* from = weights + panel * b_stride;
        asm("" : "+r"(from));  // Intel's cores split a multiply-add whose address has an index
        unroll<kPanelVectors>([&](int i) SIMD_INLINE {
          Vector<float>& sum = sums[panel * kPanelVectors + i];
          sum = hn::MulAdd(factor, hn::LoadU(d, from + i * kAll), sum);
        });
      });
    }

    if (HWY_UNLIKELY(row == block.rows.begin)) {
      auto finite = hn::IsFinite(sums[0]);
      unroll<kVectors>([&](int i) SIMD_INLINE { finite = hn::And(finite, hn::IsFinite(sums[i])); });
      if (hn::AllTrue(d, finite)) forced = 0;
    }
    if (block.ends_sum) {
      unroll<kPanels>([&](int panel) SIMD_INLINE {
        float* const out =
            reinterpret_cast<float*>(gemm.c) + gemm.rows[row].other + panel * product.strides.c;
        const float* const before =
            block.start != nullptr ? block.start + panel * product.strides.start : out;
        const auto* const residual =
            reinterpret_cast<const float*>(touched) + gemm.rows[row].other + panel * product.strides.c;
        unroll<kPanelVectors>([&](int i) SIMD_INLINE {
          auto sum = hn::Add(sums[panel * kPanelVectors + i], hn::LoadU(d, before + i * kAll));
          if (adds_residual) sum = hn::Add(sum, hn::LoadU(d, residual + i * kAll));
          hn::StoreU(lowered_to(raised_to(sum, least), most), d, out + i * kAll);
        });
      });
    } else {
      unroll<kVectors>([&](int i) SIMD_INLINE { hn::Store(sums[i], d, partial + i * kAll); });
    }
  }
}

using SparseBlockLoop = void (*)(const SparseGemm&, const SparseBlock&);

template <class Rows, int kPanelVectors, int kPanels = kMostSparseVectors / kPanelVectors>
SparseBlockLoop sparse_block_loop(int64_t panels) {
  if constexpr ((kPanels - 1) * kPanelVectors >= tuning::kLeastSparseVectors) {
    if (panels < kPanels) return sparse_block_loop<Rows, kPanelVectors, kPanels - 1>(panels);
  }
  return multiply_sparse_block<Rows, kPanels, kPanelVectors>;
}

template <int kWidest>
void multiply_sparse(const SparseGemm& product) {
  const Gemm& gemm = product.first;
  const bool along_steps = product.neighbours.axis == Neighbours::Axis::steps;
  const auto loop_with = [&]<class Rows>(std::type_identity<Rows>) {
    return gemm.vectors == kWidest ? sparse_block_loop<Rows, kWidest>(product.panels)
                                   : sparse_block_loop<Rows, kWidest - 1>(product.panels);
  };
  const SparseBlockLoop loop = along_steps ? loop_with(std::type_identity<RowsInPlace>())
                                           : loop_with(std::type_identity<RowsInLanes>());
  const int64_t steps = std::ssize(gemm.steps), run = along_steps ? product.neighbours.count : steps;
  const int64_t fitting =
      tuning::sparse_block_bytes() / (product.panels * gemm.vectors * int64_t{sizeof(Vector<float>)});
  const int64_t most_steps =
      std::clamp(fitting / kLanes<float> * kLanes<float>, kLanes<float>, kMostBlockSteps);
  const int64_t block_steps = round_up(Tiling::even(run, most_steps).size, kLanes<float>);
  const Tiling rows = Tiling::even(std::ssize(gemm.rows), tuning::kSparseRows);
  const Tiling sums{steps, sum_length(steps, kLongestGemmSum)};
  for (int64_t group = 0; group < rows.count(); ++group) {
    for (int64_t i = 0; i < sums.count(); ++i) {
      const Range sum = sums[i];
      for (int64_t step = sum.begin, end; step < sum.end; step = end) {
        end = std::min({step + block_steps, sum.end, round_up(step + 1, run)});
        loop(product, {rows[group],
                       {step, end},
                       step == sum.begin,
                       end == sum.end,
                       reinterpret_cast<const float*>(i == 0 ? gemm.start : nullptr),
                       end == steps ? gemm.clamp : nullptr});
      }
    }
  }
}

// The samples lie on a lattice that spreads over both axes.
[[maybe_unused]] double sample_density(const Gemm& gemm, Neighbours neighbours) {
  constexpr int64_t kSamples = 16, kShear = 7;
  const bool along_steps = neighbours.axis == Neighbours::Axis::steps;
  const std::span along = along_steps ? gemm.steps : gemm.rows, across = along_steps ? gemm.rows : gemm.steps;
  const int64_t runs = std::ssize(along) / neighbours.count, room = neighbours.count - kLanes<float>;
  int64_t nonzeros = 0;
  for (int64_t i = 0; i < kSamples; ++i) {
    const int64_t place = i * kShear % kSamples * runs;
    const int64_t first = place / kSamples * neighbours.count + place % kSamples * room / (kSamples - 1);
    const int64_t offset = along[first].a + across[i * std::ssize(across) / kSamples].a;
    nonzeros +=
        std::popcount(nonzero_bits(load(Tag<float>(), reinterpret_cast<const float*>(gemm.a) + offset)));
  }
  return static_cast<double>(nonzeros) / (kSamples * kLanes<float>);
}

}  // namespace

SparseGemmConfig sparse_gemm_config() {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  return {kMostSparseVectors, multiply_sparse<nr_vectors_for(HWY_REGISTERS)>, sample_density};
#else
  return {};
#endif
}

}  // namespace kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace kernels::cpu {

SparseGemmConfig sparse_gemm_config() { return KERNELS_DISPATCH(sparse_gemm_config)(); }

}  // namespace kernels::cpu
#endif
