// What explain and profile show: each step of a run, and what became of each of the caller's nodes.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/graph/model.hpp"

namespace kernels::graph {
namespace {

constexpr int32_t kMostRuns = 100000;
using Row = ops::Names;

// "0-3, 7". The numbers are sorted.
std::string as_ranges(const std::vector<int32_t>& numbers) {
  ops::Names parts;
  for (size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    parts.push_back(last == first ? cat(numbers[first]) : cat(numbers[first], "-", numbers[last]));
  }
  return ops::join(parts);
}

// With one decimal.
std::string rounded(double number) {
  const int64_t tenths = std::llround(number * 10);
  return cat(tenths / 10, ".", tenths % 10);
}

std::string in_units(int64_t bytes) {
  return bytes < 1 << 10   ? cat(bytes, " B")
         : bytes < 1 << 20 ? rounded(static_cast<double>(bytes) / 0x1p10) + " KiB"
                           : rounded(static_cast<double>(bytes) / 0x1p20) + " MiB";
}

std::string as_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows[0].size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    text.resize(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string describe(const Cut& cut) {
  ops::Names parts;
  if (cut.shares > 1) parts.push_back(cat(cut.shares, " shares"));
  if (cut.groups > 1) parts.push_back(cat(cut.groups, " groups of samples"));
  if (cut.bands > 1) parts.push_back(cat(cut.bands, " bands"));
  return ops::join(parts, " x ");
}

// The median time of each operation, or with no `runs`, its time in the first one. Without `given` outputs,
// it allocates them.
std::vector<double> time_operations(const Model& model, const Blueprint& blueprint, Tensors inputs,
                                    Tensors given, const KernelsRunOptions& options, int32_t runs) {
  const Targets& targets = model.compiled().targets;
  std::vector<std::shared_ptr<const core::Block>> blocks;
  std::deque<DLTensor> descriptors;
  std::vector<const DLTensor*> outputs(given.begin(), given.end());
  for (const Argument& output : std::span(blueprint.outputs).subspan(given.size())) {
    DLTensor& tensor = descriptors.emplace_back(output.view.descriptor(targets.devices[output.device].id));
    tensor.data =
        blocks.emplace_back(targets.allocate(output.device, output.view.dense_bytes(), [](void*) {}))->data();
    outputs.push_back(&tensor);
  }
  std::vector times(runs + 1, std::vector<double>(blueprint.operations.size()));
  for (std::vector<double>& seconds : times) model.run(blueprint, inputs, outputs, options, seconds.data());
  if (runs == 0) return times[0];
  std::vector<double> medians, column(runs);
  for (size_t i = 0; i < blueprint.operations.size(); ++i) {
    for (int32_t run = 0; run < runs; ++run) column[run] = times[run + 1][i];
    std::nth_element(column.begin(), column.begin() + runs / 2, column.end());
    medians.push_back(column[runs / 2]);
  }
  return medians;
}

class Reporter {
 public:
  Reporter(const Compiled& model, const Blueprint& blueprint, const Verdicts& verdicts,
           std::vector<double> seconds)
      : model_(model),
        sources_(model.network.sources),
        blueprint_(blueprint),
        verdicts_(verdicts),
        seconds_(std::move(seconds)),
        merged_(sources_.size()),
        first_step_(sources_.size(), -1) {
    for (int32_t source = 0; source < std::ssize(sources_); ++source) {
      int32_t root = source;
      while (sources_[root].merged_into >= 0) root = sources_[root].merged_into;
      merged_[root].push_back(source);
    }
    for (const auto& node : model.network.nodes) {
      if (!verdicts.contains(node.get())) continue;
      for (const auto& part : node->parts) wholes_[part.get()] = node.get();
    }
    rows_.push_back({"step", "nodes", "op", "backend", "kernels", "result", "layout", "memory", "chain"});
    if (!seconds_.empty()) rows_[0].insert(rows_[0].end(), {"us", "share"});
    int32_t chains = 0;
    for (const Stage& stage : blueprint.stages) {
      for (int32_t index = stage.first; index < stage.end; ++index)
        add_step(stage, stage.cut ? chains : -1, index);
      chains += stage.cut ? 1 : 0;
    }
    add_nodes();
  }

  void show(const std::function<void(const KernelsReport&)>& visit) {
    const int64_t arena =
        std::accumulate(blueprint_.arena_bytes.begin(), blueprint_.arena_bytes.end(), int64_t{0});
    std::string table =
        as_table(rows_) + cat("\narena: ", in_units(arena),
                              "; constants: ", in_units(static_cast<int64_t>(model_.constants.bytes())));
    table += seconds_.empty() ? "\n" : cat("; a run: ", rounded(total_seconds() * 1e6), " us\n");
    for (const std::string& reason : model_.targets.unavailable) table += cat("unavailable: ", reason, "\n");
    for (const auto& [fate, nodes] : nodes_by_fate_)
      table += cat(nodes.size() > 1 ? "nodes " : "node ", as_ranges(nodes), ": ", fate, "\n");
    for (const auto& [reason, steps] : steps_by_reason_)
      table += cat(steps.size() > 1 ? "steps " : "step ", as_ranges(steps), ": ", reason, "\n");
    std::vector<const KernelsStepReport*> steps;
    std::vector<const KernelsNodeReport*> nodes;
    steps.reserve(steps_.size());
    for (const KernelsStepReport& step : steps_) steps.push_back(&step);
    nodes.reserve(nodes_.size());
    for (const KernelsNodeReport& node : nodes_) nodes.push_back(&node);
    visit({sizeof(KernelsReport), steps.data(), steps.size(), nodes.data(), nodes.size(),
           static_cast<size_t>(arena), static_cast<size_t>(blueprint_.live_bytes), total_seconds(),
           table.c_str()});
  }

 private:
  double total_seconds() const { return std::accumulate(seconds_.begin(), seconds_.end(), 0.0); }
  const char* kept(std::string text) { return texts_.emplace_back(std::move(text)).c_str(); }

  // The caller's nodes whose work a node does.
  std::vector<int32_t> sources_of(const Node* node) const {
    std::vector<int32_t> found = node != nullptr ? merged_[node->source] : std::vector<int32_t>();
    for (size_t i = 0; node != nullptr && i < node->parts.size(); ++i)
      found = ops::concat(std::move(found), merged_[node->parts[i]->source]);
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    return found;
  }

  static const Launch* first_launch(const Stage& stage, int32_t index) {
    for (const std::vector<Launch>& part : stage.parts) {
      if (const auto found = std::ranges::find(part, index, &Launch::operation); found != part.end())
        return &*found;
    }
    return nullptr;
  }

  ops::Names reasons_of(const Operation& operation, const std::vector<Explanation>& lines) const {
    ops::Names reasons;
    const auto whole = wholes_.find(operation.node);
    if (whole != wholes_.end())
      reasons.push_back("not fused: " + ops::join(verdicts_.at(whole->second).reasons, "; "));
    if (const auto verdict = verdicts_.find(operation.node); verdict != verdicts_.end())
      reasons = ops::concat(reasons, verdict->second.reasons);
    for (size_t site = 0; operation.node != nullptr && site < operation.site; ++site) {
      const char* name = model_.targets.sites[site].backend->name;
      if ((operation.node->backends >> site & 1U) == 0) {
        reasons.push_back(cat(name, " has no ", operation.call->op->name, " for ", operation.call->dtype));
      } else if (operation.is_lone) {
        reasons.push_back(cat("alone, it is not worth the copies to ", name, " and back"));
      }
    }
    for (const Explanation& line : lines) {
      const std::string reason = cat(line.kernel, " declined: ", line.detail);
      if (line.outcome == KERNELS_STEP_DECLINED && std::ranges::count(reasons, reason) == 0)
        reasons.push_back(reason);
    }
    return reasons;
  }

  const char* memory_of(const Operation& operation, const Tensor& result) const {
    const Buffer& buffer = blueprint_.buffers[result.view.slot];
    if (buffer.kind == Buffer::Kind::argument) return "output";
    return buffer.last < 0         ? "cache"
           : operation.is_in_place ? "in place"
           : result.is_joined      ? "joined"
                                   : "arena";
  }

  void add_step(const Stage& stage, int32_t chain, int32_t index) {
    const Operation& operation = blueprint_.operations[index];
    const std::vector<int32_t>& nodes =
        lists_.emplace_back(sources_of(operation.node != nullptr ? operation.node : operation.purpose));
    for (const int32_t node : nodes) first_step_[node] = first_step_[node] < 0 ? index : first_step_[node];
    const size_t output =
        std::ranges::find_if(operation.outputs, [](TensorId tensor) { return tensor != kAbsent; }) -
        operation.outputs.begin();
    const Tensor& result = blueprint_.tensors[operation.outputs[output]];
    const Layout layout =
        operation.call->as_bound(operation.call->op->outputs[output], result.view).memory_order();
    const Launch* launch = first_launch(stage, index);
    const std::vector<Explanation> lines = launch != nullptr && launch->routine != nullptr
                                               ? launch->routine->draft.lines
                                               : std::vector<Explanation>();
    const ops::Names reasons = reasons_of(operation, lines);
    for (const std::string& reason : reasons) steps_by_reason_[reason].push_back(index);

    constexpr std::array kTransfers{"", "copy to device", "copy to host", "copy on device"};
    const KernelsStepReport& step = steps_.emplace_back(KernelsStepReport{
        sizeof step, nodes.data(), nodes.size(),
        operation.transfer != 0 ? kTransfers[operation.transfer] : operation.call->op->name.c_str(),
        model_.targets.sites[operation.site].backend->name,
        kept(operation.transfer != 0 ? "" : core::summarize(lines)),
        kept(graph::describe(result.view.dtype, result.view.shape)), static_cast<KernelsLayout>(layout),
        memory_of(operation, result), chain, kept(stage.cut ? describe(*stage.cut) : ""),
        kept(ops::join(reasons, "\n")), seconds_.empty() ? 0 : seconds_[index]});
    ops::Names kernels;
    for (const Explanation& line : lines) {
      if (line.outcome == KERNELS_STEP_CHOSEN || line.outcome == KERNELS_STEP_PACKED)
        kernels.push_back(line.outcome == KERNELS_STEP_PACKED ? "pack" : line.kernel);
    }
    rows_.push_back({cat(index), as_ranges(nodes), step.op, step.backend, ops::join(kernels, " + "),
                     step.result, name_of(layout), step.memory,
                     chain < 0              ? ""
                     : index == stage.first ? cat(chain, ": ", step.parts)
                                            : cat(chain)});
    if (!seconds_.empty())
      rows_.back().insert(rows_.back().end(),
                          {rounded(step.seconds * 1e6), rounded(100 * step.seconds / total_) + "%"});
  }

  void add_nodes() {
    std::vector<const char*> idle(sources_.size());
    for (const auto& [node, why] : blueprint_.idle_nodes) {
      for (const int32_t source : sources_of(node)) idle[source] = why;
    }
    for (int32_t i = 0; i < std::ssize(sources_); ++i) {
      const Source& source = sources_[i];
      ops::Names notes(source.notes.begin(), source.notes.end());
      if (idle[i] != nullptr) notes.emplace_back(idle[i]);
      if (notes.empty() && first_step_[i] < 0) notes.emplace_back("dropped, since no output needs it");
      for (const std::string& note : notes) nodes_by_fate_[note].push_back(i);
      nodes_.push_back({sizeof(KernelsNodeReport), source.name.c_str(), source.op->name.c_str(),
                        first_step_[i], kept(notes.empty() ? "runs as it is" : ops::join(notes, "; "))});
    }
  }

  Compiled model_;
  const std::vector<Source>& sources_;
  const Blueprint& blueprint_;
  const Verdicts& verdicts_;
  std::vector<double> seconds_;  // by operation; empty without a profile
  double total_ = total_seconds();
  std::vector<std::vector<int32_t>> merged_;   // by source: itself, and those that were merged into it
  std::vector<int32_t> first_step_;            // by source
  std::map<const Node*, const Node*> wholes_;  // for the parts of nodes that are not fused at this size
  std::deque<std::string> texts_;
  std::deque<std::vector<int32_t>> lists_;
  std::vector<KernelsStepReport> steps_;
  std::vector<KernelsNodeReport> nodes_;
  std::vector<Row> rows_;
  std::map<std::string, std::vector<int32_t>> nodes_by_fate_, steps_by_reason_;
};

}  // namespace

void report(const Model& model, Tensors inputs, Tensors outputs, const KernelsRunOptions& options,
            std::optional<int32_t> runs, const std::function<void(const KernelsReport&)>& visit) {
  if (runs && (*runs < 0 || *runs > kMostRuns)) refuse("runs is ", *runs, "; it must be 0 to ", kMostRuns);
  Verdicts verdicts;
  const Blueprint blueprint = model.make_blueprint(
      model.read_arguments(inputs, outputs.empty() ? std::nullopt : std::optional(outputs)),
      {options.thread_pool, true}, verdicts);
  Reporter(model.compiled(), blueprint, verdicts,
           runs ? time_operations(model, blueprint, inputs, outputs, options, *runs) : std::vector<double>())
      .show(visit);
}

}  // namespace kernels::graph
