// The tensors' axes are joined as far as they go, and cut into tiles that the threads share. If the program
// takes sums, the tiles that add to the same ones form a chunk of the SummingLoop. A reduction is a program
// whose result is its only sum.
#include <cstring>
#include <kernels/program.hpp>
#include <limits>

#include "elementwise/kernels.hpp"
#include "program/interpreter.hpp"
#include "tile/summing_loop.hpp"

namespace kernels::cpu {
namespace {

bool reduces(const Problem& problem) { return kernels_find_attr(&problem.raw(), "axes") != nullptr; }

// In the sums' stream, an axis that is summed has a stride of 0.
Walk walk_of(const Problem& problem, const CompiledProgram& program) {
  const std::span shape = plugin::shape_of(*problem.program());
  Walk walk{program.streams.size(), shape.size(), {}, {}};
  std::ranges::copy(shape, walk.counts.begin());
  if (reduces(problem)) {
    const DLTensor& out = problem.output(0);
    for (size_t axis = 0; axis < walk.rank; ++axis)
      walk.strides[kSumsStream][axis] = out.shape[axis] > 1 ? out.strides[axis] : 0;
  } else if (!program.sums.empty()) {
    walk.strides[kSumsStream][1] = 1;
  }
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
      : result_as_sum_{problem.program()->result, 0},
        reduction_(reduces(problem) ? problem.text("reduction") : ""),
        program_(problem, with_sums(*problem.program()), problem.dtype(), problem.dtype()),
        walk_(walk_of(problem, program_)),
        sum_strides_(walk_.strides[kSumsStream]),
        loop_(problem.threads(), cut_into_tiles(problem.threads())) {
    if (takes_maximum()) program_.sum_rows = maximum_loop(program_.compute_dtype);
    workspace_bytes = loop_.workspace_bytes();
    state_bytes = sizeof *this + program_.state_bytes();
  }

  void run(const Run& run) const override {
    const auto start = [&](Arena arena) {
      return [&, totals = arena.take<Real>(2 * sums())](int64_t chunk, Range steps, Real* chunk_sums) {
        if (takes_maximum()) {
          std::fill_n(totals, sums(), -std::numeric_limits<Real>::infinity());
        } else {
          std::fill_n(totals, 2 * sums(), Real{0});
        }
        for (int64_t tile = steps.begin * step_tiles_; tile < steps.end * step_tiles_; ++tile)
          run_tile(run, chunk, tile, totals);
        for (int64_t first = 0; first < sums(); first += totals_)
          std::copy_n(totals + 2 * first, totals_, chunk_sums + first);
      };
    };
    loop_.run(run.workspace(), start, [&](int64_t chunk, Range part, Real* chunk_sums) {
      for (const KernelsSum& sum : program_.sums) {
        store_sums(run, sum.output, chunk, part.within({0, totals_}), chunk_sums);
        part = part.moved(-totals_);
        chunk_sums += totals_;
      }
    });
  }

 private:
  bool takes_maximum() const { return reduction_ == "max"; }
  bool is_kept(size_t axis) const { return sum_strides_[axis] != 0; }
  int64_t sums() const { return std::ssize(program_.sums) * totals_; }

  KernelsProgram with_sums(KernelsProgram program) const {
    if (!reduction_.empty())
      std::tie(program.result, program.sums, program.num_sums) = std::tuple(-1, &result_as_sum_, 1);
    return program;
  }

  // It also gives the sums' stream the strides of a chunk's totals, which are dense.
  typename SummingLoop<Real>::Shape cut_into_tiles(int threads) {
    int64_t elements = 1;
    for (size_t axis = 0; axis < walk_.rank; ++axis) elements *= walk_.counts[axis];
    int64_t room = std::clamp(elements / (tuning::kElementwiseTilesPerThread * threads),
                              tuning::kLeastElementwiseTile, tuning::kMostElementwiseTile);
    const int64_t rows = walk_.transposes()     ? tuning::kTransposedTileSide
                         : walk_.sums_columns() ? tuning::kSummedRows
                                                : 1;
    int64_t chunks = 1, chunk_tiles = 1;
    for (size_t axis = 0; axis < walk_.rank; ++axis) {
      Tiling& side = sides_[axis];
      side = Tiling::even(walk_.counts[axis], axis == 0 ? room / std::min(walk_.counts[1], rows) : room);
      if (axis == 0) side.size = std::min(side.extent, round_up(side.size, kCacheLine / sizeof(uint16_t)));
      room /= side.size;
      (is_kept(axis) ? chunks : chunk_tiles) *= side.count();
      if (is_kept(axis)) walk_.strides[kSumsStream][axis] = std::exchange(totals_, totals_ * side.size);
      if (!is_kept(axis) && reduction_ == "mean") divisor_ *= static_cast<Real>(side.extent);
    }
    // The parts of a chunk that threads share are added up, so those of a maximum stay on one thread.
    if (takes_maximum()) step_tiles_ = chunk_tiles;
    const size_t tensors = walk_.streams - kFirstOperandStream + (program_.result >= 0 ? 1 : 0);
    const double element_cost = 1.0 * tensors * program_.streams[kResultStream].element_bytes +
                                tuning::kFunctionCost * static_cast<double>(program_.functions);
    return {.chunks = chunks,
            .chunk_steps = chunk_tiles / step_tiles_,
            .cost = element_cost * static_cast<double>(elements),
            .sums = sums(),
            .scratch_bytes = 2 * sums() * int64_t{sizeof(Real)}};
  }

  void run_tile(const Run& run, int64_t chunk, int64_t tile, Real* totals) const {
    AxisNumbers origin, counts;
    for (size_t axis = 0; axis < walk_.rank; ++axis) {
      const Range side = sides_[axis].take(is_kept(axis) ? chunk : tile);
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
    interpret(program_, walk_, counts, first, totals_);
  }

  // Stores a range of a chunk's totals, in runs along the innermost axis that is kept.
  void store_sums(const Run& run, size_t output, int64_t chunk, Range part, Real* totals) const {
    const DLTensor& tensor = run.problem().output(output);
    const DType dtype = from_dlpack(tensor.dtype);
    const BlockCopier copier = BlockCopier::copying(program_.compute_dtype, dtype);
    const int64_t unit = reduction_.empty() ? tensor.strides[0] : 1;
    if (const Real divisor = divisor_; divisor != 1) {
#pragma omp simd
      for (int64_t i = part.begin; i < part.end; ++i) totals[i] /= divisor;
    }
    for (int64_t first = part.begin; first < part.end;) {
      int64_t offset = 0, run_length = 0, rest = first, tiles = chunk;
      BlockAxis stored{1, 1, 0};
      for (size_t axis = 0; axis < walk_.rank; ++axis) {
        if (!is_kept(axis)) continue;
        const Range side = sides_[axis].take(tiles);
        const int64_t within = rest % sides_[axis].size;
        if (run_length == 0) {
          run_length = sides_[axis].size - within;
          stored = {std::min(side.size() - within, part.end - first), 1, sum_strides_[axis] * unit};
        }
        // The last tile along an axis may be shorter than its totals.
        if (within >= side.size()) stored.count = 0;
        offset += (side.begin + within) * sum_strides_[axis] * unit;
        rest /= sides_[axis].size;
      }
      if (stored.count > 0)
        copier(totals + first, run.output<std::byte>(output) + offset * static_cast<int64_t>(size_of(dtype)),
               {{stored}});
      first += std::max<int64_t>(run_length, 1);
    }
  }

  KernelsSum result_as_sum_;
  std::string_view reduction_;  // empty for the pass `elementwise`
  CompiledProgram program_;
  Walk walk_;
  AxisNumbers sum_strides_;  // in the output of a reduction, or in channels
  std::array<Tiling, KERNELS_MAX_RANK> sides_;
  int64_t totals_ = 1;      // of one sum in one chunk
  int64_t step_tiles_ = 1;  // the tiles in a step of the loop
  Real divisor_ = 1;
  SummingLoop<Real> loop_;
};

}  // namespace

KernelPtr make_elementwise(const Problem& problem) {
  if (problem.dtype() == DType::float64) return std::make_unique<Elementwise<double>>(problem);
  return std::make_unique<Elementwise<float>>(problem);
}

}  // namespace kernels::cpu
