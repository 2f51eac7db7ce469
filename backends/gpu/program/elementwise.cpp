// A program that takes no sums. A block has a run of positions, and its threads take the packs in turn.
#include "program/interpreter.hpp"
#include "program/kernel.hpp"

namespace kernels::gpu {
namespace {

template <class Traits>
struct MapElements {
  using Index = typename Traits::Index;
  using Shared = typename Interpreter<Traits>::Slots;
  static constexpr int kThreads = kProgramThreads;
  static constexpr int kResidentBlocks = sizeof(typename Traits::Number) == 4 ? 6 : 4;
  static constexpr int kPackStep = kThreads * Traits::kLanes, kPerBlock = kPackStep * Traits::kPacks;

  Index positions;
  Interpreter<Traits> interpreter;
  BoundStreams<Traits> streams;

  GPU_INLINE void operator()(const Block<kThreads>& block, Shared& slots) const {
    block.each_alone([&](int thread) {
      const Index first = static_cast<Index>(block.number()) * kPerBlock + thread * Traits::kLanes;
      if (first >= positions) return;
      Positions<Traits> at{.last = positions - 1, .has_whole_packs = true};
      GPU_UNROLL
      for (int pack = 0; pack < Traits::kPacks; ++pack) {
        const Index position = first + pack * kPackStep;
        at.first[pack] = position < positions ? position : first;
        at.count += position < positions ? 1 : 0;
        at.has_whole_packs &= at.first[pack] + Traits::kLanes <= positions;
      }
      interpreter.run(streams, at, slots, thread, [](int /*sum*/, const auto& /*terms*/) {});
    });
  }
};

}  // namespace

Map::Map(DType dtype, Code code, std::vector<Stream> streams, int64_t positions)
    : dtype_(dtype),
      code_(std::move(code)),
      streams_(std::move(streams)),
      positions_(positions),
      is_general_(!Interpreter<FloatProgram>::fits(code_) || !fits<FloatProgram>(streams_, positions)),
      one_function_(OneFunction::of(code_, streams_, positions)) {
  require(fits<GeneralProgram>(streams_, positions), kTooManyAxes);
}

void Map::operator()(const Queue& queue, std::span<const void* const> data) const {
  if (one_function_ && (*one_function_)(queue, data)) return;
  const auto start = [&]<class Traits>(Traits) {
    using Functor = MapElements<Traits>;
    launch(
        queue, ceil_divide(positions_, Functor::kPerBlock),
        Functor{
            static_cast<typename Traits::Index>(positions_), Interpreter<Traits>(code_), {streams_, data}});
  };
  if (is_general_) return start(GeneralProgram{});
  if (dtype_ == DType::float64) return start(DoubleProgram{});
  dtype_ == DType::float32 ? start(FloatProgram{}) : start(ShortProgram{});
}

}  // namespace kernels::gpu
