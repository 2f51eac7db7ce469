#include "core/graph/flows.hpp"

#include <algorithm>

#include "ops/axes.hpp"
#include "ops/window_axes.hpp"

namespace kernels::graph {
namespace {

// The axis of a tensor that lines up with the samples or the rows of a flow's result; negative if it has
// none.
int64_t axis_in(const Value& view, const Flow& flow, size_t which) {
  const auto [site, rank, rows] = flow.kind;
  if (which == kRows && rows >= rank) return -1;
  return static_cast<int64_t>(view.rank() + (which == kRows ? rows : 0)) - static_cast<int64_t>(rank);
}

size_t rows_axis_of(const ops::Call& call) { return (call.channels_last ? 1 : 2) + ops::band_axis(call); }

Box whole_of(const Value& view, const Flow& flow) {
  Box box;
  for (const size_t which : {kSamples, kRows}) {
    const int64_t axis = axis_in(view, flow, which);
    box.ranges[which] = {0, axis < 0 ? 1 : view.shape[axis]};
  }
  return box;
}

Box hull(const Box& a, const Box& b) {
  if (a.empty() || b.empty()) return a.empty() ? b : a;
  Box both;
  for (const size_t which : {kSamples, kRows})
    both.ranges[which] = {std::min(a.ranges[which].begin, b.ranges[which].begin),
                          std::max(a.ranges[which].end, b.ranges[which].end)};
  return both;
}

// The products or comparisons for one element of the result, roughly.
double terms_of(const ops::Call& call, const ops::AxisRules& rules, const Value* filter) {
  const Value& out = call.output(0);
  double terms = 1;
  for (const KernelsAxisRule& rule : rules) {
    if (rule.windowed_inputs != 0)
      terms *= (filter != nullptr ? 1 : static_cast<double>(rule.span)) / static_cast<double>(rule.period);
  }
  if (filter != nullptr)
    return terms * static_cast<double>(filter->count()) /
           static_cast<double>((call.op->outputs[0].flags & ops::kImage) != 0 ? out.shape[1]
                                                                              : out.shape.back());
  return std::max(terms, call.inputs[0]
                             ? static_cast<double>(call.input(0).count()) / static_cast<double>(out.count())
                             : 1);
}

bool can_chain(const Compiled& model, const Operation& operation, const Verdicts& verdicts) {
  const auto verdict = verdicts.find(operation.node);
  const auto is_empty = [](const MaybeValue& tensor) { return tensor && tensor->empty(); };
  const ops::Call& call = *operation.call;
  return model.targets.sites[operation.site].device == kHostDevice && !operation.is_unaligned &&
         call.wanted == 1 && call.op->random_attr == nullptr && call.output(0).rank() > 1 &&
         !call.output(0).empty() && std::ranges::none_of(call.inputs, is_empty) &&
         (verdict == verdicts.end() || !verdict->second.is_uncut);
}

Flow flow_of(const Blueprint& blueprint, const Operation& operation, size_t rows_axis) {
  const ops::Call& call = *operation.call;
  const Tensor& result = blueprint.tensors[operation.outputs[0]];
  Flow flow{.can_chain = true,
            .kind = {operation.site, result.view.rank(), rows_axis},
            .share = operation.node != nullptr ? operation.node->share : 0,
            .last_read = result.is_kept ? INT32_MAX : result.last_read};
  flow.whole = whole_of(result.view, flow);
  flow.cell_elements = static_cast<double>(result.view.count()) / flow.whole.cells();
  flow.cell_bytes = flow.cell_elements * static_cast<double>(size_of(result.view.dtype));

  const ops::AxisRules rules = ops::axis_rules(call, call, 0);
  for (const size_t which : {kSamples, kRows}) {
    const int64_t axis = axis_in(result.view, flow, which);
    if (axis < 0) continue;
    const KernelsAxisRule& rule = flow.rules[which] = rules[axis];
    const bool is_banded = call.op->graph.band != nullptr && std::cmp_equal(axis, rows_axis_of(call));
    flow.is_cuttable[which] =
        rule.windowed_inputs != 0
            ? is_banded
            : rule.aligned_inputs != 0 && (call.op->graph.band == nullptr || which == kSamples);
  }
  const Value* filter = nullptr;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (!call.inputs[i]) continue;
    const Tensor* tensor = operation.inputs[i] == kAbsent ? nullptr : &blueprint.tensors[operation.inputs[i]];
    if (tensor != nullptr && !tensor->is_result) flow.follows = std::max(flow.follows, tensor->written);
    const Value& view = tensor != nullptr ? tensor->view : call.as_written(call.op->inputs[i], call.input(i));
    const bool is_filter = (call.op->inputs[i].flags & ops::kFilter) != 0 && filter == nullptr;
    if (is_filter) {
      filter = &call.input(i);
      flow.filter_bytes = static_cast<double>(view.dense_bytes());
    }
    const Box whole = whole_of(view, flow);
    flow.operands.push_back(
        {i, tensor != nullptr && tensor->is_result ? tensor->written : -1, whole,
         tensor == nullptr || is_filter ? 0 : static_cast<double>(view.dense_bytes()) / whole.cells()});
  }
  flow.cell_terms = flow.cell_elements * terms_of(call, rules, filter);
  return flow;
}

}  // namespace

Box Flow::reads(const Operand& operand, const Box& result) const {
  Box box = operand.whole;
  for (const size_t which : {kSamples, kRows}) {
    const KernelsAxisRule& rule = rules[which];
    const auto [begin, end] = result.ranges[which];
    ops::Range& range = box.ranges[which];
    if (range.end == 1 || result.ranges[which] == whole.ranges[which]) continue;
    if ((rule.aligned_inputs >> operand.index & 1U) != 0) {
      range = {begin, end};
    } else if ((rule.windowed_inputs >> operand.index & 1U) != 0) {
      const auto position = [&](int64_t scaled) {
        return std::clamp<int64_t>((scaled + rule.period - 1) / rule.period, 0, range.end);
      };
      // Where only padding is read, one position is given all the same, and the op then refuses the part.
      const int64_t first = std::min(position(begin * rule.step + rule.first), range.end - 1);
      range = {first, std::max(position((end - 1) * rule.step + rule.first + rule.span), first + 1)};
    }
  }
  return box;
}

Value Flow::narrowed(Value view, const Box& held, const Box& wanted) const {
  for (const size_t which : {kSamples, kRows}) {
    const int64_t axis = axis_in(view, *this, which);
    if (axis < 0) continue;
    view.shape[axis] = wanted.ranges[which].size();
    view.byte_offset += (wanted.ranges[which].begin - held.ranges[which].begin) * view.strides[axis] *
                        static_cast<int64_t>(size_of(view.dtype));
  }
  return view;
}

Flows::Flows(const Compiled& model, const Blueprint& blueprint, const Verdicts& verdicts)
    : flows_(blueprint.operations.size()) {
  // An op that does not say how its images are written follows the last one that does.
  size_t rows_axis = 2;
  for (size_t i = 0; i < flows_.size() && model.targets.runs(KERNELS_STAGE_SCHEDULE); ++i) {
    const Operation& operation = blueprint.operations[i];
    if (operation.call->has_attr("data_format")) rows_axis = rows_axis_of(*operation.call);
    if (can_chain(model, operation, verdicts)) flows_[i] = flow_of(blueprint, operation, rows_axis);
  }
}

void Flows::trace(int32_t first, int32_t end, const Cut& cut, int64_t part,
                  const std::function<bool(const Duty&)>& visit) const {
  const std::array counts{cut.groups, cut.bands}, indices{part / cut.bands % cut.groups, part % cut.bands};
  const int64_t share = std::max<int64_t>(part, 0) / cut.bands / cut.groups + 1;
  std::array<Box, kLongestChain> needs{};
  for (int32_t i = end; i-- > first;) {
    const Flow& flow = flows_[i];
    if (cut.shares != 0 && flow.share != 0 && flow.share != share) continue;
    // All shares compute what they have in common, and the first delivers it.
    const bool delivers = flow.last_read >= end && (cut.shares == 0 || flow.share != 0 || share == 1);
    Duty duty{.operation = i};
    for (const size_t which : {kSamples, kRows}) {
      const int64_t extent = delivers ? flow.whole.ranges[which].end : 0;
      // The first parts are the largest, but only a later band has a halo on both sides.
      const int64_t index = part != kBusiestPart                                         ? indices[which]
                            : which == kRows && cut.bands > 2 && extent % cut.bands != 1 ? 1
                                                                                         : 0;
      duty.delivered.ranges[which] = {part_begin(extent, counts[which], index),
                                      part_begin(extent, counts[which], index + 1)};
    }
    duty.computed = hull(needs[i - first], duty.delivered);
    for (const size_t which : {kSamples, kRows}) {
      if (!flow.is_cuttable[which] && !duty.computed.empty())
        duty.computed.ranges[which] = flow.whole.ranges[which];
    }
    if (!visit(duty)) return;
    for (const Flow::Operand& operand : flow.operands) {
      if (operand.producer < first || duty.computed.empty()) continue;
      Box& need = needs[operand.producer - first];
      need = hull(need, flow.reads(operand, duty.computed));
    }
  }
}

}  // namespace kernels::graph
