// The columns and rows of a walk are cut into *chunks* that fit the registers, and each step of the program
// is one vector loop over a chunk. A stream is used where it lies if it has the compute type and its columns
// are neighbours. Any other is *staged*: copied to or from a register of its own.
#include "program/interpreter.hpp"

#include "platform/prefetch.hpp"
#include "platform/tuning.hpp"
#include "tile/range.hpp"

namespace kernels::cpu {
namespace {

using Kind = CompiledProgram::Step::Kind;

// Calls visit(addresses) for each position of the axes beyond the rows.
template <class Visit>
void for_each_matrix(const CompiledProgram& program, const Walk& walk, const AxisNumbers& counts,
                     const StreamAddresses& first, const Visit& visit) {
  if (walk.rank == 2) return visit(first);
  StreamAddresses at;
  std::copy_n(first.begin(), walk.streams, at.begin());
  AxisNumbers index{};
  for (size_t axis = 2; axis < walk.rank;) {
    visit(at);
    for (axis = 2; axis < walk.rank; ++axis) {
      const bool wraps = ++index[axis] == counts[axis];
      const int64_t steps = wraps ? 1 - std::exchange(index[axis], 0) : 1;
      for (size_t i = 0; i < walk.streams; ++i)
        at[i] += steps * walk.strides[i][axis] * program.streams[i].element_bytes;
      if (!wraps) break;
    }
  }
}

class Interpreter {
 public:
  Interpreter(const CompiledProgram& program, const Walk& walk, Extent whole, int64_t channels)
      : program_(program), walk_(walk), whole_(whole), channels_(channels) {
    const int64_t lanes = program.vector_bytes / program.element_bytes;
    joins_rows_ = program.functions > 0 && whole.rows > 1 &&
                  whole.columns * program.element_bytes < tuning::kLeastProgramRowBytes &&
                  (program.result < 0 || walk.strides[kResultStream][1] == whole.columns);
    const auto lies_well = [&](size_t stream) {
      return program.streams[stream].dtype == program.compute_dtype && walk.strides[stream][0] == 1 &&
             (!joins_rows_ || walk.strides[stream][1] == whole.columns);
    };
    writes_in_place_ = program.ends_with_result && lies_well(kResultStream);
    size_t registers = program.registers;
    for (const CompiledProgram::Step& step : program.steps) {
      if (step.kind == Kind::load)
        staged_[step.index] = {lies_well(step.index) ? kInPlace : registers++, nullptr, {}};
    }

    register_bytes_ = tuning::kProgramBytes / std::max<int64_t>(registers, tuning::kLeastProgramRegisters) /
                      kCacheLine * kCacheLine;
    // A single loop over streams that lie well needs no register, and so no small chunks.
    const bool is_direct = program.loops == 1 && registers == program.registers && !walk.sums_columns() &&
                           (writes_in_place_ || (program.result < 0 && program.functions == 0));
    const int64_t capacity =
        is_direct ? tuning::kMostElementwiseTile : register_bytes_ / program.element_bytes;
    const int64_t wanted_rows = walk.transposes()     ? tuning::kStagedRows
                                : walk.sums_columns() ? tuning::kSummedRows
                                                      : 1;
    chunk_.columns = std::min(whole.columns,
                              std::max(capacity / std::min(whole.rows, wanted_rows) / lanes * lanes, lanes));
    joins_rows_ &= chunk_.columns == whole.columns;
    pitch_ = joins_rows_ ? chunk_.columns : round_up(chunk_.columns, lanes);
    chunk_.rows = capacity / pitch_;
  }

  void run_matrix(const StreamAddresses& first) {
    first_ = &first;
    for (row_ = 0; row_ < whole_.rows; row_ += chunk_.rows) {
      for (column_ = 0; column_ < whole_.columns; column_ += chunk_.columns) {
        extent_ = {std::min(chunk_.columns, whole_.columns - column_),
                   std::min(chunk_.rows, whole_.rows - row_)};
        run_chunk();
      }
    }
  }

 private:
  static constexpr size_t kInPlace = SIZE_MAX;

  // A stream's register, and the chunk that it holds.
  struct Staged {
    size_t home;
    const std::byte* source;
    Extent extent;
  };

  void run_chunk() {
    const Extent looped = joins_rows_ ? Extent{extent_.columns * extent_.rows, 1} : extent_;
    for (const CompiledProgram::Step& step : program_.steps) {
      VectorRows& own = results_[step.instruction];
      if (step.kind == Kind::apply) {
        std::array<VectorRows, Compound::kMostArguments> arguments;
        for (size_t i = 0; i < step.argument_count; ++i) arguments[i] = results_[step.argument_list[i]];
        own = writes_in_place_ && step.instruction == program_.result ? in_place(kResultStream)
                                                                      : in_register(step.index);
        step.loop(arguments.data(), own, looped);
      } else if (step.kind == Kind::load) {
        own = load(step.index);
      } else if (step.kind == Kind::constant) {
        own = {const_cast<std::byte*>(program_.constants[step.index].lanes.data()), 0, 0};
      } else {
        std::byte* totals = address(kSumsStream) + 2 * step.index * channels_ * program_.element_bytes;
        const AxisNumbers& strides = walk_.strides[kSumsStream];
        program_.sum_rows(own, {totals, channels_, strides[0], strides[1]}, extent_);
      }
    }
    if (program_.result >= 0 && !writes_in_place_) store(results_[program_.result]);
  }

  std::byte* address(size_t stream) const {
    const AxisNumbers& strides = walk_.strides[stream];
    return (*first_)[stream] +
           (column_ * strides[0] + row_ * strides[1]) * program_.streams[stream].element_bytes;
  }
  VectorRows in_place(size_t stream) const {
    return {address(stream), walk_.strides[stream][1] * program_.element_bytes, program_.vector_bytes};
  }
  VectorRows in_register(size_t index) {
    return {memory_.data() + index * register_bytes_, pitch_ * program_.element_bytes, program_.vector_bytes};
  }

  VectorRows load(size_t stream) {
    Staged& staged = staged_[stream];
    if (staged.home == kInPlace) return in_place(stream);
    const AxisNumbers& strides = walk_.strides[stream];
    VectorRows rows = in_register(staged.home);
    Block block{{{extent_.columns, strides[0], 1}, {extent_.rows, strides[1], pitch_}}};
    if (!joins_rows_ && strides[0] == 0) {
      block[0].count = block[1].to = program_.vector_bytes / program_.element_bytes;
      rows = {rows.data, program_.vector_bytes, 0};
    }
    if (!joins_rows_ && strides[1] == 0) std::tie(block[1].count, rows.pitch) = std::pair(1, 0);
    // An operand that is broadcast is often in its register already.
    const std::byte* source = address(stream);
    if (source != staged.source || extent_.columns > staged.extent.columns ||
        extent_.rows > staged.extent.rows) {
      program_.streams[stream].copier(source, rows.data, block);
      staged = {staged.home, source, extent_};
    }
    return rows;
  }

  void store(VectorRows rows) const {
    std::byte* const to = address(kResultStream);
    if (rows.data == to) return;  // the program passes on a stream that is the result's memory
    const AxisNumbers& strides = walk_.strides[kResultStream];
    program_.streams[kResultStream].copier(
        rows.data, to,
        {{{extent_.columns, rows.advance == 0 ? 0 : 1, strides[0]},
          {extent_.rows, rows.pitch / program_.element_bytes, strides[1]}}});
  }

  const CompiledProgram& program_;
  const Walk& walk_;
  Extent whole_;
  int64_t channels_;
  // Short rows are joined into one long row. Each stream then has its rows side by side, or is staged so.
  bool joins_rows_;
  bool writes_in_place_;
  Extent chunk_;
  int64_t pitch_;  // of the rows in a register
  int64_t register_bytes_;

  const StreamAddresses* first_ = nullptr;
  int64_t row_ = 0, column_ = 0;  // where the current chunk starts
  Extent extent_{};
  std::array<Staged, kMostStreams> staged_;
  std::array<VectorRows, KERNELS_MAX_INSTRUCTIONS> results_;
  alignas(kCacheLine) std::array<std::byte, tuning::kProgramBytes> memory_;
};

}  // namespace

void interpret(const CompiledProgram& program, const Walk& walk, const AxisNumbers& counts,
               const StreamAddresses& first, int64_t channels) {
  const Extent whole{counts[0], counts[1]};
  const auto has_rows = [&](size_t stream) { return walk.strides[stream][0] == 1; };
  const bool rows_are_long = whole.rows == 1 || whole.columns * program.element_bytes >= program.vector_bytes;
  if (const auto& fused = program.fused; fused && rows_are_long && has_rows(kResultStream) &&
                                         has_rows(fused->first) &&
                                         has_rows(fused->second.value_or(fused->first))) {
    return for_each_matrix(program, walk, counts, first, [&](const StreamAddresses& at) {
      const auto rows = [&](size_t stream) {
        return VectorRows{at[stream], walk.strides[stream][1] * program.streams[stream].element_bytes,
                          program.vector_bytes};
      };
      fused->loop({rows(fused->first), fused->second ? rows(*fused->second) : VectorRows{},
                   rows(kResultStream), fused->clamp},
                  whole);
    });
  }
  Interpreter interpreter(program, walk, whole, channels);
  for_each_matrix(program, walk, counts, first,
                  [&](const StreamAddresses& at) { interpreter.run_matrix(at); });
}

}  // namespace kernels::cpu
