// Runs the steps of a program on the packs of one thread. A step is decoded once for all their lanes.
#pragma once

#include "program/code.hpp"
#include "program/streams.hpp"

namespace kernels::gpu {

inline constexpr int kProgramThreads = 128;

// The kernels that interpret. A thread of the first three has 64 bytes of numbers in each register.
using ShortProgram = ProgramTraits<float, int32_t, 8, 2>;
using FloatProgram = ProgramTraits<float, int32_t, 4, 4>;
using DoubleProgram = ProgramTraits<double, int32_t, 2, 4>;
using UnpackedProgram = ProgramTraits<float, int32_t, 1, 8>;
using GeneralProgram = ProgramTraits<double, int64_t, 1, 1>;

template <class Traits>
class Interpreter {
 public:
  using Number = typename Traits::Number;
  using Values = typename Traits::Values;
  static constexpr int kLanes = Traits::kLanes, kPacks = Traits::kPacks;
  // No program has more results waiting at once than the general kernel has slots.
  static constexpr size_t kSlots = Traits::kIsGeneral ? 43 : 3;
  static constexpr size_t kMostSteps = Traits::kIsGeneral ? 4 * KERNELS_MAX_INSTRUCTIONS : 48;
  static constexpr size_t kMostConstants = Traits::kIsGeneral ? 43 : 16;

  struct alignas(kAccessBytes) Slots {
    Pack<Number, kLanes> packs[kSlots][kPacks][kProgramThreads];
  };

  static bool fits(const Code& code) {
    return code.slots <= kSlots && code.steps.size() <= kMostSteps && code.constants.size() <= kMostConstants;
  }

  explicit Interpreter(const Code& code) : count_(static_cast<int>(code.steps.size())) {
    std::ranges::copy(code.steps, steps_);
    std::ranges::transform(code.constants, constants_,
                           [](double constant) { return static_cast<Number>(constant); });
  }

  // Calls add_to_sum(index, values) for the terms of each sum.
  template <class AddToSum>
  GPU_INLINE void run(const BoundStreams<Traits>& streams, const Positions<Traits>& at, Slots& slots,
                      int thread, const AddToSum& add_to_sum) const {
    Values own{}, argument{};
    uint32_t chosen = 0;
    GPU_NO_UNROLL
    for (int next = 0; next < count_; ++next) {
      const Step step = steps_[next];
      if (step.source == Source::stream) {
        argument = streams.read(step.index, at);
      } else if (step.source == Source::constant) {
        argument = filled<kPacks>(filled<kLanes>(constants_[step.index]));
      } else if (step.source == Source::slot) {
        GPU_UNROLL
        for (int pack = 0; pack < kPacks; ++pack)
          argument.lane[pack] = load<kLanes>(slots.packs[step.index][pack][thread].lane);
      }
      switch (step.operation) {
        case Operation::keep:
          GPU_UNROLL
          for (int pack = 0; pack < kPacks; ++pack)
            store(slots.packs[step.index][pack][thread].lane, own.lane[pack]);
          break;
        case Operation::store:
          streams.write(step.index, at, own);
          break;
        case Operation::sum:
          add_to_sum(step.index, own);
          break;
        default:
          apply(step, own, argument, chosen);
      }
    }
  }

 private:
  GPU_INLINE void apply(const Step& step, Values& own, Values& argument, uint32_t& chosen) const {
    using N = Number;
    const auto each = [&](const auto& change) {
      GPU_UNROLL
      for (int i = 0; i < kPacks * kLanes; ++i)
        change(own.lane[i / kLanes].lane[i % kLanes], argument.lane[i / kLanes].lane[i % kLanes], i);
    };
    const auto unary = [&](const auto& function) {
      each([&](N& x, N /*y*/, int /*i*/) { x = function(x); });
    };
    const auto binary = [&](const auto& function) {
      each([&](N& x, N y, int /*i*/) { x = function(x, y); });
    };
    switch (step.operation) {
      case Operation::take:
        return binary([](N /*x*/, N y) { return y; });
      case Operation::swap:
        return each([](N& x, N& y, int /*i*/) {
          const N first = x;
          x = y;
          y = first;
        });
      case Operation::plus:
        return unary([constant = constants_[step.index]](N x) { return x + constant; });
      case Operation::times:
        return unary([constant = constants_[step.index]](N x) { return x * constant; });
      case Operation::choose:
        chosen = 0;
        return each([&](N& x, N y, int i) {
          if (x > 0) chosen |= 1U << i;
          x = y;
        });
      case Operation::otherwise:
        return each([&](N& x, N y, int i) { x = (chosen & 1U << i) != 0 ? x : y; });
#define GPU_CASE(name, result) \
  case Operation::name:        \
    return binary([](N x, [[maybe_unused]] N y) { return result; });
        GPU_FUNCTIONS(GPU_CASE)
#undef GPU_CASE
      default:
        return;
    }
  }

  int count_;
  Step steps_[kMostSteps]{};
  Number constants_[kMostConstants]{};
};

}  // namespace kernels::gpu
