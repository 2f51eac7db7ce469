// The tensors' axes are joined as far as they go, and cut into tiles that the threads share. If the program
// takes sums, the tiles that have the same channels form a chunk of the SummingLoop.
#include <kernels/program.hpp>

#include "elementwise/kernels.hpp"
#include "program/interpreter.hpp"
#include "tile/summing_loop.hpp"

namespace kernels::cpu {
namespace {

Walk walk_of(const Problem& problem, const CompiledProgram& program) {
  const std::span shape = plugin::shape_of(*problem.program());
  Walk walk{program.streams.size(), shape.size(), {}, {}};
  std::ranges::copy(shape, walk.counts.begin());
  if (!program.sums.empty()) walk.strides[kSumsStream][1] = 1;
  // The result leads the way through memory, or if there is none, the largest operand.
  size_t lead = kResultStream;
  int64_t largest = 0;
  for (size_t i = kFirstOperandStream; i < walk.streams; ++i) {
    const KernelsInstruction& operand = *program.streams[i].operand;
    std::ranges::copy(plugin::operand_strides(problem, operand, static_cast<int>(walk.rank)),
                      walk.strides[i].begin());
    const int64_t elements = plugin::element_count(problem.input(operand.input));
    if (program.result < 0 && elements > largest) std::tie(lead, largest) = std::pair(i, elements);
  }
  if (program.result >= 0)
    std::ranges::copy(plugin::strides_of(problem.output(0)), walk.strides[kResultStream].begin());
  walk.simplify(lead);
  return walk;
}

template <class Real>
class Elementwise final : public Kernel {
 public:
  explicit Elementwise(const Problem& problem)
      : program_(problem, *problem.program(), problem.dtype(), problem.dtype()),
        walk_(walk_of(problem, program_)),
        channel_axis_(std::ranges::find(walk_.strides[kSumsStream], 1) - walk_.strides[kSumsStream].begin()),
        loop_(problem.threads(), cut_into_tiles(problem.threads())) {
    workspace_bytes = loop_.workspace_bytes();
    state_bytes = sizeof *this + program_.state_bytes();
  }

  void run(const Run& run) const override {
    const auto start = [&](Arena arena) {
      return [&, totals = arena.take<Real>(2 * sums())](int64_t chunk, Range tiles, Real* chunk_sums) {
        std::fill_n(totals, 2 * sums(), Real{0});
        for (int64_t tile = tiles.begin; tile < tiles.end; ++tile) run_tile(run, chunk, tile, totals);
        for (int64_t first = 0; first < sums(); first += channels().size)
          std::copy_n(totals + 2 * first, channels().size, chunk_sums + first);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t chunk, Range part, const Real* chunk_sums) {
      store_sums(run, chunk, part, chunk_sums);
    });
  }

 private:
  Tiling channels() const { return channel_axis_ < walk_.rank ? sides_[channel_axis_] : Tiling(); }
  // A chunk has this many: one for each of its channels and each sum of the program.
  int64_t sums() const { return std::ssize(program_.sums) * channels().size; }

  typename SummingLoop<Real>::Shape cut_into_tiles(int threads) {
    int64_t elements = 1;
    for (size_t axis = 0; axis < walk_.rank; ++axis) elements *= walk_.counts[axis];
    int64_t room = std::clamp(elements / (tuning::kElementwiseTilesPerThread * threads),
                              tuning::kLeastElementwiseTile, tuning::kMostElementwiseTile);
    const int64_t rows = walk_.transposes()     ? tuning::kTransposedTileSide
                         : walk_.sums_columns() ? tuning::kSummedRows
                                                : 1;
    int64_t tiles = 1;
    for (size_t axis = 0; axis < walk_.rank; ++axis) {
      Tiling& side = sides_[axis];
      side = Tiling::even(walk_.counts[axis], axis == 0 ? room / std::min(walk_.counts[1], rows) : room);
      if (axis == 0) side.size = std::min(side.extent, round_up(side.size, kCacheLine / sizeof(uint16_t)));
      room /= side.size;
      tiles *= side.count();
    }
    const size_t tensors = walk_.streams - kFirstOperandStream + (program_.result >= 0 ? 1 : 0);
    const double element_cost = 1.0 * tensors * program_.streams[kResultStream].element_bytes +
                                tuning::kFunctionCost * static_cast<double>(program_.functions);
    return {.chunks = channels().count(),
            .chunk_steps = tiles / channels().count(),
            .cost = element_cost * static_cast<double>(elements),
            .sums = sums(),
            .scratch_bytes = 2 * sums() * int64_t{sizeof(Real)}};
  }

  void run_tile(const Run& run, int64_t chunk, int64_t tile, Real* totals) const {
    AxisNumbers origin, counts;
    for (size_t axis = 0; axis < walk_.rank; ++axis) {
      const Range side = axis == channel_axis_ ? sides_[axis][chunk] : sides_[axis].take(tile);
      std::tie(origin[axis], counts[axis]) = std::pair(side.begin, side.size());
    }
    StreamAddresses first;
    for (size_t i = 0; i < walk_.streams; ++i) {
      const CompiledProgram::Stream& stream = program_.streams[i];
      first[i] = stream.operand != nullptr
                     ? const_cast<std::byte*>(run.input<std::byte>(stream.operand->input))
                     : run.output<std::byte>(0);
      for (size_t axis = 0; i != kSumsStream && axis < walk_.rank; ++axis)
        first[i] += origin[axis] * walk_.strides[i][axis] * stream.element_bytes;
    }
    first[kSumsStream] = reinterpret_cast<std::byte*>(totals);
    interpret(program_, walk_, counts, first, channels().size);
  }

  void store_sums(const Run& run, int64_t chunk, Range part, const Real* chunk_sums) const {
    const Range own = channels()[chunk];
    for (const KernelsSum& sum : program_.sums) {
      const Range stored = part.within({0, own.size()});
      const DLTensor& tensor = run.problem().output(sum.output);
      const DType dtype = from_dlpack(tensor.dtype);
      const int64_t offset =
          (own.begin + stored.begin) * tensor.strides[0] * static_cast<int64_t>(size_of(dtype));
      BlockCopier::copying(program_.compute_dtype, dtype)(chunk_sums + stored.begin,
                                                          run.output<std::byte>(sum.output) + offset,
                                                          {{{stored.size(), 1, tensor.strides[0]}}});
      part = part.moved(-channels().size);
      chunk_sums += channels().size;
    }
  }

  CompiledProgram program_;
  Walk walk_;
  size_t channel_axis_;  // it is not below the walk's rank if there are no sums, or only one channel
  std::array<Tiling, KERNELS_MAX_RANK> sides_;
  SummingLoop<Real> loop_;
};

}  // namespace

KernelPtr make_elementwise(const Problem& problem) {
  if (problem.dtype() == DType::float64) return std::make_unique<Elementwise<double>>(problem);
  return std::make_unique<Elementwise<float>>(problem);
}

}  // namespace kernels::cpu
