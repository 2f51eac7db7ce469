// Reductions whose terms an interpreter computes.
#include "program/interpreter.hpp"
#include "program/reduce_strands.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct InterpretedTerms : Interpreter<Traits> {
  using Interpreter<Traits>::Interpreter;
  using Shared = typename Interpreter<Traits>::Slots;
  static constexpr int kThreads = kProgramThreads, kResidentBlocks = 4, kSums = KERNELS_MAX_SUMS;

  template <class Add>
  GPU_INLINE void give(const BoundStreams<Traits>& streams, const Positions<Traits>& at, Shared& slots,
                       int thread, int /*first_sum*/, const Add& add) const {
    this->run(streams, at, slots, thread, add);
  }
};

}  // namespace

void reduce_program(const Queue& queue, const AxisReduction::Stage& stage,
                    std::span<const void* const> data) {
  const auto start = [&]<class Traits>(Traits) {
    ReduceStrands<Traits, InterpretedTerms<Traits>>::start(queue, stage, data);
  };
  if (stage.is_general) return start(GeneralProgram{});
  if (stage.strands.lanes == 1) return start(UnpackedProgram{});
  stage.strands.lanes == FloatProgram::kLanes ? start(FloatProgram{}) : start(ShortProgram{});
}

}  // namespace kernels::gpu
