// Chooses the order in which a program's elements are numbered, and gives each tensor its stream.
#include "program/kernel.hpp"

#include <numeric>

namespace kernels::gpu {
namespace {

using Strides = std::vector<int64_t>;

// The order of a program's axes. It follows the memory of one tensor, but brings the reduced axes together.
struct Order {
  Order(std::span<const int64_t> extents, const Strides& lead, const std::vector<bool>& is_reduced)
      : shape(extents) {
    std::vector<size_t> sorted;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] > 1) sorted.push_back(axis);
    }
    // A stride of 0 wraps around, and so goes last.
    std::ranges::stable_sort(sorted, {},
                             [&](size_t axis) { return static_cast<uint64_t>(std::abs(lead[axis])) - 1; });
    for (const size_t axis : sorted)
      (is_reduced[axis] ? reduced : reduced.empty() ? inner : outer).push_back(axis);
  }

  int64_t count(const std::vector<size_t>& axes) const {
    return std::accumulate(axes.begin(), axes.end(), int64_t{1},
                           [&](int64_t product, size_t axis) { return product * shape[axis]; });
  }

  // The positions of a sum's stream leave out the reduced axes.
  Stream stream(const DLTensor& tensor, const Strides& strides, bool is_sum = false) const {
    std::vector<Stream::Axis> axes;
    for (const std::vector<size_t>* group : {&inner, &reduced, &outer}) {
      if (is_sum && group == &reduced) continue;
      for (const size_t axis : *group) axes.push_back({shape[axis], strides[axis]});
    }
    return {from_dlpack(tensor.dtype), axes};
  }

  std::span<const int64_t> shape;
  std::vector<size_t> inner, reduced, outer;  // each innermost first
};

Strides strides_of(const DLTensor& tensor) { return {tensor.strides, tensor.strides + tensor.ndim}; }

// The strides of the result if there is one, and otherwise of the largest operand.
Strides leading_strides(const Problem& problem, const Code& code, bool stores) {
  const auto rank = static_cast<int>(problem.program()->rank);
  if (stores) return strides_of(problem.output(0));
  const auto size = [&](const KernelsInstruction* operand) {
    return plugin::element_count(problem.input(operand->input));
  };
  if (code.operands.empty()) return Strides(rank);  // NOLINT(modernize-return-braced-init-list)
  return plugin::operand_strides(problem, *std::ranges::max(code.operands, {}, size), rank);
}

}  // namespace

ProgramKernel::ProgramKernel(const Problem& problem) {
  const KernelsProgram& program = *problem.program();
  const bool reduces = kernels_find_attr(&problem.raw(), "axes") != nullptr,
             stores = !reduces && program.result >= 0;
  Code code(program, reduces);
  std::vector<bool> is_reduced(program.rank);
  for (size_t axis = 0; axis < program.rank; ++axis)
    is_reduced[axis] = reduces ? problem.output(0).shape[axis] == 1 : program.num_sums > 0 && axis != 1;
  const Order order(plugin::shape_of(program), leading_strides(problem, code, stores), is_reduced);

  std::vector<Stream> streams, sums;
  for (const KernelsInstruction* operand : code.operands) {
    inputs_.push_back(operand->input);
    streams.push_back(
        order.stream(problem.input(operand->input),
                     plugin::operand_strides(problem, *operand, static_cast<int>(program.rank))));
  }
  if (program.result >= 0) {
    outputs_.push_back(0);
    (reduces ? sums : streams)
        .push_back(order.stream(problem.output(0), strides_of(problem.output(0)), reduces));
  }
  for (const KernelsSum& sum : plugin::sums_of(program)) {
    const DLTensor& tensor = problem.output(outputs_.emplace_back(sum.output));
    sums.push_back(order.stream(tensor, Strides(program.rank, tensor.strides[0]), true));
  }
  if (sums.empty()) {
    map_.emplace(problem.dtype(), std::move(code), std::move(streams), order.count(order.inner));
    return;
  }
  const std::string_view kind = reduces ? problem.text("reduction") : "sum";
  const int64_t terms = order.count(order.reduced);
  // A plain sum of one operand needs no interpreter.
  const bool is_plain = code.steps.size() == 2 && code.operands.size() == 1 && streams.size() == 1;
  reduction_.emplace(AxisReduction::Request{.dtype = problem.dtype(),
                                            .code = is_plain ? Code() : std::move(code),
                                            .streams = std::move(streams),
                                            .sums = std::move(sums),
                                            .outer = order.count(order.outer),
                                            .terms = terms,
                                            .inner = order.count(order.inner),
                                            .takes_maximum = kind == "max",
                                            .divisor = kind == "mean" ? static_cast<double>(terms) : 1},
                     problem.raw().workspace_limit);
}

void ProgramKernel::run(const Run& run) const {
  std::array<const void*, 2 * KERNELS_MAX_TENSORS> data;
  auto* next = std::ranges::transform(inputs_, data.begin(), [&](size_t i) { return run.input(i); }).out;
  next = std::ranges::transform(outputs_, next, [&](size_t i) { return run.output(i); }).out;
  if (map_) return (*map_)(Queue::of(run), {data.begin(), next});
  (*reduction_)(Queue::of(run), {data.begin(), next}, run.workspace());
}

}  // namespace kernels::gpu
