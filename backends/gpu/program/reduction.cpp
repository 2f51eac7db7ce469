// Plans a reduction, and runs those whose terms are plain streams.
#include "program/interpreter.hpp"
#include "program/reduce_strands.hpp"

namespace kernels::gpu {
namespace {

constexpr int kPlainThreads = 256, kPlainPacks = 4, kUnpackedPacks = 8;
// A thread adds up this many rounds of packs in float32 at most.
constexpr int64_t kMostRounds = kLongestFloatSum / 2;
// A part of fewer rounds would not repay the second launch.
constexpr int64_t kFewestRounds = 4;

template <class Traits>
struct PlainTerms {
  struct Shared {};
  static constexpr int kThreads = kPlainThreads, kResidentBlocks = 3, kSums = 1;

  explicit PlainTerms(const Code& /*code*/) {}

  template <class Add>
  GPU_INLINE void give(const BoundStreams<Traits>& streams, const Positions<Traits>& at, Shared& /*shared*/,
                       int /*thread*/, int first_sum, const Add& add) const {
    add(0, streams.read(first_sum, at));
  }
};

void reduce_plain(const Queue& queue, const AxisReduction::Stage& stage, std::span<const void* const> data) {
  const auto start = [&]<class Traits>(Traits) {
    ReduceStrands<Traits, PlainTerms<Traits>>::start(queue, stage, data);
  };
  if (stage.is_general) return start(ProgramTraits<double, int64_t, 1, kUnpackedPacks>{});
  if (stage.strands.lanes == 1) return start(ProgramTraits<float, int32_t, 1, kUnpackedPacks>{});
  if (stage.strands.lanes == 2) return start(ProgramTraits<double, int32_t, 2, kPlainPacks>{});
  if (stage.strands.lanes == 4) return start(ProgramTraits<float, int32_t, 4, kPlainPacks>{});
  start(ProgramTraits<float, int32_t, 8, kPlainPacks>{});
}

AxisReduction::Stage plan_stage(const AxisReduction::Request& request, size_t workspace_limit,
                                bool is_general) {
  const bool is_plain = request.code.steps.empty();
  int64_t lanes = Strands::lanes_for(request.dtype, request.terms, request.inner);
  if (std::ranges::none_of(request.streams, [&](const Stream& stream) { return stream.has_packs(lanes); }))
    lanes = 1;
  is_general = is_general || (request.dtype == DType::float64 && (lanes == 1 || !is_plain));
  if (is_general) lanes = 1;
  const int packs = is_plain     ? (lanes == 1 ? kUnpackedPacks : kPlainPacks)
                    : is_general ? GeneralProgram::kPacks
                    : lanes == 1 ? UnpackedProgram::kPacks
                                 : static_cast<int>(FloatProgram::kPacks * FloatProgram::kLanes / lanes);
  const auto strands_with = [&](int packs_per_thread) {
    return Strands(request.outer, request.terms, request.inner, lanes,
                   is_plain ? kPlainThreads : kProgramThreads, packs_per_thread);
  };
  // While there are threads to spare, fewer sharers spend less on merging.
  Strands strands = strands_with(packs);
  for (int rounds = 2; rounds <= kFewestRounds && strands.blocks() * strands.threads >= 4 * kFullDevice;
       rounds *= 2)
    strands = strands_with(rounds * packs);

  const int64_t rounds = ceil_divide(strands.packs(), int64_t{strands.sharers} * packs);
  const int64_t filling =
      std::min(2 * kFullDevice / strands.threads / strands.blocks(), rounds / kFewestRounds);
  const int64_t results = request.outer * request.inner;
  const size_t part_bytes = request.sums.size() * results * sizeof(double);
  const auto room = static_cast<int64_t>(
      (workspace_limit - std::min<size_t>(workspace_limit, 2 * KERNELS_WORKSPACE_ALIGNMENT)) / part_bytes);
  const int64_t parts =
      std::max<int64_t>(std::min(std::max(filling, ceil_divide(rounds, kMostRounds)), room), 1);

  AxisReduction::Stage stage{request, strands, parts, is_general};
  std::vector<Stream>& streams = stage.request.streams;
  streams.insert(streams.end(), request.sums.begin(), request.sums.end());
  const int64_t positions = results * request.terms;
  if (is_general) {
    require(fits<GeneralProgram>(streams, positions), kTooManyAxes);
  } else if (ceil_divide(rounds, parts) > kMostRounds || !fits<FloatProgram>(streams, positions) ||
             !Interpreter<FloatProgram>::fits(request.code)) {
    return plan_stage(request, workspace_limit, true);
  }
  return stage;
}

}  // namespace

AxisReduction::Request AxisReduction::of_rows(DType dtype, int64_t rows, int64_t columns,
                                              std::vector<Stream> sums) {
  const Stream dense(dtype, std::array{Stream::Axis{rows * columns, 1}});
  return {.dtype = dtype,
          .streams = std::vector(sums.size(), dense),
          .sums = std::move(sums),
          .outer = 1,
          .terms = rows,
          .inner = columns};
}

AxisReduction::AxisReduction(Request request, size_t workspace_limit)
    : first_(plan_stage(request, workspace_limit, false)) {
  if (first_.parts == 1) return;
  const DType dtype = first_.is_general || request.dtype == DType::float64 ? DType::float64 : DType::float32;
  Request last = of_rows(dtype, first_.parts, request.outer * request.inner, std::move(request.sums));
  last.takes_maximum = request.takes_maximum;
  last.divisor = std::exchange(first_.request.divisor, 1);
  std::ranges::copy_backward(last.streams, first_.request.streams.end());
  partial_bytes_ = workspace_part(last.terms * last.inner * size_of(dtype));
  finish_ = std::make_unique<AxisReduction>(std::move(last), 0);
}

void AxisReduction::operator()(const Queue& queue, std::span<const void* const> data, void* workspace) const {
  const auto start = first_.request.code.steps.empty() ? reduce_plain : reduce_program;
  if (!finish_) return start(queue, first_, data);
  const size_t sums = first_.request.sums.size(), others = data.size() - sums;
  std::array<const void*, GeneralProgram::kMostStreams + KERNELS_MAX_SUMS> both;
  std::ranges::copy(data, both.begin());
  for (size_t i = 0; i < sums; ++i)
    both[others + sums + i] =
        std::exchange(both[others + i], static_cast<char*>(workspace) + i * partial_bytes_);
  start(queue, first_, std::span(both).first(data.size()));
  (*finish_)(queue, std::span(both).subspan(others, 2 * sums), nullptr);
}

}  // namespace kernels::gpu
